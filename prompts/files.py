"""Reads plans and their items from files and streams."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any, Literal

from callsheet.prompts.limits import MAX_JSON_BYTES, MAX_LINE_BYTES, MAX_YAML_BYTES, MB
from callsheet.prompts.problems import BadInput, Problem, TooLarge, quote
from callsheet.prompts.values import TooDeep, decode
from callsheet.prompts.yaml_reader import read_yaml

Format = Literal["json", "yaml", "ndjson"]
FORMATS: dict[str, Format] = {".json": "json", ".yaml": "yaml", ".yml": "yaml", ".jsonl": "ndjson", ".ndjson": "ndjson"}
MAX_DOCUMENT_BYTES: dict[Format, int] = {"json": MAX_JSON_BYTES, "yaml": MAX_YAML_BYTES}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}

# Each item with its place in the input. One that cannot be read is a BadInput, so that reading goes on.
Items = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class PlanInput:
    header: Any
    items: Items


PlanSource = Callable[[], AbstractContextManager[PlanInput]]


def open_plan(path: Path) -> PlanSource:
    """A plan file. Its `items` may be the path of another file, relative to it."""

    @contextmanager
    def source() -> Iterator[PlanInput]:
        with _opened(path) as stream:
            yield _read_plan(stream, _format_of(path, [*FORMATS]), path.name, path.parent)

    return source


def stream_plan(stream: IO[bytes], format: Format) -> PlanSource:
    """A plan from elsewhere, which may not name a file."""

    @contextmanager
    def source() -> Iterator[PlanInput]:
        yield _read_plan(stream, format, "body", folder=None)

    return source


def read_settings_file(path: Path) -> Any:
    with _opened(path) as stream:
        return _read_document(stream, "json" if path.suffix == ".json" else "yaml", str(path))


def check_document_size(size_bytes: int, format: Format, source: str) -> None:
    limit = MAX_DOCUMENT_BYTES.get(format)
    if limit and size_bytes > limit:
        cause = f"a {format.upper()} document may have {limit // MB} MB; use NDJSON, one item a line, for more"
        raise TooLarge([Problem(source, cause)])


def _read_plan(stream: IO[bytes], format: Format, source: str, folder: Path | None) -> PlanInput:
    lines: Items = _json_lines(stream, source) if format == "ndjson" else iter(())
    header = next(lines, ("", None))[1] if format == "ndjson" else _read_document(stream, format, source)
    if isinstance(header, BadInput):
        raise header
    if not isinstance(header, dict):
        cause = "is empty" if header is None else "must be a mapping with `name`, `models` and `items`"
        raise BadInput([Problem(source, f"the plan {cause}")])
    listed = header.pop("items", None)

    def items() -> Items:
        if isinstance(listed, str) and folder is not None:
            yield from read_items(folder / Path(listed).expanduser())
        elif isinstance(listed, str):
            raise BadInput([Problem("items", "only the command line reads a path; send the items themselves")])
        elif listed is not None:
            yield from _listed(listed, "items")
        yield from lines

    return PlanInput(header, items())


def read_items(path: Path) -> Items:
    with _opened(path) as stream:
        if delimiter := _DELIMITERS.get(path.suffix.lower()):
            yield from _table_rows(stream, delimiter, path.name)
        elif (format := _format_of(path, [*FORMATS, *_DELIMITERS])) == "ndjson":
            yield from _json_lines(stream, path.name)
        else:
            document = _read_document(stream, format, path.name, keep_text=True)
            yield from _listed(document, path.name)


def _listed(items: object, place: str) -> Items:
    if not isinstance(items, list):
        raise BadInput([Problem(place, "must be a list of items")])
    return ((f"{place}[{index}]", item) for index, item in enumerate(items))


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise BadInput([Problem(str(path), f"cannot be read: {getattr(error, 'strerror', error)}")]) from None


def _format_of(path: Path, suffixes: list[str]) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise BadInput([Problem(path.name, f"the file name must end in one of {', '.join(suffixes)}")])
    return FORMATS[path.suffix.lower()]


def _read_document(stream: IO[bytes], format: Format, source: str, keep_text: bool | None = None) -> Any:
    data = bytearray()
    while block := stream.read(MB):
        data += block
        check_document_size(len(data), format, source)
    text = _text(data, source, 1)
    return read_yaml(text, source, keep_text) if format == "yaml" else _json(text, source, 1)


def _text(data: bytes | bytearray, source: str, first_line: int) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = first_line + data.count(b"\n", 0, error.start)
        raise BadInput([Problem(f"{source}, line {line}", "not UTF-8 text; save the file as UTF-8")]) from None


def _json(text: str, source: str, first_line: int) -> Any:
    try:
        return decode(text)
    except json.JSONDecodeError as error:
        place = f"{source}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise BadInput([Problem(place, f"not valid JSON: {error.msg}")]) from None
    except ValueError as error:
        place = source if "\n" in text else f"{source}, line {first_line}"
        raise (TooLarge if isinstance(error, TooDeep) else BadInput)([Problem(place, str(error))]) from None


def _lines(stream: IO[bytes], source: str) -> Iterator[str]:
    for number in count(1):
        if not (line := stream.readline(MAX_LINE_BYTES + 1)):
            return
        if len(line) > MAX_LINE_BYTES:
            raise TooLarge([Problem(f"{source}, line {number}", f"a line may have {MAX_LINE_BYTES // MB} MB")])
        yield _text(line, source, number)


def _json_lines(stream: IO[bytes], source: str) -> Items:
    for number, line in enumerate(_lines(stream, source), 1):
        if line := line.rstrip():
            try:
                value = _json(line, source, number)
            except BadInput as error:
                value = error
            yield f"{source}, line {number}", value


def _table_rows(stream: IO[bytes], delimiter: str, source: str) -> Items:
    csv.field_size_limit(MAX_LINE_BYTES)
    lines = (part for line in _lines(stream, source) for part in io.StringIO(line, newline=""))
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    header: list[str] = []
    try:
        for row in reader:
            place = f"{source}, line {reader.line_num}"
            if not any(map(str.strip, row)):
                continue
            if not header:
                header = [name.strip() for name in row]
                _check_header(header, place)
            elif len(row) != len(header):
                cause = f"has {len(row)} fields, but the header ({quote(delimiter.join(header))}) has {len(header)}"
                yield place, BadInput([Problem(place, cause)])
            elif any(text for name, text in zip(header, row, strict=True) if not name):
                yield (
                    place,
                    BadInput([Problem(place, "has a value in a column with no name; name the column or remove it")]),
                )
            elif delimiter == "\t" and any("\n" in text and "\t" in text for text in row):
                cause = (
                    "a quoted field ends here that holds tabs and line breaks, so it may hide rows; use CSV or JSONL"
                )
                yield place, BadInput([Problem(place, cause)])
            else:
                yield place, {name: text for name, text in zip(header, row, strict=True) if name}
    except csv.Error as error:
        raise BadInput([Problem(f"{source}, line {reader.line_num}", f"bad quoting: {error}")]) from None


def _check_header(header: list[str], place: str) -> None:
    if len(header) == 1 and (other := next((mark for mark in ";\t,|" if mark in header[0]), None)):
        cause = f"the columns seem to be separated by {other!r}; a .csv file takes commas and a .tsv file tabs"
        raise BadInput([Problem(place, cause)])
    seen = set()
    for name in filter(None, header):
        if name in seen:
            raise BadInput([Problem(place, f"the column {quote(name)} appears twice")])
        seen.add(name)
