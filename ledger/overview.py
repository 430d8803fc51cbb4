"""The whole fleet at one moment, for metrics."""

from dataclasses import dataclass

import asyncpg

from callsheet.ledger.database import Database
from callsheet.ledger.fleet import SILENT_AFTER_S
from callsheet.ledger.quota import Quota, decode_config, decode_quota
from callsheet.ledger.status import SQL, CellCounts, PlanStatus, statuses
from callsheet.providers.config import Provider

MAX_WATCHED_PLANS = 50


@dataclass(frozen=True)
class ProviderState:
    name: str
    config: Provider
    quota: Quota
    is_paused: bool


@dataclass(frozen=True)
class Overview:
    cells: CellCounts
    plans: list[PlanStatus]
    totals: list[asyncpg.Record]  # by provider and outcome
    providers: list[ProviderState]  # one for each address that a name has had, oldest first
    workers: int


async def overview(database: Database) -> Overview:
    async with database.snapshot() as connection:
        watched = [row["id"] for row in await connection.fetch(SQL["watched_ids"], MAX_WATCHED_PLANS)]
        return Overview(
            cells=CellCounts.of(await connection.fetch(SQL["fleet_tallies"])),
            plans=await statuses(connection, watched),
            totals=await connection.fetch(SQL["fleet_totals"]),
            providers=[
                ProviderState(name, decode_config(config), decode_quota(quota), is_paused)
                for name, config, quota, is_paused in await connection.fetch(SQL["fleet_providers"])
            ],
            workers=await connection.fetchval(SQL["live_workers"], SILENT_AFTER_S),
        )
