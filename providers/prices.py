"""What an attempt cost, in exact decimals."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from callsheet.prompts.plan import Part
from callsheet.prompts.values import as_text
from callsheet.providers.outcomes import Result

UsdPerMillion = Annotated[Decimal, BeforeValidator(as_text), Field(ge=0, le=1_000_000, decimal_places=12)]


class Price(Part):
    input: UsdPerMillion
    cached_input: UsdPerMillion | None = None
    output: UsdPerMillion


def cost_usd(result: Result, price: Price | None) -> Decimal | None:
    """None where it is not known."""
    usage = result.usage
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return Decimal(0) if result.is_unbilled else None
    if price is None:
        return None
    cached = min(usage.cached_tokens or 0, usage.input_tokens)
    cached_price = price.input if price.cached_input is None else price.cached_input
    fresh = usage.input_tokens - cached
    return (fresh * price.input + cached * cached_price + usage.output_tokens * price.output) / 1_000_000
