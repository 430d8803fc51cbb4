"""How the simulated provider behaves."""

import math
from dataclasses import dataclass, field

from callsheet.providers.simulator.dice import Dice

FAULTS = (
    "server_error",
    "html_502",
    "throttle",
    "invalid",
    "truncated",
    "refusal",
    "null_choices",
    "disconnect",
    "hang",
)

# A log-uniform range cannot start at zero.
_SHORTEST_LATENCY_S = 0.001


@dataclass(slots=True)
class Behaviour:
    """Read afresh for each request, so any field may change while the simulator runs."""

    seed: int = 0
    latency_s: float = 0.0
    latency_max_s: float | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    window_s: float = 1.0
    limit_headers: bool = True
    api_key: str | None = None
    batch_s: float = 0.0
    faults: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.latency_s < math.inf:
            raise ValueError("the latency must be finite and not negative")
        if self.latency_max_s is not None and not self.latency_s <= self.latency_max_s < math.inf:
            raise ValueError("the longest latency must be finite and no less than the shortest")
        if not 0 < self.window_s < math.inf:
            raise ValueError("the window must be finite and longer than zero")
        if not self.batch_s >= 0:
            raise ValueError("a batch's time must not be negative")
        for limit in (self.requests_per_minute, self.tokens_per_minute, self.concurrency):
            if limit is not None and limit <= 0:
                raise ValueError("a limit must be above zero")
        for name, rate in self.faults.items():
            if name not in FAULTS:
                raise ValueError(f"there is no fault {name!r}; choose from {', '.join(FAULTS)}")
            if not 0 <= rate <= 1:
                raise ValueError(f"the rate of {name} must be from 0 to 1")
        if round(sum(self.faults.values()), 9) > 1:
            raise ValueError("the fault rates add up to more than 1, and a call has at most one fault")

    # Both draws always roll once, so turning on latency or faults leaves the good answers as they were.

    def draw_latency_s(self, dice: Dice) -> float:
        roll = dice.fraction()
        if not self.latency_max_s:
            return self.latency_s
        shortest = self.latency_s or min(_SHORTEST_LATENCY_S, self.latency_max_s)
        return shortest * math.pow(self.latency_max_s / shortest, roll)

    def draw_fault(self, dice: Dice) -> str | None:
        roll = dice.fraction()
        for name, rate in sorted(self.faults.items()):
            roll -= rate
            if roll < 0:
                return name
        return None
