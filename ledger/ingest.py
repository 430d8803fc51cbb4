"""Copies a plan's items, cells and audits into the ledger a chunk at a time, comparing them with what is stored."""

import asyncio
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from callsheet.ledger.database import Connection, columns
from callsheet.ledger.sql import statements
from callsheet.ledger.tallies import Count, Tallies
from callsheet.ledger.texts import copy, next_ids, store_texts
from callsheet.prompts.expansion import CellKey, Expansion, Round
from callsheet.prompts.intake import Draft
from callsheet.prompts.layout import Layout, lift_long_texts
from callsheet.prompts.limits import MB
from callsheet.prompts.problems import Problems, quote
from callsheet.prompts.rendering import Request
from callsheet.prompts.revision import KEEP_OR_RENAME, Corrections
from callsheet.prompts.spool import Item
from callsheet.prompts.values import encode, labels_of

SQL = statements("submit")

CHUNK_CELLS = 4000
CHUNK_BYTES = 32 * MB

_CELL_COLUMNS = "id item_id repeat lane_id arm_id sha256 pieces schema_text_id size_bytes estimated_tokens"
ITEM_COLUMNS = "id plan_id position key sha256 labels long_fields long_texts"
_AUDIT_COLUMNS = "id contrast_id first_cell_id second_cell_id first_sha256 second_sha256 first_spans second_spans"


@dataclass(frozen=True)
class Parts:
    """The ids of a plan's parts, by name."""

    plan_id: int
    lanes: dict[str, int]
    arms: dict[str, int]
    contrasts: dict[str, int]
    audited_contrasts: frozenset[str]


class _Cell(NamedTuple):
    item_id: int
    repeat: int
    lane_id: int
    arm_id: int


class Ingest:
    def __init__(
        self,
        connection: Connection,
        draft: Draft,
        parts: Parts,
        corrections: Corrections,
        conflicts: Problems,
        tallies: Tallies,
        *,
        is_known: bool,
    ) -> None:
        self._connection = connection
        self._draft = draft
        self._parts = parts
        self._corrections = corrections
        self._conflicts = conflicts
        self._tallies = tallies
        self._is_known = is_known
        self._expansion = Expansion(draft)
        self._added: Counter[tuple[int, int]] = Counter()
        self._last_cell_ids: dict[int, int] = {}
        self._audit_ids: tuple[int | None, int | None] = None, None
        self._given_item_ids = array("q")
        self.corrected = 0

    @property
    def added(self) -> int:
        return self._added.total()

    async def run(self) -> None:
        rounds = iter(self._expansion)
        upcoming = asyncio.ensure_future(asyncio.to_thread(_next_chunk, rounds))
        try:
            while chunk := await asyncio.shield(upcoming):
                # The next chunk is rendered while Postgres takes this one.
                upcoming = asyncio.ensure_future(asyncio.to_thread(_next_chunk, rounds))
                await self._store(chunk)
        finally:
            with suppress(Exception):
                await upcoming
        if self._is_known:
            await self._find_what_was_left_out()
        self._conflicts.raise_if_any()

    async def publish(self) -> None:
        """Puts the new cells in their lanes' queues. The lanes must be locked."""
        await self._connection.execute(SQL["insert_tallies"], *columns(self._added, 2))
        for (lane_id, arm_id), cells in self._added.items():
            self._tallies.add(lane_id, arm_id, Count.PLANNED, cells)
        await self._connection.execute(SQL["extend_lanes"], *columns(self._last_cell_ids.items(), 2))
        pairs = [(self._parts.contrasts[name], count) for name, count in self._expansion.pairs.items()]
        await self._connection.execute(SQL["count_pairs"], *columns(pairs, 2), *self._audit_ids)

    async def _store(self, chunk: list[Round]) -> None:
        item_ids, new_items = await self._identify_items(chunk)
        stored = await self._stored_cells(chunk, item_ids)
        lanes, arms = self._parts.lanes, self._parts.arms
        new: dict[_Cell, Request] = {}
        changed: dict[_Cell, Request] = {}
        for each in chunk:
            for (model, arm), request in each.cells.items():
                cell = _Cell(item_ids[each.item.key], each.repeat, lanes[model], arms[arm])
                if cell not in stored:
                    new[cell] = request
                elif self._corrections.covers(model, arm):
                    changed[cell] = request
                elif stored[cell][1] != request.sha256 and not self._conflicts:
                    self._conflicts.add(each.item.place, _would_change((model, arm), each.item))
        self._added.update((cell.lane_id, cell.arm_id) for cell in new)
        if self._conflicts:
            return

        split_items = [split_fields(item.fields) for item in new_items]
        requests = [*new.values(), *changed.values()]
        bodies = {piece for request in requests for piece in request.pieces}
        bodies.update(request.schema for request in requests if request.schema)
        text_ids = await store_texts(self._connection, bodies.union(*(texts for _, _, texts in split_items)))
        plan_id = self._parts.plan_id
        item_rows = [
            (item_ids[item.key], plan_id, item.position, item.key, item.sha256, *parts, [text_ids[t] for t in texts])
            for item, (*parts, texts) in zip(new_items, split_items, strict=True)
        ]
        await copy(self._connection, "items", ITEM_COLUMNS, item_rows)

        cell_ids = dict(zip(new, await next_ids(self._connection, "cells", len(new)), strict=True))
        self._last_cell_ids.update((cell.lane_id, cell_id) for cell, cell_id in cell_ids.items())
        cell_ids.update((cell, cell_id) for cell, (cell_id, _) in stored.items())
        await copy(self._connection, "cells", _CELL_COLUMNS, _cell_rows(new, cell_ids, text_ids))
        if changed:
            await self._connection.executemany(SQL["correct_cell"], _cell_rows(changed, cell_ids, text_ids))
            self.corrected += len(changed)
        await self._store_audits(chunk, item_ids, cell_ids, new.keys() | changed.keys(), has_stale=bool(changed))

    async def _identify_items(self, chunk: list[Round]) -> tuple[dict[str, int], list[Item]]:
        items = {each.item.key: each.item for each in chunk}
        # In a new plan, only an item whose repeats began in the last chunk can be there already.
        keys = list(items) if self._is_known else [chunk[0].item.key]
        item_ids = {}
        for key, item_id, digest in await self._connection.fetch(SQL["find_items"], self._parts.plan_id, keys):
            item_ids[key] = item_id
            if digest != items[key].sha256:
                cause = f"item {quote(key)} differs from the stored one; restore it, or add it under a new id"
                self._conflicts.add(items[key].place, cause, kind="changed item")
        new = [item for key, item in items.items() if key not in item_ids]
        item_ids.update(
            zip((item.key for item in new), await next_ids(self._connection, "items", len(new)), strict=True)
        )
        if self._is_known:
            self._given_item_ids.extend(item_ids.values())
        return item_ids, new

    async def _stored_cells(self, chunk: list[Round], item_ids: dict[str, int]) -> dict[_Cell, tuple[int, bytes]]:
        if not self._is_known:
            return {}
        rounds = [(item_ids[each.item.key], each.repeat) for each in chunk]
        rows = await self._connection.fetch(SQL["find_cells"], *columns(rounds, 2))
        return {_Cell(*cell): (cell_id, digest) for cell_id, digest, *cell in rows}

    async def _store_audits(
        self,
        chunk: list[Round],
        item_ids: dict[str, int],
        cell_ids: dict[_Cell, int],
        written: set[_Cell],
        *,
        has_stale: bool,
    ) -> None:
        lanes, arms = self._parts.lanes, self._parts.arms
        rows = []
        for each in chunk:
            item_id = item_ids[each.item.key]
            for contrast, first_key, second_key, first_spans, second_spans in each.pairs:
                first = _Cell(item_id, each.repeat, lanes[first_key[0]], arms[first_key[1]])
                second = _Cell(item_id, each.repeat, first.lane_id, arms[second_key[1]])
                if first in written or second in written or contrast not in self._parts.audited_contrasts:
                    rows.append(
                        (
                            self._parts.contrasts[contrast],
                            cell_ids[first],
                            cell_ids[second],
                            each.cells[first_key].sha256,
                            each.cells[second_key].sha256,
                            encode(first_spans).decode(),
                            encode(second_spans).decode(),
                        )
                    )
        if has_stale:
            await self._connection.executemany(SQL["delete_audit"], [row[:2] for row in rows])
        if ids := await next_ids(self._connection, "audits", len(rows)):
            await copy(
                self._connection, "audits", _AUDIT_COLUMNS, [(i, *row) for i, row in zip(ids, rows, strict=True)]
            )
            self._audit_ids = (self._audit_ids[0] or ids[0], ids[-1])

    async def _find_what_was_left_out(self) -> None:
        plan_id = self._parts.plan_id
        missing = await self._connection.fetchrow(SQL["missing_items"], plan_id, self._given_item_ids.tolist())
        if missing and missing["count"]:
            more = f" and {missing['count'] - 1:,} more" if missing["count"] > 1 else ""
            cause = f"the stored plan has item {quote(missing['key'])}{more}; {KEEP_OR_RENAME}"
            self._conflicts.add("items", f"{cause} (an item with no 'id' is known by its content)")
        if self._conflicts:
            return
        for group in await self._connection.fetch(SQL["groups"], plan_id):
            given = self._draft.cells[group["model"], group["arm"]] - self._added[group["lane_id"], group["arm_id"]]
            if given < group["planned"]:
                cause = f"leaves out {group['planned'] - given:,} stored cells of model {quote(group['model'])}"
                self._conflicts.add(f"arms.{group['arm']}", f"{cause}; {KEEP_OR_RENAME}")


def _next_chunk(rounds: Iterator[Round]) -> list[Round]:
    chunk, cells, size_bytes = [], 0, 0
    while cells < CHUNK_CELLS and size_bytes < CHUNK_BYTES and (each := next(rounds, None)):
        chunk.append(each)
        cells += max(len(each.cells), len(each.pairs), 1)
        size_bytes += each.item.size_bytes
    return chunk


def split_fields(fields: dict[str, Any]) -> tuple[str, str | None, list[bytes]]:
    """An item's labels, and its other fields as a pattern for Postgres's format() with the texts that fill it."""
    labels = labels_of(fields)
    if len(labels) == len(fields):
        return encode(labels).decode(), None, []
    texts: dict[str, bytes] = {}
    layout = Layout(lift_long_texts({name: v for name, v in fields.items() if name not in labels}, texts), {})
    pattern = b"".join(b"%s" if isinstance(part, str) else part.replace(b"%", b"%%") for part in layout.parts)
    return encode(labels).decode(), pattern.decode(), list(texts.values())


def _cell_rows(
    requests: dict[_Cell, Request], cell_ids: dict[_Cell, int], text_ids: dict[bytes, int]
) -> list[tuple[object, ...]]:
    return [
        (
            cell_ids[cell],
            *cell,
            request.sha256,
            [text_ids[piece] for piece in request.pieces],
            text_ids[request.schema] if request.schema else None,
            request.size_bytes,
            request.estimated_tokens,
        )
        for cell, request in requests.items()
    ]


def _would_change(key: CellKey, item: Item) -> str:
    return (
        f"the request for model {quote(key[0])}, arm {quote(key[1])} and item {quote(item.key)} would change; "
        "restore the provider's settings, or use a new model or plan name"
    )
