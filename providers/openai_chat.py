"""OpenAI's Chat Completions protocol, as OpenAI and the many compatible servers speak it."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

from callsheet.prompts.layout import SCHEMA, NamedMember
from callsheet.prompts.plan import Model
from callsheet.prompts.rendering import Unsendable
from callsheet.providers import hints
from callsheet.providers.outcomes import MAX_ERROR_CHARACTERS, Outcome, Result, Usage, short_text, storable, token_count

_OUTPUT_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_PRICED_APART = ("web_search_options", "search_parameters", "plugins", "audio", "prediction", "best_of", "models")
_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded|usage_limit_exceeded"
)
_FILTERED = re.compile(r"moderation|flagged|guardrail", re.IGNORECASE)
_FINISHES = {
    "length": Outcome.TRUNCATED,
    "model_length": Outcome.TRUNCATED,
    "content_filter": Outcome.REFUSED,
    "tool_calls": Outcome.INVALID,
    "function_call": Outcome.INVALID,
    "error": Outcome.SERVER_ERROR,
    "abort": Outcome.SERVER_ERROR,
    "insufficient_system_resource": Outcome.SERVER_ERROR,
}
_NOT_IN_STRICT_MODE = frozenset({"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas"})


class OpenAIChat:
    path = "/chat/completions"

    def __init__(self, output_cap_field: str) -> None:
        self._output_cap_field = output_cap_field

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def body(self, model: Model, messages: list[Any], schema: dict[str, Any] | None) -> dict[str, Any]:
        taken = {"model": "the model's own `model`", "messages": "the prompt"}
        if schema is not None:
            taken["response_format"] = "the prompt's `schema`"
        if model.max_output_tokens:
            taken |= dict.fromkeys(_OUTPUT_CAP_FIELDS, "`max_output_tokens`")
        if clashes := [f"params.{key} is already set by {taken[key]}" for key in model.params if key in taken]:
            raise Unsendable("; ".join(clashes))
        body: dict[str, Any] = {"model": model.model, "messages": messages}
        if model.max_output_tokens:
            body[self._output_cap_field] = model.max_output_tokens
        body |= model.params
        body.setdefault("response_format", NamedMember(SCHEMA, _response_format(schema)))
        return body

    def inspect(self, body: dict[str, Any]) -> tuple[object, object]:
        if "messages" not in body:
            raise Unsendable("the body has no `messages`, so it is no chat completion")
        if body.get("stream"):
            raise Unsendable("`stream` is not supported: the ledger stores whole replies")
        if body.get("n") not in (None, 1):
            raise Unsendable("`n` is not supported: a cell has one answer, so use an arm's `repeats`")
        cap = max((body[field] for field in _OUTPUT_CAP_FIELDS if isinstance(body.get(field), int)), default=None)
        return _at(body, "response_format", "json_schema", "schema"), cap

    def hidden_costs(self, body: dict[str, Any]) -> str | None:
        for message in body["messages"] if isinstance(body["messages"], list) else ():
            for part in content if isinstance(content := _at(message, "content"), list) else ():
                if _at(part, "type") != "text":
                    return "images, audio or files"
        if body.get("service_tier") not in (None, "auto", "default", "flex"):
            return "`service_tier`"
        return next((f"`{key}`" for key in _PRICED_APART if body.get(key) is not None), None)

    def read(self, status: int, headers: Mapping[str, str], body: bytes) -> Result:
        """A complete reply comes back as accepted; its text is still to be judged."""
        try:
            reply = json.loads(body.removeprefix(BOM_UTF8).decode(errors="replace"))
        except (ValueError, RecursionError):
            reply = None
        choices = _at(reply, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else None
        error = _at(choice, "error") or _at(reply, "error")
        if not 200 <= status < 300:
            result = _failure(status, error or reply or body[:4000].decode(errors="replace"), headers)
            result.is_unbilled = status < 500 and status != 408
        elif error:
            code = str(_at(error, "code"))
            result = _failure(int(code) if re.fullmatch("[45][0-9]{2}", code) else status, error, headers)
        elif isinstance(_at(choice, "message"), dict) or short_text(_at(choice, "finish_reason")) in _FINISHES:
            result = _completion(choice)
        else:
            result = Result(Outcome.SERVER_ERROR, f"HTTP {status} with no completion in its body")
        result.served_model = short_text(_at(reply, "model"))
        result.request_id = short_text(headers.get("x-request-id") or _at(reply, "id"))
        result.usage = _usage(_at(reply, "usage"))
        result.requests_per_minute = hints.per_minute(
            headers, "x-ratelimit-limit-requests", "x-ratelimit-limit-req-minute"
        )
        result.tokens_per_minute = hints.per_minute(
            headers, "x-ratelimit-limit-tokens", "x-ratelimit-limit-tokens-minute"
        )
        return result


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _response_format(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    if schema is None:
        return None
    # OpenAI refuses `strict` with a schema outside its subset, and takes any schema without it.
    strict = {"strict": True} if schema.get("type") == "object" and _suits_strict_mode(schema) else {}
    return {"type": "json_schema", "json_schema": {"name": "answer", **strict, "schema": schema}}


def _suits_strict_mode(schema: object) -> bool:
    if not isinstance(schema, dict) or _NOT_IN_STRICT_MODE & schema.keys():
        return False
    properties = schema.get("properties", {})
    if "properties" in schema or "object" in str(schema.get("type")):
        is_closed = schema.get("additionalProperties") is False
        if not is_closed or set(schema.get("required", ())) != set(properties):
            return False
    children = [*properties.values(), *schema.get("anyOf", ())]
    children += [*schema.get("$defs", {}).values(), *schema.get("definitions", {}).values()]
    if "array" in str(schema.get("type")):
        children.append(schema.get("items"))
    return all(map(_suits_strict_mode, children))


def _completion(choice: Any) -> Result:
    content = _at(choice, "message", "content")
    if isinstance(content, list):
        texts = (_at(part, "text") for part in content if _at(part, "type") == "text")
        content = "".join(text for text in texts if isinstance(text, str))
    finish = short_text(_at(choice, "finish_reason"))
    if refusal := short_text(_at(choice, "message", "refusal"), MAX_ERROR_CHARACTERS):
        return Result(Outcome.REFUSED, refusal, finish_reason=finish)
    if finish in _FINISHES:
        advice = "; a higher max_output_tokens may help" if finish == "length" else ""
        return Result(_FINISHES[finish], f"the finish reason is '{finish}'{advice}", finish_reason=finish)
    return Result(Outcome.ACCEPTED, text=storable(content) if isinstance(content, str) else "", finish_reason=finish)


def _failure(status: int, error: object, headers: Mapping[str, str]) -> Result:
    message = str(_at(error, "message") or error)
    markers = " ".join(dict.fromkeys(str(marker) for key in ("code", "type") if (marker := _at(error, key))))
    wait_s = hints.retry_after_s(headers)
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    if _NO_MONEY.search(markers):
        outcome = Outcome.ACCOUNT_ERROR
    elif (status == 429 and "Request too large" in message) or (status == 403 and _FILTERED.search(message)):
        outcome = Outcome.REJECTED
    elif status == 429 or (status == 402 and wait_s is not None):
        outcome = Outcome.ACCOUNT_ERROR if should_retry is False else Outcome.THROTTLED
    elif should_retry or status in (408, 409) or not 300 <= status < 500:
        outcome = Outcome.REJECTED if should_retry is False else Outcome.SERVER_ERROR
    elif status < 400:
        outcome, message = (Outcome.ACCOUNT_ERROR, "redirects are not followed; correct the provider's base_url")
    elif status in (401, 402, 403, 404, 405, 407):
        outcome = Outcome.ACCOUNT_ERROR
    else:
        outcome = Outcome.REJECTED
    if status == 404 and "model" not in message.lower():
        message += " (is the provider's base_url right? Most end in /v1)"
    cause = " ".join(f"HTTP {status}{f' ({markers})' if markers else ''}: {message[:4000]}".split())
    return Result(
        outcome,
        short_text(cause.removesuffix(":"), MAX_ERROR_CHARACTERS),
        concerns_one_model=status == 404 or "model_not_found" in markers,
        retry_after_s=wait_s,
    )


def _usage(usage: object) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    cached = _at(usage, "prompt_tokens_details", "cached_tokens") or usage.get("prompt_cache_hit_tokens")
    taken, given, total = (token_count(usage.get(f"{kind}_tokens")) for kind in ("prompt", "completion", "total"))
    if taken is not None and given is not None and total is not None:
        # Some providers count reasoning in the total only.
        given = max(given, total - taken)
    return Usage(
        input_tokens=taken,
        cached_tokens=token_count(cached or 0),
        output_tokens=given,
        reasoning_tokens=token_count(_at(usage, "completion_tokens_details", "reasoning_tokens")),
    )
