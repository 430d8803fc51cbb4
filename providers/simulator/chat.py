"""The wire format of OpenAI Chat Completions, from the provider's side."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from callsheet.providers.simulator.answers import UnanswerableSchema, answer_json, free_text
from callsheet.providers.simulator.dice import Dice
from callsheet.providers.simulator.exchange import Received, Reply
from callsheet.providers.simulator.limits import Headroom, Throttle

PATH_SUFFIX = "/chat/completions"
# By this a report knows that its answers are simulated.
COMPLETION_ID = "chatcmpl-simulated"

_BYTES_PER_TOKEN = 4
_ANY_OBJECT = {"properties": {"answer": {"type": "string"}}}
_BAD_GATEWAY = b"<html><head><title>502 Bad Gateway</title></head><body>Simulated fault.</body></html>"


class _JsonSchema(msgspec.Struct):
    schema: msgspec.Raw = msgspec.Raw(b'{"type":"object"}')


class _ResponseFormat(msgspec.Struct):
    type: str = "text"
    json_schema: _JsonSchema | None = None


class _Body(msgspec.Struct):
    """Only what shapes the reply. The messages are checked as JSON but never built."""

    model: str = "simulated"
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    response_format: _ResponseFormat | None = None


_decode_body = msgspec.json.Decoder(_Body).decode


@dataclass(slots=True)
class Request:
    model: str
    input_tokens: int
    output_cap: int
    schema: dict[str, Any] | None


class BadRequest(ValueError):
    pass


def parse(body: bytes) -> Request:
    try:
        fields = _decode_body(body)
        schema = _schema_of(fields.response_format)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise BadRequest(f"The request body could not be read: {problem}") from problem
    output_cap = max(0, fields.max_completion_tokens or fields.max_tokens or 0)
    return Request(fields.model, _tokens(len(body)), output_cap, schema)


def _schema_of(wanted: _ResponseFormat | None) -> dict[str, Any] | None:
    if wanted is None or wanted.type == "text":
        return None
    return _decode_schema(bytes(wanted.json_schema.schema)) if wanted.json_schema else _ANY_OBJECT


@lru_cache(maxsize=64)
def _decode_schema(raw: bytes) -> dict[str, Any]:
    return msgspec.json.decode(raw, type=dict[str, Any])


def _tokens(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)


def presented_key(received: Received) -> str:
    return received.headers.get("authorization", "").removeprefix("Bearer ")


def completion(
    content: str | None,
    *,
    finish_reason: str = "stop",
    refusal: str | None = None,
    model: str = "simulated",
    usage: dict[str, Any] | None = None,
) -> Reply:
    """A 200 with one choice. `usage` is sent as given, in OpenAI's field names."""
    if usage is None:
        usage = _usage(10, content or refusal or "")
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
    return _envelope(model, [choice], usage)


def _envelope(model: str, choices: list[Any] | None, usage: dict[str, Any] | None) -> Reply:
    # The id and time are constant so that a seeded reply is the same byte for byte.
    body = {
        "id": COMPLETION_ID,
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": choices,
        "usage": usage,
    }
    return Reply(body=msgspec.json.encode(body))


def _usage(input_tokens: int, output: str) -> dict[str, Any]:
    output_tokens = _tokens(len(output))
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }


def error(status: int, message: str, *, code: str | None = None, headers: dict[str, str] | None = None) -> Reply:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    if status == 429:
        kind = code or "rate_limit_exceeded"
    body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    return Reply(status, msgspec.json.encode(body), dict(headers or {}))


def wrong_key(key: str) -> Reply:
    return error(401, f"Incorrect API key provided: {key}.", code="invalid_api_key")


def too_large(request: Request, tokens: int, limit: int) -> Reply:
    message = f"Request too large for {request.model} on tokens per min (TPM): "
    return error(429, f"{message}Limit {limit}, Requested {tokens}.", code="rate_limit_exceeded")


def throttled(throttle: Throttle, *, hint: bool) -> Reply:
    wait_ms = math.ceil(throttle.wait_s * 1000)
    headers = {"retry-after": str(math.ceil(throttle.wait_s)), "retry-after-ms": str(wait_ms)}
    message = f"Rate limit reached on {throttle.limit}."
    return error(429, message, code="rate_limit_exceeded", headers=headers if hint else None)


def limit_headers(headrooms: list[Headroom]) -> dict[str, str]:
    headers = {}
    for headroom in headrooms:
        reset_ms = math.ceil(round(headroom.reset_s * 1000, 3))
        reset = f"{reset_ms}ms" if reset_ms < 1000 else f"{reset_ms / 1000:g}s"
        headers[f"x-ratelimit-limit-{headroom.unit}"] = str(headroom.per_minute)
        headers[f"x-ratelimit-remaining-{headroom.unit}"] = str(headroom.remaining)
        headers[f"x-ratelimit-reset-{headroom.unit}"] = reset
    return headers


def answer(request: Request, dice: Dice, fault: str | None, *, hint: bool) -> Reply:
    """A good answer to the request, or the named fault."""
    match fault:
        case None | "invalid" | "truncated":
            return _written_answer(request, dice, fault)
        case "refusal":
            refusal = "Simulated refusal: I cannot help with that."
            usage = _usage(request.input_tokens, refusal)
            return completion(None, refusal=refusal, model=request.model, usage=usage)
        case "null_choices":
            return _envelope(request.model, None, None)
        case "server_error":
            return error(500, "Simulated fault: the server had an error.")
        case "html_502":
            return Reply(502, _BAD_GATEWAY, {"content-type": "text/html"})
        case "throttle":
            return throttled(Throttle("requests", 0.1), hint=hint)
        case "disconnect":
            return Reply(then="disconnect")
        case "hang":
            return Reply(then="hang")
    raise ValueError(f"there is no fault {fault!r}")


def _written_answer(request: Request, dice: Dice, fault: str | None) -> Reply:
    try:
        prose = request.schema is None or fault == "invalid"
        text = free_text(dice) if prose else answer_json(request.schema or {}, dice)
    except UnanswerableSchema as problem:
        return error(400, f"Invalid schema for response_format: {problem}", code="invalid_json_schema")
    finish_reason = "stop"
    if fault == "truncated":
        text, finish_reason = text[: len(text) // 2], "length"
    usage = _usage(request.input_tokens, text[: request.output_cap * _BYTES_PER_TOKEN or None])
    return completion(text, finish_reason=finish_reason, model=request.model, usage=usage)
