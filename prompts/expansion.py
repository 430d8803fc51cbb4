"""The second pass over a plan: its cells in sending order, each contrast audited on the way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from callsheet.prompts.audit import Side, context, first_difference
from callsheet.prompts.design import ResolvedArm
from callsheet.prompts.intake import Draft
from callsheet.prompts.layout import Span
from callsheet.prompts.plan import Contrast
from callsheet.prompts.problems import quote
from callsheet.prompts.rendering import ItemTexts, Oversized, Request, Unsendable, input_tokens
from callsheet.prompts.spool import Item

T = TypeVar("T")
CellKey = tuple[str, str]  # model, arm


class Pair(NamedTuple):
    contrast: str
    first: CellKey
    second: CellKey
    first_spans: Sequence[Span]
    second_spans: Sequence[Span]


@dataclass(slots=True)
class Round:
    """The cells of one item and one repeat, in sending order."""

    item: Item
    repeat: int
    cells: dict[CellKey, Request]
    pairs: list[Pair]


class Expansion:
    """Iterating raises BadInput at the end if the plan has any problem, and yields nothing after the first."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._arms = draft.design.arms
        self._problems = draft.problems
        self._turns: Counter[tuple[str, ...]] = Counter()
        self._differing: set[str] = set()
        self.pairs: Counter[str] = Counter()
        # These three are by model.
        self.input_tokens: Counter[str] = Counter()
        self.output_caps: Counter[str] = Counter()
        self.uncapped: set[str] = set()

    def __iter__(self) -> Iterator[Round]:
        for audited in self._audited_items():
            yield from self._rounds(*audited)

    def check(self) -> None:
        for _ in self._audited_items():
            pass

    def _audited_items(self) -> Iterator[tuple[Item, Sequence[ResolvedArm], dict[CellKey, Request], list[Pair]]]:
        previous = None
        for item in self._draft.spool:
            if previous and previous.key == item.key:
                cause = f"the id {quote(item.key)} is already that of {previous.place}"
                self._problems.add(item.place, cause, kind="same id")
            previous = item
            arms = self._draft.matcher.arms(item.fields)
            requests = self._render(item, arms)
            pairs = self._audit(item, requests)
            if not self._problems:
                yield item, arms, requests, pairs
        self._check_contrasts()
        self._problems.raise_if_any()

    def _render(self, item: Item, arms: Sequence[ResolvedArm]) -> dict[CellKey, Request]:
        texts = ItemTexts(item.fields)
        requests = {}
        for arm in arms:
            for model in self._draft.matcher.models(arm, item.fields):
                try:
                    if request := self._draft.renderer.render(model, arm, texts):
                        requests[model, arm.name] = request
                        self.input_tokens[model] += input_tokens(request.size_bytes) * arm.repeats
                        self.output_caps[model] += request.output_cap * arm.repeats
                        if not request.output_cap:
                            self.uncapped.add(model)
                except Oversized as error:
                    self._problems.add_too_large(item.place, f"in arm {quote(arm.name)}, {error}", kind="oversized")
                except Unsendable as error:
                    self._problems.add(item.place, str(error), kind=str(error))
        return requests

    def _audit(self, item: Item, requests: dict[CellKey, Request]) -> list[Pair]:
        pairs = []
        for model in self._draft.design.plan.models:
            # Contrasts often share their first arm.
            first_side, first_of = None, None
            for name, contrast in self._draft.design.contrasts.items():
                first_arm, second_arm = contrast.arms
                keys = (model, first_arm), (model, second_arm)
                if not (first := requests.get(keys[0])) or not (second := requests.get(keys[1])):
                    continue
                if first_side is None or first_of != (first_arm, contrast.may_differ):
                    first_side, first_of = _side(first, contrast), (first_arm, contrast.may_differ)
                second_side = _side(second, contrast)
                if offsets := first_difference(first_side, second_side):
                    cause = (
                        f"for item {quote(item.key)} and model {quote(model)}, the requests differ at byte "
                        f"{offsets[0]}, which may_differ does not cover\n"
                        f"    {first_arm}: {context(first_side.request, offsets[0])}\n"
                        f"    {second_arm}: {context(second_side.request, offsets[1])}"
                    )
                    self._problems.add(f"contrasts.{name}", cause, kind=("differs", name))
                if first.sha256 != second.sha256:
                    self._differing.add(name)
                self.pairs[name] += min(self._arms[first_arm].repeats, self._arms[second_arm].repeats)
                pairs.append(Pair(name, *keys, first_side.spans, second_side.spans))
        return pairs

    def _rounds(
        self, item: Item, arms: Sequence[ResolvedArm], requests: dict[CellKey, Request], pairs: list[Pair]
    ) -> Iterator[Round]:
        if not requests:
            yield Round(item, 1, {}, [])
            return
        for repeat in range(1, max(arm.repeats for arm in arms) + 1):
            due = {arm.name: arm for arm in arms if arm.repeats >= repeat}
            # Turns count among items with the same arms, as `where` would otherwise unbalance them.
            turn = self._turns[tuple(due)]
            self._turns[tuple(due)] += 1
            order = counterbalanced(list(due), turn)
            by_model = [
                [(model, arm) for arm in order if (model, arm) in requests] for model in self._draft.design.plan.models
            ]
            cells = {key: requests[key] for keys in zip_longest(*by_model) for key in keys if key}
            yield Round(item, repeat, cells, [pair for pair in pairs if pair.first in cells and pair.second in cells])

    def _check_contrasts(self) -> None:
        can_lack_pairs = bool(self._problems)
        for name, contrast in self._draft.design.contrasts.items():
            place = f"contrasts.{name}"
            if not self.pairs[name] and not can_lack_pairs:
                self._problems.add(place, "matches no pair: its arms share no model and item")
            elif self.pairs[name] and contrast.may_differ and name not in self._differing:
                names = ", ".join(map(quote, contrast.may_differ))
                self._problems.add(place, f"{names} never differs, so both arms would send the same requests")


def _side(request: Request, contrast: Contrast) -> Side:
    return Side(b"".join(request.pieces), request.layout.spans(contrast.may_differ, request.texts))


def counterbalanced(arms: list[T], turn: int) -> list[T]:
    """Over two turns each arm precedes each other once; over 2n turns each holds each position twice."""
    shift = turn // 2 % len(arms)
    rotated = arms[shift:] + arms[:shift]
    return rotated[::-1] if turn % 2 else rotated
