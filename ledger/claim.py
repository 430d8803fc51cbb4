"""The first commit: takes what a provider's limits allow, and records the attempts before they leave."""

from dataclasses import dataclass, field

import asyncpg

from callsheet.ledger.booking import Booking
from callsheet.ledger.budget import lock_purses, pause_the_spent
from callsheet.ledger.calls import Attempt, Call
from callsheet.ledger.database import Connection, Database, columns
from callsheet.ledger.quota import LockedQuota, lock_quota
from callsheet.ledger.setbacks import Setback, write_setbacks
from callsheet.ledger.sql import statements
from callsheet.ledger.tallies import Count, Tallies
from callsheet.ledger.texts import TextCache
from callsheet.providers.outcomes import Outcome

SQL = statements("claim")

DEADLINE_MARGIN_S = 30


@dataclass(frozen=True)
class Claimant:
    worker_id: int
    plan_id: int | None
    texts: TextCache


@dataclass
class Claim:
    calls: list[Call] = field(default_factory=list)
    wait_s: float | None = None  # until asking again is worthwhile; None if there is no work


async def claim(database: Database, claimant: Claimant, provider_id: int, max_calls: int, max_bytes: int) -> Claim:
    async with database.worker_transaction() as connection:
        locked = await lock_quota(connection, provider_id)
        claimed = Claim()
        lanes = await connection.fetch(SQL["lock_ready_lanes"], provider_id, claimant.plan_id)
        booking = Booking(locked, claimant.plan_id or 0, max_calls, max_bytes)
        if wanted := booking.rooms(lanes):
            cells = await connection.fetch(SQL["pick"], *columns(wanted, 6), booking.room)
            purses = await lock_purses(connection, {lane["plan_id"] for lane in lanes if lane["has_budget"]})
            booking.take(cells, {lane["id"]: lane for lane in lanes}, purses)
            await pause_the_spent(connection, purses)
            claimed.calls = await _record(connection, claimant, locked, booking)
        claimed.wait_s = booking.wait_s if lanes else None
        await locked.save(connection)
    return claimed


async def _record(connection: Connection, claimant: Claimant, locked: LockedQuota, booking: Booking) -> list[Call]:
    tallies, prices = Tallies(), locked.config.prices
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
        [None if each.reserved_usd is None else str(each.reserved_usd) for each in booking.taken],
        [prices[each.model].as_text if each.model in prices else None for each in booking.taken],
    )
    calls, timeout_s = [], locked.config.timeout_s
    for attempt_id, (at, cell, model, turn, booked, reserved_usd) in zip(attempt_ids, booking.taken, strict=True):
        cell_id, lane_id, arm_id, item_id, attempts, tokens, size_bytes, pieces, schema_id = cell
        tallies.add(lane_id, arm_id, Count.RUNNING)
        attempt = Attempt(attempt_id, cell_id, lane_id, arm_id, item_id, attempts + 1, model, tokens, at, reserved_usd)
        attempt.turn, attempt.booked_tokens, attempt.price = turn, booked, prices.get(model)
        if reserved_usd is not None:
            tallies.commit_usd(lane_id, reserved_usd)
        bodies = [texts[piece] for piece in pieces]
        calls.append(Call(attempt, at - locked.clock_offset_s, timeout_s, bodies, size_bytes, texts.get(schema_id)))
    await write_setbacks(connection, [_too_large(cell, locked, tallies) for cell in booking.too_large])
    await tallies.write(connection)
    return calls


def _too_large(cell: asyncpg.Record, locked: LockedQuota, tallies: Tallies) -> Setback:
    tallies.add(cell["lane_id"], cell["arm_id"], Count.FAILED)
    error = (
        f"not sent: the request is estimated at {cell['estimated_tokens']:,} tokens, above the whole limit of "
        f"provider {locked.name!r} (tokens_per_minute: {locked.config.tokens_per_minute:,.0f})"
    )
    setback = Setback(cell["id"], cell["lane_id"], cell["arm_id"], attempts=cell["attempts"], is_failed=True)
    setback.outcome, setback.error = Outcome.REJECTED, error
    return setback
