"""Validates and audits a plan without storing it."""

from collections import Counter

from pydantic import BaseModel

from callsheet.prompts.expansion import Expansion
from callsheet.prompts.intake import Draft


class ModelSummary(BaseModel):
    provider: str
    model: str
    cells: int
    input_tokens: int  # estimated
    max_output_tokens: int | None


class Summary(BaseModel):
    name: str
    planned: int
    items: int
    unused_items: int
    models: dict[str, ModelSummary]
    arms: dict[str, int]
    audited_pairs: dict[str, int]


def summarise(draft: Draft) -> Summary:
    expansion = Expansion(draft)
    expansion.check()
    by_model, by_arm = Counter[str](), Counter[str]()
    for (model, arm), cells in draft.cells.items():
        by_model[model] += cells
        by_arm[arm] += cells
    return Summary(
        name=draft.design.plan.name,
        planned=draft.cells.total(),
        items=draft.spool.count,
        unused_items=draft.unused_items,
        models={
            name: ModelSummary(
                provider=model.provider,
                model=model.model,
                cells=by_model[name],
                input_tokens=expansion.input_tokens[name],
                max_output_tokens=None if name in expansion.uncapped else expansion.output_caps[name],
            )
            for name, model in draft.design.plan.models.items()
        },
        arms={name: by_arm[name] for name in draft.design.arms},
        audited_pairs=expansion.pairs,
    )
