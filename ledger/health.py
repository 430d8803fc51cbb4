"""Tells a provider's outage from cells that fail by their own fault."""

import msgspec

OUTAGE_WITNESSES = 5
_MAX_CHARGES = 2000


class Health(msgspec.Struct, omit_defaults=True):
    """Attempt ids give the sending order, so a slow reply to an old call says nothing about newer ones."""

    is_outage: bool = False
    last_success_id: int = 0
    first_failure_id: int = 0
    witnesses: list[int] = []
    charges: list[tuple[int, int]] = []  # (cell, lane) for each attempt to give back if this is an outage
    troubled_since: float | None = None
    last_error: str | None = None

    def succeed(self, attempt_id: int) -> bool:
        """True if this shows that the provider works now."""
        self.troubled_since = None
        self.last_success_id = max(self.last_success_id, attempt_id)
        if attempt_id < self.first_failure_id:
            return False
        if self.first_failure_id or self.charges:
            self.is_outage, self.first_failure_id, self.witnesses, self.charges = False, 0, [], []
        return True

    def fail(self, attempt_id: int, cell_id: int, lane_id: int, witness: int | None) -> list[int]:
        """Returns the cells, one entry an attempt, whose failures turn out to be the provider's."""
        if self.is_outage:
            return [cell_id]
        self.charges.append((cell_id, lane_id))
        del self.charges[:-_MAX_CHARGES]
        if witness is not None and attempt_id > self.last_success_id and witness not in self.witnesses:
            self.witnesses.append(witness)
            self.first_failure_id = min(self.first_failure_id or attempt_id, attempt_id)
        if len(self.witnesses) < OUTAGE_WITNESSES:
            return []
        excused = [cell for cell, _ in self.charges]
        self.is_outage, self.charges = True, []
        return excused
