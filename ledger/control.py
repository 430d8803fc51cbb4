"""Pause, resume, cancel and retry."""

from typing import Literal

import asyncpg

from callsheet.ledger.database import Connection, Database, NotFound
from callsheet.ledger.quota import lock_quota
from callsheet.ledger.rejections import renew_patience
from callsheet.ledger.setbacks import renew_failed
from callsheet.ledger.sql import statements
from callsheet.ledger.tallies import Tallies, lock_plan_lanes
from callsheet.prompts.plan import PLAN_NAME
from callsheet.prompts.problems import Conflict, Problem, quote, suggest

SQL = statements("control")

Origin = Literal["submitted", "imported", "decision"]


async def find_plan(connection: Connection, name: str) -> asyncpg.Record:
    plan = await connection.fetchrow(SQL["find_plan"], name) if PLAN_NAME.fullmatch(name) else None
    if plan is None:
        names = [row["name"] for row in await connection.fetch(SQL["recent_names"])]
        raise NotFound(f"there is no plan {quote(name)}{suggest(name, names)}")
    return plan


async def pause(database: Database, name: str) -> None:
    await _hold(database, name, "paused")


async def cancel(database: Database, name: str) -> None:
    """Calls in flight still end and are recorded."""
    await _hold(database, name, "cancelled")


async def resume(database: Database, name: str) -> None:
    await _hold(database, name, None)
    await lift_provider_pauses(database, name)


async def lift_provider_pauses(database: Database, name: str) -> None:
    """Gives the plan's providers a new chance. One that is still in trouble pauses again."""
    async with database.transaction() as connection:
        plan_id = (await find_plan(connection, name))["id"]
        routes = await connection.fetch(SQL["routes"], plan_id)
        await renew_patience(connection, await lock_plan_lanes(connection, plan_id))
    for provider_id, models in routes:
        async with database.transaction() as connection:
            locked = await lock_quota(connection, provider_id)
            if await connection.fetch(SQL["lift_pauses"], provider_id, models):
                for model in models:
                    locked.quota.forget_findings(model)
                await locked.save(connection)


async def retry(database: Database, name: str, *, cancelled: bool = False) -> int:
    """Gives failed cells a new allowance and returns their number. `cancelled` also reopens a cancelled plan."""
    async with database.transaction() as connection:
        plan = await find_plan(connection, name)
        if plan["origin"] == "imported":
            raise Conflict([Problem(f"plan {quote(name)}", "was imported, so it has no requests to send again")])
        lane_ids = await lock_plan_lanes(connection, plan["id"])
        if plan["hold"] == "cancelled":
            if not cancelled:
                raise _is_cancelled(name)
            await connection.execute(SQL["reopen"], plan["id"])
        tallies = Tallies()
        renewed = await renew_failed(connection, lane_ids, tallies)
        await tallies.write(connection)
    return renewed


async def _hold(database: Database, name: str, hold: str | None) -> None:
    async with database.transaction() as connection:
        plan = await find_plan(connection, name)
        # Waits for claims under way, so that none is still to come when this returns.
        await lock_plan_lanes(connection, plan["id"])
        if await connection.fetchval(SQL["hold"], plan["id"], hold) == "cancelled" != hold:
            raise _is_cancelled(name)


def _is_cancelled(name: str) -> Conflict:
    cause = f"is cancelled; `callsheet retry {name} --cancelled` (in REST, retry?cancelled=true) reopens it"
    return Conflict([Problem(f"plan {quote(name)}", cause)])
