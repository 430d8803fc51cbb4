"""Validates and audits a plan without storing it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing

from pydantic import BaseModel

from callsheet.prompts.expansion import Expansion
from callsheet.prompts.files import PlanSource
from callsheet.prompts.intake import take_in
from callsheet.prompts.rendering import Encoder, input_tokens


class ModelSummary(BaseModel):
    provider: str
    cells: int


class Summary(BaseModel):
    name: str
    planned: int
    items: int
    unused_items: int
    models: dict[str, ModelSummary]
    arms: dict[str, int]
    audited_pairs: dict[str, int]
    estimated_input_tokens: int


def check(source: PlanSource, encoders: Mapping[str, Encoder]) -> Summary:
    with closing(take_in(source, encoders)) as draft:
        expansion = Expansion(draft)
        expansion.check()
    by_model, by_arm = Counter[str](), Counter[str]()
    for (model, arm), cells in draft.cells.items():
        by_model[model] += cells
        by_arm[arm] += cells
    models = draft.design.plan.models
    return Summary(
        name=draft.design.plan.name,
        planned=draft.cells.total(),
        items=draft.spool.count,
        unused_items=draft.unused_items,
        models={name: ModelSummary(provider=model.provider, cells=by_model[name]) for name, model in models.items()},
        arms={name: by_arm[name] for name in draft.design.arms},
        audited_pairs=expansion.pairs,
        estimated_input_tokens=input_tokens(expansion.request_bytes),
    )
