"""Reads the public views into data frames."""

from collections.abc import Mapping
from tempfile import TemporaryFile
from typing import Any

import polars as pl

from callsheet.ledger.database import Connection
from callsheet.providers.simulator.dialect import COMPLETION_ID

Schema = Mapping[str, type[pl.DataType]]

SIMULATED_MARKER = f':"{COMPLETION_ID}"'.encode()

_CELLS = "SELECT cell_id, model, arm, item, repeat, state, labels::text FROM cells WHERE plan = $1"
_ATTEMPTS = """
    SELECT cell_id, min(attempt_id), count(*), max(request_sha256) FILTER (WHERE outcome = 'accepted'),
           max(served_model) FILTER (WHERE outcome = 'accepted'),
           bool_or(outcome = 'accepted' AND position($2::bytea IN response_body) > 0)
    FROM attempts WHERE plan = $1 GROUP BY cell_id
"""
_AUDITS = """
    SELECT contrast, model, ok, first_cell_id, first_sha256, second_cell_id, second_sha256 FROM audits WHERE plan = $1
"""


async def read_frame(connection: Connection, statement: str, schema: Schema, *arguments: object) -> pl.DataFrame:
    rows = await connection.fetch(statement, *arguments)
    return pl.DataFrame([tuple(row) for row in rows], schema=dict(schema), orient="row")


async def copy_frame(
    connection: Connection, statement: str, schema: Mapping[str, Any], *arguments: object
) -> pl.DataFrame:
    """Makes no Python object for a row, so it suits millions of them."""
    with TemporaryFile() as file:

        async def keep(data: bytes) -> None:
            file.write(data)

        await connection.copy_from_query(statement, *arguments, output=keep, format="csv")
        file.seek(0)
        return pl.read_csv(file, has_header=False, schema=dict(schema), raise_if_empty=False)


async def read_cells(connection: Connection, plan: str, labels: Schema, fields: list[str]) -> pl.DataFrame:
    """Every planned cell with these labels, its attempts and these fields of its answer.

    Fields come as text, and equal numbers have equal texts, so nothing is lost to floats.
    """
    key = {"cell_id": pl.Int64}
    own = {"model": pl.String, "arm": pl.String, "item": pl.String, "repeat": pl.Int64, "state": pl.String}
    cells = await read_frame(connection, _CELLS, {**key, **own, "labels": pl.String}, plan)
    sent = {"first_attempt": pl.Int64, "attempts": pl.Int64, "sent_sha256": pl.String, "served_model": pl.String}
    attempts = await read_frame(
        connection, _ATTEMPTS, {**key, **sent, "is_simulated": pl.Boolean}, plan, SIMULATED_MARKER
    )
    texts = [
        f"CASE jsonb_typeof(answer -> ${at}::text) WHEN 'number' THEN trim_scale((answer -> ${at})::numeric)::text"
        f" ELSE answer ->> ${at} END"
        for at in range(2, len(fields) + 2)
    ]
    statement = f"SELECT {', '.join(['cell_id', *texts])} FROM responses WHERE plan = $1"
    answers = await read_frame(connection, statement, {**key, **dict.fromkeys(fields, pl.String)}, plan, *fields)
    return (
        cells.with_columns(pl.col("labels").str.json_decode(pl.Struct(dict(labels))))
        .unnest("labels")
        .join(attempts, on="cell_id", how="left")
        .join(answers, on="cell_id", how="left")
        .sort("cell_id")
    )


async def read_audits(connection: Connection, plan: str) -> pl.DataFrame:
    schema: dict[str, type[pl.DataType]] = {"contrast": pl.String, "model": pl.String, "ok": pl.Boolean}
    for side in ("first", "second"):
        schema |= {f"{side}_cell_id": pl.Int64, f"{side}_sha256": pl.String}
    return await read_frame(connection, _AUDITS, schema, plan)
