"""Plans from files, streams and Python values."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from callsheet.prompts.documents import FORMATS, Format, Items, json_lines, listed, opened, read_document
from callsheet.prompts.native import as_json_value
from callsheet.prompts.problems import BadInput, Problem, TooLarge
from callsheet.prompts.tables import scan_table
from callsheet.prompts.values import TooDeep


@dataclass(frozen=True)
class PlanInput:
    """The plan's items are the rows of `table`, and then `items`."""

    header: Any
    items: Items
    table: Path | None = None

    def all_items(self, field_names: Collection[str]) -> Items:
        """`field_names` are those that the plan uses, which a table may spell another way."""
        if self.table:
            yield from scan_table(self.table, field_names)
        yield from self.items


PlanSource = Callable[[], AbstractContextManager[PlanInput]]


def open_plan(path: Path) -> PlanSource:
    """A plan file. Its `items` may be the path of another file, relative to it."""

    @contextmanager
    def source() -> Iterator[PlanInput]:
        with opened(path) as stream:
            if path.suffix.lower() not in FORMATS:
                raise BadInput([Problem(path.name, f"a plan's file name must end in one of {', '.join(FORMATS)}")])
            yield _read_plan(stream, FORMATS[path.suffix.lower()], path.name, path.parent)

    return source


def stream_plan(stream: IO[bytes], format: Format) -> PlanSource:
    """A plan from elsewhere, which may not name a file."""

    @contextmanager
    def source() -> Iterator[PlanInput]:
        yield _read_plan(stream, format, "body", folder=None)

    return source


def python_plan(plan: Mapping[str, Any]) -> PlanSource:
    """A plan as Python values. Its `items` are a path, or any iterable of mappings, which is read once and lazily."""

    @contextmanager
    def source() -> Iterator[PlanInput]:
        header = _converted({key: value for key, value in plan.items() if key != "items"}, "plan")
        if isinstance(header, BadInput):
            raise header
        items = plan.get("items")
        if isinstance(items, str | os.PathLike):
            yield PlanInput(header, iter(()), Path(os.path.expanduser(items)))  # noqa: PTH111
        elif items is None or (isinstance(items, Iterable) and not isinstance(items, Mapping | bytes)):
            places = ((f"items[{index}]", item) for index, item in enumerate(() if items is None else items))
            yield PlanInput(header, ((place, _converted(item, place)) for place, item in places))
        else:
            raise BadInput([Problem("items", "must be a list of items")])

    return source


def read_settings_file(path: Path) -> Any:
    with opened(path) as stream:
        return read_document(stream, "json" if path.suffix.lower() == ".json" else "yaml", str(path))


def _converted(value: object, place: str) -> Any:
    try:
        return as_json_value(value)
    except ValueError as error:
        return (TooLarge if isinstance(error, TooDeep) else BadInput)([Problem(place, str(error))])


def _read_plan(stream: IO[bytes], format: Format, source: str, folder: Path | None) -> PlanInput:
    lines: Items = json_lines(stream, source) if format == "ndjson" else iter(())
    header = next(lines, ("", None))[1] if format == "ndjson" else read_document(stream, format, source)
    if isinstance(header, BadInput):
        raise header
    if not isinstance(header, dict):
        cause = "is empty" if header is None else "must be a mapping with `name`, `models` and `items`"
        raise BadInput([Problem(source, f"the plan {cause}")])
    given = header.pop("items", None)
    if isinstance(given, str) and folder is not None:
        # Path.expanduser raises for a name such as "~draft.csv".
        return PlanInput(header, lines, folder / os.path.expanduser(given))  # noqa: PTH111

    def items() -> Items:
        if isinstance(given, str):
            raise BadInput([Problem("items", "only the command line reads a path; send the items themselves")])
        if given is not None:
            yield from listed(given, "items")
        yield from lines

    return PlanInput(header, items())
