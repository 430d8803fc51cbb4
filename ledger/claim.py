"""The first commit: takes what a provider's limits allow, and records the attempts before they leave."""

from dataclasses import dataclass, field
from typing import NamedTuple

import asyncpg

from callsheet.ledger.calls import Attempt, Call
from callsheet.ledger.database import Connection, Database, columns
from callsheet.ledger.quota import LINE_PATIENCE_S, LockedQuota, lock_quota
from callsheet.ledger.setbacks import Setback, write_setbacks
from callsheet.ledger.sql import statements
from callsheet.ledger.tallies import Count, Tallies
from callsheet.ledger.texts import TextCache
from callsheet.prompts.rendering import input_tokens
from callsheet.providers.outcomes import Outcome

SQL = statements("claim")

# A paced call is claimed this far ahead and leaves on a timer, so that slow commits do not bunch calls up.
LOOKAHEAD_S = 0.08
MIN_LOOKAHEAD_S = 0.04
DEADLINE_MARGIN_S = 30
POLL_S = LINE_PATIENCE_S / 2
CONTENDED_POLL_S = 0.02
_CANDIDATES_PER_CALL = 8
# With a token limit and no output cap, only this many calls are out until one shows what they use.
_UNMEASURED_CALLS = 4


@dataclass(frozen=True)
class Claimant:
    worker_id: int
    plan_id: int | None
    texts: TextCache


@dataclass
class Claim:
    calls: list[Call] = field(default_factory=list)
    wait_s: float | None = None  # until asking again is worthwhile; None if there is no work


class _Taken(NamedTuple):
    at: float
    cell: asyncpg.Record
    model: str
    turn: int
    tokens: int


async def claim(database: Database, claimant: Claimant, provider_id: int, max_calls: int, max_bytes: int) -> Claim:
    async with database.worker_transaction() as connection:
        locked = await lock_quota(connection, provider_id)
        claimed = Claim()
        lanes = await connection.fetch(SQL["lock_ready_lanes"], provider_id, claimant.plan_id)
        booking = _Booking(locked, claimant.plan_id or 0, max_calls, max_bytes)
        if wanted := booking.rooms(lanes):
            cells = await connection.fetch(SQL["pick"], *columns(wanted, 6), booking.room)
            booking.take(cells, {lane["id"]: lane["model"] for lane in lanes})
            claimed.calls = await _record(connection, claimant, locked, booking)
        claimed.wait_s = booking.wait_s if lanes else None
        await locked.save(connection)
    return claimed


class _Booking:
    """Decides which cells leave and when."""

    def __init__(self, locked: LockedQuota, who: int, max_calls: int, max_bytes: int) -> None:
        self._config, self._quota, self._now = locked.config, locked.quota, locked.now
        self._until = locked.now + LOOKAHEAD_S
        self._who = who
        self._bytes_left = max_bytes
        self._rooms: dict[str, int] = {}
        self.room = max_calls
        self.wait_s = POLL_S
        self.taken: list[_Taken] = []
        self.too_large: list[asyncpg.Record] = []

    def rooms(self, lanes: list[asyncpg.Record]) -> list[tuple[object, ...]]:
        """The lanes to pick from, as `pick` wants them."""
        quota, concurrency = self._quota, self._config.concurrency
        for model in {lane["model"] for lane in lanes}:
            gauge = quota.gauge(model)
            gauge.review(self._now)
            self._rooms[model] = gauge.room(self._now, self._until, self.room, has_window=not concurrency)
            if not self._rooms[model]:
                self._wake_for(gauge.free_at)
        if not any(self._rooms.values()):
            quota.line.pop(self._who, None)
            return []

        # Whoever frees a slot could refill it at once, and so starve a plan that another process works.
        quota.line[self._who] = self._now
        if len(quota.line) > 1:
            self.wait_s = CONTENDED_POLL_S
        if concurrency:
            self.room = min(self.room, -((quota.in_flight - concurrency) // len(quota.line)))
        self.room = quota.pace.room(self._now, self._until, min(self.room, sum(self._rooms.values())))
        if self.room <= 0 or next(iter(quota.line)) != self._who:
            self._wake_for(quota.pace.next_at)
            return []
        del quota.line[self._who]

        served_at: dict[int, int] = {}
        for lane in lanes:
            served_at[lane["plan_id"]] = max(served_at.get(lane["plan_id"], 0), lane["last_attempt_id"])
        turns = {plan_id: turn for turn, plan_id in enumerate(sorted(served_at, key=served_at.__getitem__))}
        return [
            (
                lane["id"],
                lane["claimed_through"],
                lane["last_cell_id"],
                turns[lane["plan_id"]],
                min(self.room, self._rooms[lane["model"]], 1 + _CANDIDATES_PER_CALL * self.room // len(lanes)),
                quota.gauge(lane["model"]).wants_new_cells,
            )
            for lane in lanes
            if self._rooms[lane["model"]]
        ]

    def take(self, cells: list[asyncpg.Record], models: dict[int, str]) -> None:
        """Once a lane's cell cannot leave, no later one does: its cursor must pass no cell by."""
        config, pace = self._config, self._quota.pace
        token_limit = config.tokens_per_minute
        for cell in cells:
            model, tokens = models[cell["lane_id"]], cell["estimated_tokens"]
            if not self._rooms[model]:
                continue
            if token_limit and tokens > token_limit:
                self.too_large.append(cell)
                continue
            gauge = self._quota.gauge(model)
            if (
                token_limit
                and gauge.overrun_tokens is None
                and gauge.in_flight >= _UNMEASURED_CALLS
                and _is_uncapped(cell)
            ):
                self._rooms[model] = 0
                continue
            tokens += round(gauge.overrun_tokens or 0)
            at = pace.earliest(self._now, tokens, token_limit)
            if at > self._until or (self._bytes_left <= 0):
                self._wake_for(at)
                break
            if (at := max(at, gauge.earliest(self._now, tokens))) > self._until:
                self._rooms[model] = 0
                self._wake_for(at)
                continue
            pace.book(at, tokens, config.requests_per_minute, token_limit)
            self._rooms[model] -= 1
            self._bytes_left -= cell["size_bytes"]
            self.taken.append(_Taken(at, cell, model, gauge.book(at, tokens), tokens))
        else:
            if self.taken or self.too_large:
                self.wait_s = 0
        self.taken.sort(key=lambda each: each.at)

    def _wake_for(self, at: float) -> None:
        if at > self._until:
            self.wait_s = min(self.wait_s, at - self._now - MIN_LOOKAHEAD_S)


async def _record(connection: Connection, claimant: Claimant, locked: LockedQuota, booking: _Booking) -> list[Call]:
    tallies = Tallies()
    cells = [each.cell for each in booking.taken]
    text_ids = {text_id for cell in cells for text_id in (*cell["pieces"], cell["schema_text_id"]) if text_id}
    texts = await claimant.texts.load(connection, text_ids)
    rows = [(cell["id"], cell["attempts"] + 1, at, model) for at, cell, model, *_ in booking.taken]
    passed = [(cell["lane_id"], cell["id"]) for cell in booking.too_large]
    attempt_ids = await connection.fetchval(
        SQL["record"],
        *columns(rows, 4),
        *columns(passed, 2),
        locked.provider_id,
        claimant.worker_id,
        locked.config.timeout_s + DEADLINE_MARGIN_S,
    )
    calls, timeout_s = [], locked.config.timeout_s
    for attempt_id, (at, cell, model, turn, booked) in zip(attempt_ids, booking.taken, strict=True):
        cell_id, lane_id, arm_id, item_id, attempts, tokens, size_bytes, pieces, schema_id = cell
        tallies.add(lane_id, arm_id, Count.RUNNING)
        attempt = Attempt(attempt_id, cell_id, lane_id, arm_id, item_id, attempts + 1, model, tokens, at, turn, booked)
        bodies = [texts[piece] for piece in pieces]
        calls.append(Call(attempt, at - locked.clock_offset_s, timeout_s, bodies, size_bytes, texts.get(schema_id)))
    await write_setbacks(connection, [_too_large(cell, locked, tallies) for cell in booking.too_large])
    await tallies.write(connection)
    return calls


def _is_uncapped(cell: asyncpg.Record) -> bool:
    return bool(cell["estimated_tokens"] <= input_tokens(cell["size_bytes"]))


def _too_large(cell: asyncpg.Record, locked: LockedQuota, tallies: Tallies) -> Setback:
    tallies.add(cell["lane_id"], cell["arm_id"], Count.FAILED)
    error = (
        f"not sent: the request is estimated at {cell['estimated_tokens']:,} tokens, above the whole limit of "
        f"provider {locked.name!r} (tokens_per_minute: {locked.config.tokens_per_minute:,.0f})"
    )
    setback = Setback(cell["id"], cell["lane_id"], cell["arm_id"], attempts=cell["attempts"], is_failed=True)
    setback.outcome, setback.error = Outcome.REJECTED, error
    return setback
