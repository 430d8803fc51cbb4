"""Which arms and models an item belongs to, and whether it has what they need."""

from collections.abc import Iterator
from typing import Any

from callsheet.prompts.design import Design, ResolvedArm
from callsheet.prompts.problems import not_defined, quote, suggest
from callsheet.prompts.values import as_text

_OWN_PROMPT_FIELDS = ("prompt", "messages", "body")
_MAX_REMEMBERED = 10_000


class Matcher:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._where_fields = list({field: None for arm in design.arms.values() for field in arm.where})
        self._matches: dict[tuple[str | None, ...], tuple[ResolvedArm, ...]] = {}
        self._causes: dict[tuple[Any, ...], list[str]] = {}

    def arms(self, fields: dict[str, Any]) -> tuple[ResolvedArm, ...]:
        texts = tuple(as_text(fields[name]) if name in fields else None for name in self._where_fields)
        if texts not in self._matches:
            if len(self._matches) >= _MAX_REMEMBERED:
                self._matches.clear()
            own = dict(zip(self._where_fields, texts, strict=True))
            self._matches[texts] = tuple(
                arm
                for arm in self._design.arms.values()
                if all(own[name] in wanted for name, wanted in arm.where.items())
            )
        return self._matches[texts]

    def models(self, arm: ResolvedArm, fields: dict[str, Any]) -> tuple[str, ...]:
        if arm.prompt is not None or "body" not in fields:
            return arm.models
        models = self._design.plan.models
        return tuple(name for name in arm.models if models[name].model == fields["body"]["model"])

    def faults(self, arms: tuple[ResolvedArm, ...], fields: dict[str, Any]) -> list[str]:
        """Why the item cannot go into these arms."""
        # Items mostly share their field names, so those are judged once.
        shape = (arms, *((name, value is None) for name, value in fields.items()))
        if shape not in self._causes:
            if len(self._causes) >= _MAX_REMEMBERED:
                self._causes.clear()
            self._causes[shape] = list(dict.fromkeys(cause for arm in arms for cause in _slot_faults(arm, fields)))
        causes = self._causes[shape] + [
            f"the field {quote(name)} clashes with the label of that name in arm {quote(arm.name)}"
            for arm in arms
            for name, label in arm.labels.items()
            if name in fields and as_text(fields[name]) != as_text(label)
        ]
        if arms and arms[0].prompt is None:
            causes += self._own_prompt_faults(fields)
        return causes

    def _own_prompt_faults(self, fields: dict[str, Any]) -> Iterator[str]:
        given = [name for name in _OWN_PROMPT_FIELDS if name in fields]
        if len(given) != 1:
            hint = "" if given else suggest("prompt", fields)
            yield f"the plan has no prompts, so an item needs exactly one of 'prompt', 'messages' and 'body'{hint}"
            return
        value = fields[given[0]]
        if given == ["prompt"] and (not isinstance(value, str | int | float) or value == ""):
            yield "'prompt' must be a text that is not empty"
        if given == ["messages"] and not _is_conversation(value):
            yield "'messages' must be a list of mappings, each with a 'role'"
        if given == ["body"]:
            served = [model.model for model in self._design.plan.models.values()]
            if not isinstance(value, dict) or not isinstance(value.get("model"), str):
                yield "'body' must be a mapping with a 'model'"
            elif value["model"] not in served and self._design.is_whole:
                yield not_defined("the body's model", value["model"], served)


def _is_conversation(messages: object) -> bool:
    if not isinstance(messages, list) or not messages:
        return False
    return all(isinstance(message, dict) and isinstance(message.get("role"), str) for message in messages)


def _slot_faults(arm: ResolvedArm, fields: dict[str, Any]) -> Iterator[str]:
    for name in arm.near_slots:
        if name in fields or name in arm.values:
            yield f"the prompt of arm {quote(arm.name)} has {{{name}}}, which is not filled in; write {{{{{name}}}}}"
    for name in arm.slots:
        slot = "{{" + name + "}}"
        if name in arm.values and name in fields:
            yield f"{slot} is defined by both the item and arm {quote(arm.name)}"
        elif name not in arm.values and name not in fields:
            hint = suggest(name, [*fields, *arm.values]) or f"; the item has {quote(', '.join(fields))}"
            yield f"{slot} is neither a field of the item nor a value of arm {quote(arm.name)}{hint}"
        elif name in fields and fields[name] is None:
            yield f'the field for {slot} is null; write "" for an empty text'
