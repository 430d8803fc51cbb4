"""How hard a provider, or one of its models, may be pressed."""

from typing import Annotated

from pydantic import Field

from callsheet.prompts.plan import Count, Part

Rate = Annotated[float, Field(gt=0, le=1e12, allow_inf_nan=False)]


class Limits(Part):
    requests_per_minute: Rate | None = None
    tokens_per_minute: Rate | None = None
    concurrency: Count | None = None

    @property
    def has_rate(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)

    def tighter(self, other: "Limits") -> dict[str, float | None]:
        return {name: tightest(getattr(self, name), getattr(other, name)) for name in Limits.model_fields}


NO_LIMITS = Limits()


def tightest(first: float | None, second: float | None) -> float | None:
    return min(first, second) if first and second else first or second
