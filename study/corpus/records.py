"""Reads records from JSONL, JSON, CSV or Parquet files."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from callsheet.prompts.files import read_items, read_settings_file
from callsheet.prompts.problems import BadInput, ModelT, Problem, Problems

Records = Iterator[tuple[str, Any]]


def read_records(path: Path, columns: Collection[str]) -> Records:
    """Each record with its place. Of a Parquet file only `columns` are read, as trajectories are huge."""
    is_empty = True
    for place, record in _records(path, columns):
        is_empty = False
        yield place, {_field(name): value for name, value in record.items()} if isinstance(record, dict) else record
    if is_empty:
        raise BadInput([Problem(str(path), "has no records")])


def _field(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _records(path: Path, columns: Collection[str]) -> Records:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _parquet_rows(path, columns)
    elif suffix == ".json":
        yield from records_of(read_settings_file(path), path.name)
    elif suffix in (".jsonl", ".ndjson", ".csv", ".tsv"):
        for place, record in read_items(path):
            if isinstance(record, BadInput):
                raise record
            yield place, record
    else:
        raise BadInput([Problem(str(path), "the file name must end in one of .jsonl, .json, .parquet, .csv, .tsv")])


def records_of(document: object, source: str) -> Records:
    """A list of records, or a mapping of instance ids to them."""
    if isinstance(document, list):
        yield from ((f"{source}[{index}]", record) for index, record in enumerate(document))
    elif isinstance(document, dict) and all(isinstance(record, dict) for record in document.values()):
        yield from ((f"{source}, {key}", {"instance_id": key} | record) for key, record in document.items())
    else:
        raise BadInput([Problem(source, "must be a list of records, or a mapping of instance ids to records")])


def read_as(model: type[ModelT], path: Path, columns: Collection[str] = ()) -> Iterator[tuple[str, ModelT]]:
    for place, record in read_records(path, {*model.model_fields, *columns}):
        yield place, parsed(model, record, place)


def parsed(model: type[ModelT], value: object, place: str) -> ModelT:
    problems = Problems()
    if (record := problems.validate(model, value, "")) is not None:
        return record
    try:
        problems.raise_if_any()
    except BadInput as error:
        placed = [Problem(f"{place}, {each.place}".removesuffix(", plan"), each.cause) for each in error.problems]
    raise BadInput(placed)


def _parquet_rows(path: Path, columns: Collection[str]) -> Records:
    try:
        with path.open("rb") as stream:
            table = pl.scan_parquet(stream)
            frame = table.select(name for name in table.collect_schema() if _field(name) in columns).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise BadInput([Problem(str(path), f"cannot be read as Parquet: {error}")]) from None
    return ((f"{path.name}, row {number}", row) for number, row in enumerate(frame.iter_rows(named=True), 1))
