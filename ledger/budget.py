"""A plan's budget is a hard cap: each call reserves its worst case before it leaves.

What a plan has committed is the known cost of its attempts, plus the reservation of each whose cost is not known.
"""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal

from callsheet.ledger.database import Connection
from callsheet.ledger.sql import statements
from callsheet.prompts.problems import Conflict, Problem

SQL = statements("budget")


@dataclass
class Purse:
    left_usd: Decimal
    is_busy: bool  # calls are out, and may give some of their reservations back
    is_short: bool = False
    unpriced_model: str | None = None

    def spend(self, worst_case_usd: Decimal | None, model: str) -> bool:
        """Once a call does not fit, no later one goes ahead of it."""
        if worst_case_usd is None:
            self.unpriced_model = model
        if worst_case_usd is None or self.is_short or worst_case_usd > self.left_usd:
            self.is_short = True
            return False
        self.left_usd -= worst_case_usd
        self.is_busy = True
        return True


async def lock_purses(connection: Connection, plan_ids: Collection[int]) -> dict[int, Purse]:
    """For plans with a budget. The lock makes the claims of a plan's different providers take turns."""
    if not plan_ids:
        return {}
    await connection.execute(SQL["lock"], plan_ids)
    return {plan_id: Purse(*purse) for plan_id, *purse in await connection.fetch(SQL["read"], plan_ids)}


async def pause_the_spent(connection: Connection, purses: dict[int, Purse]) -> None:
    for plan_id, purse in purses.items():
        if purse.unpriced_model:
            reason = f"the ledger no longer has a price for {purse.unpriced_model!r}; submit it again, then resume it"
        elif purse.is_short and not purse.is_busy:
            left = f"${max(purse.left_usd, Decimal(0)).normalize():f}"
            reason = f"the {left} left of its budget does not cover the next call's worst case; raise budget_usd"
        else:
            continue
        await connection.execute(SQL["pause"], plan_id, reason)


async def set_budget(connection: Connection, plan_id: int, old_usd: Decimal | None, new_usd: Decimal | None) -> None:
    """A change lifts the budget's pause, which the next claim sets again if need be. The lanes must be locked."""
    if old_usd is None and new_usd is not None and (unbounded := await connection.fetchval(SQL["unbounded"], plan_id)):
        cause = f"{unbounded:,} earlier attempts had no price or output cap, so what is left cannot be known"
        raise Conflict([Problem("budget_usd", f"{cause}; give the plan a new name")])
    await connection.execute(SQL["set"], plan_id, new_usd)
