"""CSV and JSONL."""

import csv
import io
from typing import IO

import msgspec

from callsheet.analysis.exports.table import Table
from callsheet.analysis.formulas import inert

_encode_lines = msgspec.json.Encoder(decimal_format="number").encode_lines


def write_csv(table: Table, file: IO[bytes]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as another encoding.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    writer = csv.writer(text)
    writer.writerow(inert(column.name) for column in table.columns)
    marked = 0
    for batch in table.batches():
        for place, column in enumerate(table.columns):
            if column.kind != "integer":
                batch[place] = column.texts(batch[place])
            if column.kind == "text":
                distinct = filter(None, set(batch[place]))
                if changes := {each: safe for each in distinct if (safe := inert(each)) is not each}:
                    marked += sum(each in changes for each in batch[place])
                    batch[place] = [changes.get(each, each) for each in batch[place]]
        writer.writerows(zip(*batch, strict=True))
    text.detach()
    if marked:
        table.notes.append(
            f"texts that a spreadsheet would run as formulas got a leading apostrophe ({marked:,} in all); "
            "the other formats keep them as they are"
        )


def write_jsonl(table: Table, file: IO[bytes]) -> None:
    names = [column.name for column in table.columns]
    for batch in table.batches():
        file.write(_encode_lines(dict(zip(names, row, strict=True)) for row in zip(*batch, strict=True)))
