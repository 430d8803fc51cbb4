"""What a plan would cost, and how long it would take at its providers' limits."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from decimal import Decimal

from callsheet.prompts.check import ModelSummary, Summary, summarise
from callsheet.prompts.files import PlanSource
from callsheet.prompts.intake import Draft, take_in
from callsheet.prompts.problems import quote as quoted
from callsheet.providers.config import Provider, encoders
from callsheet.providers.prices import Price


class Quote(Summary):
    """For one attempt a cell."""

    budget_usd: Decimal | None
    low_cost_usd: Decimal | None  # the estimated input alone; None if a model has no price
    high_cost_usd: Decimal | None  # with every answer at its output cap; None if a model has none
    unpriced_models: list[str]
    time_at_limits_s: float | None
    slowest_provider: str | None


def draft_of(source: PlanSource, providers: Mapping[str, Provider]) -> Draft:
    draft = take_in(source, encoders(providers))
    for name, model in draft.design.plan.models.items() if draft.design.plan.budget_usd is not None else ():
        if model.model not in providers[model.provider].prices:
            cause = f"a budget needs a price: add {quoted(model.model)} to the prices of provider {model.provider!r}"
            draft.problems.add(f"models.{name}", cause)
    return draft


def quote(source: PlanSource, providers: Mapping[str, Provider]) -> Quote:
    """Validates and audits the plan too."""
    with closing(draft_of(source, providers)) as draft:
        summary = summarise(draft)
    used = {name: model for name, model in summary.models.items() if model.cells}
    prices = {name: providers[model.provider].prices.get(model.model) for name, model in used.items()}
    priced = [(used[name], price) for name, price in prices.items() if price]
    is_priced = len(priced) == len(used)
    is_capped = all(model.max_output_tokens is not None for model in used.values())
    times_s = _times_at_limits_s(list(used.values()), providers)
    slowest = max(times_s, key=times_s.__getitem__, default=None)
    return Quote(
        **dict(summary),
        budget_usd=draft.design.plan.budget_usd,
        low_cost_usd=_cost_usd(priced, with_output=False) if is_priced else None,
        high_cost_usd=_cost_usd(priced, with_output=True) if is_priced and is_capped else None,
        unpriced_models=[name for name, price in prices.items() if price is None],
        time_at_limits_s=times_s[slowest] if slowest else None,
        slowest_provider=slowest,
    )


def _cost_usd(priced: list[tuple[ModelSummary, Price]], *, with_output: bool) -> Decimal:
    costs = (price.usd(model.input_tokens, 0, with_output * (model.max_output_tokens or 0)) for model, price in priced)
    return sum(costs, Decimal(0))


def _times_at_limits_s(models: list[ModelSummary], providers: Mapping[str, Provider]) -> dict[str, float]:
    requests, tokens = Counter[str](), Counter[str]()
    for model in models:
        requests[model.provider] += model.cells
        tokens[model.provider] += model.input_tokens + (model.max_output_tokens or 0)
    times_s = {}
    for name in requests:
        limits = (requests, providers[name].requests_per_minute), (tokens, providers[name].tokens_per_minute)
        if minutes := [needed[name] / limit for needed, limit in limits if limit]:
            times_s[name] = 60 * max(minutes)
    return times_s
