"""Decides which of a provider's cells leave, and when."""

from decimal import Decimal
from typing import NamedTuple

import asyncpg

from callsheet.ledger.budget import Purse
from callsheet.ledger.quota import LINE_PATIENCE_S, LockedQuota
from callsheet.prompts.rendering import input_tokens

# A paced call is claimed this far ahead and leaves on a timer, so that slow commits do not bunch calls up.
LOOKAHEAD_S = 0.08
MIN_LOOKAHEAD_S = 0.04
POLL_S = LINE_PATIENCE_S / 2
CONTENDED_POLL_S = 0.02
_CANDIDATES_PER_CALL = 8
# With a token limit and no output cap, only this many calls are out until one shows what they use.
_UNMEASURED_CALLS = 4


class Taken(NamedTuple):
    at: float
    cell: asyncpg.Record
    model: str
    turn: int
    tokens: int
    reserved_usd: Decimal | None


class Booking:
    def __init__(self, locked: LockedQuota, who: int, max_calls: int, max_bytes: int) -> None:
        self._config, self._quota, self._now = locked.config, locked.quota, locked.now
        self._until = locked.now + LOOKAHEAD_S
        self._who = who
        self._bytes_left = max_bytes
        self._rooms: dict[str, int] = {}
        self.room = max_calls
        self.wait_s = POLL_S
        self.taken: list[Taken] = []
        self.too_large: list[asyncpg.Record] = []

    def rooms(self, lanes: list[asyncpg.Record]) -> list[tuple[object, ...]]:
        """The lanes to pick from, as `pick` wants them."""
        quota, concurrency = self._quota, self._config.concurrency
        lanes = [lane for lane in lanes if lane["plan_id"] not in quota.short_plans]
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

    def take(self, cells: list[asyncpg.Record], lanes: dict[int, asyncpg.Record], purses: dict[int, Purse]) -> None:
        """Once a lane's cell cannot leave, no later one does: its cursor must pass no cell by."""
        config, pace = self._config, self._quota.pace
        token_limit = config.tokens_per_minute
        for cell in cells:
            lane, tokens = lanes[cell["lane_id"]], cell["estimated_tokens"]
            model, purse = lane["model"], purses.get(lane["plan_id"])
            if not self._rooms[model] or (purse and purse.is_short):
                continue
            if token_limit and tokens > token_limit:
                self.too_large.append(cell)
                continue
            gauge, output_cap = self._quota.gauge(model), tokens - input_tokens(cell["size_bytes"])
            if token_limit and gauge.overrun_tokens is None and gauge.in_flight >= _UNMEASURED_CALLS and not output_cap:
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
            price = config.prices.get(model)
            reserved_usd = price.worst_case_usd(cell["size_bytes"], output_cap) if price and output_cap else None
            if purse and not purse.spend(reserved_usd, model):
                # Set aside for a moment, or it would keep its turn and hold up the provider's other plans.
                self._quota.short_plans[lane["plan_id"]] = self._now
                self.wait_s = 0
                continue
            pace.book(at, tokens, config.requests_per_minute, token_limit)
            self._rooms[model] -= 1
            self._bytes_left -= cell["size_bytes"]
            self.taken.append(Taken(at, cell, model, gauge.book(at, tokens), tokens, reserved_usd))
        else:
            if self.taken or self.too_large:
                self.wait_s = 0
        self.taken.sort(key=lambda each: each.at)

    def _wake_for(self, at: float) -> None:
        if at > self._until:
            self.wait_s = min(self.wait_s, at - self._now - MIN_LOOKAHEAD_S)
