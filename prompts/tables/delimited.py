"""CSV and TSV, with whichever separator the spreadsheet's language chose."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from callsheet.prompts.documents import Items, lines
from callsheet.prompts.limits import MAX_LINE_BYTES, MB
from callsheet.prompts.problems import BadInput, Problem
from callsheet.prompts.tables.grid import TOP_ROWS, Row, find_header, grid_rows
from callsheet.prompts.tables.names import Names

DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SAMPLE_CHARACTERS = MB // 16
_HIDES_ROWS = "a quoted field starts here that holds tabs and line breaks, so it may hide rows; use CSV or JSONL"


def delimited_rows(stream: IO[bytes], source: str, usual: str, names: Names) -> Items:
    csv.field_size_limit(MAX_LINE_BYTES)
    # A lone carriage return ends a line too.
    text = (part for line in lines(stream, source) for part in _parts(line))
    sample, size = [], 0
    while size < _SAMPLE_CHARACTERS and (line := next(text, None)):
        sample.append(line)
        size += len(line)
    if sample and "\0" in sample[0]:
        raise BadInput([Problem(source, "not UTF-8 text; save the file as CSV UTF-8")])
    delimiter = max([usual, *",;\t|"], key=lambda each: _fit(sample, each, names))
    return grid_rows(_rows(chain(sample, text), source, delimiter), names)


def _parts(line: str) -> Iterable[str]:
    return io.StringIO(line, newline="") if line.find("\r", 0, -2) >= 0 or line[-2:-1] == "\r" != line[-1] else (line,)


def _fit(sample: list[str], delimiter: str, names: Names) -> tuple[int, ...]:
    """How many expected columns the separator reveals, how many in all, and how many rows below agree."""
    top: list[Row] = []
    with suppress(BadInput):
        cut = (line[:_SAMPLE_CHARACTERS] for line in sample)
        top.extend(islice((row for row in _rows(cut, "", delimiter) if not row.is_blank), TOP_ROWS))
    if not top:
        return ()
    header, *below = top[find_header(top, names) :]
    agreeing = sum(len(row.cells) == len(header.cells) for row in below)
    found = names.count_in(header.cells)
    return found, header.filled if found or 2 * agreeing >= len(below) else 0, agreeing


def _rows(text: Iterable[str], source: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=delimiter, strict=True)
    start = 1
    try:
        for cells in reader:
            hides_rows = delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells)
            yield Row(f"{source}, line {start}", cells, _HIDES_ROWS if hides_rows else None)
            start = reader.line_num + 1
    except csv.Error as error:
        cause = f'bad quoting ({error}); a field that starts with " must end with one, and double each one inside'
        raise BadInput([Problem(f"{source}, line {start}", cause)]) from None
