"""A plan's rows from the views, a page at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import BigInteger, ColumnClause, Text, any_, cast, column, func, literal, literal_column, select, table
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg

from callsheet.ledger.control import find_plan
from callsheet.ledger.database import Database, NotFound, one
from callsheet.ledger.sql import statements
from callsheet.prompts.limits import MB

SQL = statements("pages")

View = Literal["cells", "attempts", "responses", "audits"]
MAX_PAGE_CHARACTERS = 32 * MB

_CELL = "plan cell_id model arm item repeat"
_COLUMNS: dict[View, str] = {
    "cells": f"{_CELL} state labels request_sha256 last_outcome error",
    "attempts": f"{_CELL} attempt_id number provider started_at finished_at outcome error http_status request_sha256"
    " redacted served_model input_tokens cached_tokens output_tokens reasoning_tokens cost_usd finish_reason"
    " request_id price reserved_usd",
    "responses": f"{_CELL} attempt_id labels text answer",
    "audits": "plan audit_id contrast model item repeat ok first_arm second_arm first_cell_id second_cell_id"
    " first_sha256 second_sha256 first_spans second_spans",
}
# The column that orders a view's pages, and the statement that gives its range for a plan.
_ORDER: dict[View, tuple[str, str]] = {
    "cells": ("cell_id", "cell_range"),
    "attempts": ("attempt_id", "attempt_range"),
    "responses": ("cell_id", "cell_range"),
    "audits": ("audit_id", "audit_range"),
}
# `state` is computed, so finding the few cells in these states would otherwise read them all.
_RARE_STATES: dict[object, str] = {
    "failed": "SELECT cell_id FROM ledger.setbacks WHERE is_failed",
    "running": "SELECT cell_id FROM ledger.flights WHERE is_current",
}
_DIALECT = PGDialect_asyncpg()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Page:
    rows: list[str]  # JSON made by Postgres, so that numbers keep their exact value
    next_cursor: int | None


async def page(
    database: Database, name: str, view: View, filters: Mapping[str, object], cursor: int | None, limit: int
) -> Page:
    key, range_statement = _ORDER[view]
    named: list[ColumnClause[Any]] = [column(each) for each in _COLUMNS[view].split()]
    source = table(view, *named, schema="public")
    async with database.snapshot() as connection:
        low, high = await one(connection, SQL[range_statement], (await find_plan(connection, name))["id"])
        first, last = literal(max(low or 0, (cursor or 0) + 1), BigInteger), literal(high or 0, BigInteger)
        wanted = [source.c[each] == value for each, value in {**filters, "plan": name}.items() if value is not None]
        if (state := filters.get("state")) in _RARE_STATES:
            wanted.append(source.c.cell_id == any_(literal_column(f"ARRAY({_RARE_STATES[state]})")))
        rows = select(source).where(source.c[key].between(first, last), *wanted).order_by(source.c[key])
        found = rows.limit(limit + 1).subquery("found")
        query = select(found.c[key], cast(func.row_to_json(found.table_valued()), Text)).compile(dialect=_DIALECT)

        await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL timezone = 'UTC'")
        if filters.get("item") is None:
            # The planner cannot tell how large a plan is from its name, and would sort all its rows for one page.
            await connection.execute("SET LOCAL enable_sort = off; SET LOCAL enable_hashjoin = off")
        texts: list[str] = []
        characters = 0
        arguments = [query.params[each] for each in query.positiontup or ()]
        async for row_key, row in connection.cursor(str(query), *arguments):
            if len(texts) == limit or characters > MAX_PAGE_CHARACTERS:
                return Page(texts, cursor)
            texts.append(row)
            cursor, characters = row_key, characters + len(row)
    return Page(texts, None)


async def exchange(database: Database, name: str, attempt_id: int, side: Literal["request", "response"]) -> bytes:
    async with database.snapshot() as connection:
        await find_plan(connection, name)
        body: bytes | None = await connection.fetchval(SQL[side], name, attempt_id)
    if body is None:
        raise NotFound(f"plan {name!r} has no {side} for attempt {attempt_id}")
    return body
