"""What an attempt cost, in exact decimals."""

from decimal import Decimal
from functools import cached_property

from callsheet.prompts.plan import Part, Usd
from callsheet.providers.outcomes import Result

# No tokenizer makes more than a token of a byte, but a provider adds some of its own around the messages.
_ADDED_TOKENS = 256


class Price(Part):
    """USD per million tokens."""

    input: Usd
    cached_input: Usd | None = None
    output: Usd

    @cached_property
    def as_text(self) -> str:
        return "{" + ",".join(f'"{name}":{value:f}' for name, value in self.model_dump(exclude_none=True).items()) + "}"

    def usd(self, fresh_tokens: int, cached_tokens: int, output_tokens: int) -> Decimal:
        cached_price = self.input if self.cached_input is None else self.cached_input
        return (fresh_tokens * self.input + cached_tokens * cached_price + output_tokens * self.output) / 1_000_000

    def worst_case_usd(self, request_bytes: int, output_cap: int) -> Decimal:
        tokens = request_bytes + _ADDED_TOKENS
        is_cache_dearer = (self.cached_input or 0) > self.input
        return self.usd(0, tokens, output_cap) if is_cache_dearer else self.usd(tokens, 0, output_cap)


def cost_usd(result: Result, price: Price | None) -> Decimal | None:
    """None where it is not known."""
    usage = result.usage
    if usage is None or not usage.input_tokens or usage.output_tokens is None:
        return Decimal(0) if result.is_unbilled else None
    cached = min(usage.cached_tokens or 0, usage.input_tokens)
    return price.usd(usage.input_tokens - cached, cached, usage.output_tokens) if price else None
