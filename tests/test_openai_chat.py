"""Replies in the Chat Completions protocol, and answers judged against a schema."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.ledger.calls import Ending
from callsheet.ledger.claim import Claimant, claim
from callsheet.ledger.settle import settle
from callsheet.ledger.texts import TextCache
from callsheet.providers.hints import retry_after_s
from callsheet.providers.outcomes import Outcome
from callsheet.providers.reading import Reader
from callsheet.providers.simulator import completion
from support.plans import PROVIDERS, SCHEMA, simple


def read(status, body, headers=None, schema=SCHEMA, key=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    reader = Reader(PROVIDERS["sim"].wire(), key)
    return reader.result(status, headers or {}, body, schema and json.dumps(schema).encode())


def failure(message="m", **fields):
    return {"error": {"message": message, **fields}}


def choice(content, finish_reason="stop", **rest):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **rest}]}


@pytest.mark.parametrize(
    ("status", "body", "headers", "outcome"),
    [
        (400, failure(code="context_length_exceeded"), {}, "rejected"),
        (400, failure(code=400, type="exceed_context_size_error"), {}, "rejected"),
        (422, {"object": "error", "message": {"detail": []}}, {}, "rejected"),
        (429, failure("Request too large for gpt"), {}, "rejected"),
        (500, failure(), {"x-should-retry": "false"}, "rejected"),
        (403, failure("Your input was flagged"), {}, "rejected"),
        (401, failure(), {}, "account_error"),
        (402, failure(), {}, "account_error"),
        (403, {"error": "text"}, {}, "account_error"),
        (404, b"Not found", {}, "account_error"),
        (429, failure(type="insufficient_quota"), {}, "account_error"),
        (429, failure(code="project_spend_limit_exceeded"), {}, "account_error"),
        (429, failure(code="credit_balance_exhausted"), {}, "account_error"),
        (429, failure(code="rate_limit_exceeded"), {}, "throttled"),
        (402, failure(), {"retry-after": "3"}, "throttled"),
        (200, failure(code=429), {}, "throttled"),
        (408, b"", {}, "server_error"),
        (409, b"", {}, "server_error"),
        (503, failure(type="unavailable_error"), {}, "server_error"),
        (400, failure(), {"x-should-retry": "true"}, "server_error"),
        (200, b"\n\n\n", {}, "server_error"),
        (200, {"choices": []}, {}, "server_error"),
        (200, choice('{"p', "error", error={"code": 502}), {}, "server_error"),
        (200, choice("", "insufficient_system_resource"), {}, "server_error"),
        (200, choice('{"p": 1}', "length"), {}, "truncated"),
        (200, {"choices": [{"finish_reason": "content_filter"}]}, {}, "refused"),
        (200, choice(None, "tool_calls"), {}, "invalid"),
        (200, choice(None), {}, "invalid"),
        (200, choice('{"p": 1}', None), {}, "accepted"),
        (200, b"\n\n" + json.dumps(choice('{"p": 1}')).encode(), {}, "accepted"),
        (200, choice([{"type": "thinking", "text": "hm"}, {"type": "text", "text": '{"p": 1}'}]), {}, "accepted"),
    ],
)
def test_each_reply_has_its_outcome(status, body, headers, outcome):
    assert read(status, body, headers).outcome == outcome


@pytest.mark.parametrize(
    "text", ['```json\n{"p": 0.2}\n```', '```{"p": 0.2}```', ' <think>x</think>\n```\n{"p": 0.2}```']
)
def test_one_fence_and_one_think_block_come_off(text):
    assert read(200, choice(text)).answer_json == '{"p": 0.2}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Sure: {"p": 0.2}', "not JSON"),
        ('{"p": 0.2} {"p": 0.9}', "not JSON"),
        ('<think>{"p": 0.9}', "not JSON"),
        ('```{"p": 0.9}``` or ```{"p": 0.2}```', "not JSON"),
        ('{"p": 0.2,}', "not JSON"),
        ('{"p": 0.9, "p": 0.2}', "appears twice"),
        ('{"p": NaN}', "NaN"),
        ('{"p": 1e-999999}', "out of range"),
        pytest.param("[" * 100_000, "nested more than 64", id="deep"),
        ('{"p": "0.2"}', "at /p"),
        ('{"p": 1.00000000000000000001}', "greater than the maximum"),
        ("{}", "required"),
    ],
)
def test_nothing_else_is_repaired(text, cause):
    result = read(200, choice(text))
    assert result.outcome is Outcome.INVALID and cause in result.error


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "Sat, 02 Jan 2027 10:00:30 GMT", "date": "Sat, 02 Jan 2027 10:00:00 GMT"}, 30),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        *(({"retry-after": text}, None) for text in ["soon", "-1", "nan", "inf", ""]),
    ],
)
def test_retry_headers(headers, wait_s):
    assert retry_after_s(headers) == wait_s


def test_a_stand_in_key_does_not_alter_an_answer_but_a_real_one_is_masked():
    assert read(200, choice("I run on ollama"), schema=None, key="ollama").text == "I run on ollama"
    masked = read(200, choice("it is sk-a/b12345678"), schema=None, key="sk-a/b12345678")
    assert (masked.text, masked.is_redacted) == ("it is [redacted]", True)
    assert read(200, b"sk-a\\u002Fb12345678 sk-a\\\\/b12345678", key="sk-a/b12345678").body == b"[redacted] [redacted]"
    assert read(401, b'"sk-a\\/b12345678 sk-a%2Fb12345678"', key="sk-a/b12345678").body == b'"[redacted] [redacted]"'


_KEYS = (
    "choices message content finish_reason refusal error code type text usage prompt_tokens completion_tokens model id"
)
_odd_text = st.text(st.sampled_from('\0\ud83d\ude00"\\u0{}:,1e9 p'), max_size=12)
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _odd_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4),
    max_leaves=8,
)
_replies = st.one_of(
    st.binary(max_size=30),
    _values,
    st.builds(choice, _values, _values),
    st.builds(lambda value, usage: choice(json.dumps(value)) | {"usage": usage, "model": usage}, _values, _values),
)


async def test_any_reply_can_be_read_and_stored(lab):
    results = []

    @given(st.sampled_from([200, 200, 200, 400, 429, 500]), _replies, _odd_text)
    def collect(status, body, header):
        names = ["retry-after", "x-request-id", "x-ratelimit-limit-tokens"]
        results.append(read(status, body, dict.fromkeys(names, header), schema={"title": "anything"}))

    collect()
    results.append(read(200, completion("1e999").body, schema={"title": "anything"}))
    await lab.provider(concurrency=1000)
    await lab.submit(simple(len(results)))
    calls = (await claim(lab.database, Claimant(1, None, TextCache()), 1, 1000, 10**8)).calls
    await settle(lab.database, 1, [Ending(call.attempt, each, 0) for call, each in zip(calls, results, strict=True)])
    assert await lab.column("SELECT response_body FROM attempts ORDER BY attempt_id") == [each.body for each in results]
