"""The Batch APIs of OpenAI, Anthropic and Gemini, from the provider's side."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from callsheet.providers.simulator.batches import Batches, Job
from callsheet.providers.simulator.chat import error
from callsheet.providers.simulator.dialect import json_reply
from callsheet.providers.simulator.exchange import Received, Reply

_Handler = Callable[[Batches, Received, str], Reply]
_ROUTES: list[tuple[str, str, re.Pattern[str], _Handler]] = []
_Fields = dict[str, msgspec.Raw]
_GRPC_CODES = {400: 3, 403: 7, 404: 5, 429: 8, 503: 14}


def serve(
    batches: Batches, refusal_of_key: Callable[[str, Received], Reply | None], received: Received
) -> Reply | None:
    path = urlsplit(received.path).path
    # Two vendors share /batches, and differ in the version before it.
    is_gemini = "/v1beta/" in path or any(name.startswith("x-goog-") for name in received.headers)
    for protocol, method, pattern, handler in _ROUTES:
        if method == received.method and is_gemini == (protocol == "gemini") and (found := pattern.search(path)):
            try:
                return refusal_of_key(protocol, received) or handler(batches, received, "".join(found.groups()))
            except KeyError as missing:
                return error(404, f"There is no {missing}.")
            except (ValueError, TypeError, IndexError) as problem:
                return error(400, f"The request could not be read: {problem}")
    return None


def _route(protocol: str, method: str, pattern: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _ROUTES.append((protocol, method, re.compile(pattern.replace("*", "([^/:]+)") + "$"), handler))
        return handler

    return register


def _requests(lines: Iterable[_Fields], key: str, body: str) -> dict[str, bytes]:
    return {msgspec.json.decode(line[key]): bytes(line[body]) for line in lines}


def _lines(content: bytes) -> list[_Fields]:
    return msgspec.json.Decoder(_Fields).decode_lines(content)


def _jsonl(lines: Iterable[object]) -> Reply:
    return Reply(200, msgspec.json.Encoder().encode_lines(lines), {"content-type": "application/jsonl"})


def _body(reply: Reply) -> object:
    return msgspec.Raw(reply.body) if reply.body.startswith(b"{") else {"error": {"message": reply.body.decode()}}


def _query(received: Received) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(received.path).query))


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)


def _page(jobs: list[dict[str, Any]], has_more: bool) -> Reply:
    ends = {"first_id": jobs[0]["id"], "last_id": jobs[-1]["id"]} if jobs else {}
    return json_reply({"object": "list", "data": jobs, "has_more": has_more, **ends})


# Anthropic's come first, as their paths end as OpenAI's do.


def _message_batch(job: Job, received: Received) -> dict[str, Any]:
    counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
    for key in job.requests:
        counts["processing" if job.stage == "running" else _message_result(job, job.results.get(key))["type"]] += 1
    is_over = job.stage != "running"
    return {
        "id": job.id,
        "type": "message_batch",
        "processing_status": "ended" if is_over else "in_progress",
        "request_counts": counts,
        "created_at": _time(job.created_at),
        "expires_at": _time(job.created_at + 86_400),
        "cancel_initiated_at": _time(job.created_at) if job.stage == "cancelled" else None,
        "results_url": f"http://{received.headers['host']}/v1/messages/batches/{job.id}/results" if is_over else None,
    }


def _message_result(job: Job, reply: Reply | None) -> dict[str, Any]:
    if reply is None:
        return {"type": "canceled" if job.stage == "cancelled" else "expired"}
    if reply.status == 200:
        return {"type": "succeeded", "message": _body(reply)}
    return {"type": "errored", "error": _body(reply)}


@_route("anthropic", "POST", "/messages/batches")
def _create_message_batch(batches: Batches, received: Received, _: str) -> Reply:
    lines = msgspec.json.decode(received.body, type=dict[str, list[_Fields]])["requests"]
    requests = _requests(lines, "custom_id", "params")
    if len(requests) < len(lines) or not all(re.fullmatch(r"[\w-]{1,64}", key) for key in requests):
        raise ValueError("each custom_id must be unique, and 1 to 64 letters, digits, '_' or '-'")
    return json_reply(_message_batch(batches.create("anthropic", "", None, requests), received))


@_route("anthropic", "GET", "/messages/batches")
def _list_message_batches(batches: Batches, received: Received, _: str) -> Reply:
    query = _query(received)
    jobs, has_more = batches.page("anthropic", query.get("after_id"), int(query.get("limit", 20)))
    return _page([_message_batch(job, received) for job in jobs], has_more)


@_route("anthropic", "GET", "/messages/batches/*")
def _get_message_batch(batches: Batches, received: Received, name: str) -> Reply:
    return json_reply(_message_batch(batches.poll(name), received))


@_route("anthropic", "POST", "/messages/batches/*/cancel")
def _cancel_message_batch(batches: Batches, received: Received, name: str) -> Reply:
    return json_reply(_message_batch(batches.cancel(name), received))


@_route("anthropic", "GET", "/messages/batches/*/results")
def _message_batch_results(batches: Batches, _: Received, name: str) -> Reply:
    job = batches.jobs[name]
    return _jsonl({"custom_id": key, "result": _message_result(job, reply)} for key, reply in job.results.items())


# OpenAI


def _openai_batch(job: Job) -> dict[str, Any]:
    kinds = {reply is not None and reply.status == 200 for reply in job.results.values()}
    full = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached.", "line": None}
    return {
        "id": job.id,
        "object": "batch",
        "endpoint": "/v1/responses" if job.protocol == "openai-responses" else "/v1/chat/completions",
        "input_file_id": "file",
        "completion_window": "24h",
        "status": "in_progress" if job.stage == "running" else job.stage,
        "created_at": int(job.created_at),
        "metadata": {"callsheet": job.tag} if job.tag else None,
        "output_file_id": f"output-{job.id}" if True in kinds else None,
        "error_file_id": f"errors-{job.id}" if False in kinds else None,
        "errors": {"object": "list", "data": [full]} if job.stage == "failed" else None,
    }


def _openai_line(job: Job, key: str, reply: Reply | None) -> dict[str, Any]:
    response = reply and {"status_code": reply.status, "request_id": f"req_{key}", "body": _body(reply)}
    problem = None if reply else {"code": f"batch_{job.stage}", "message": "This request was not run."}
    return {"id": f"batch_req_{key}", "custom_id": key, "response": response, "error": problem}


@_route("openai-chat", "POST", "/files")
def _upload_file(batches: Batches, received: Received, _: str) -> Reply:
    boundary = b"\r\n--" + received.headers["content-type"].partition("boundary=")[2].encode()
    parts = [part.partition(b"\r\n\r\n") for part in received.body.split(boundary)]
    fields = {name: value for head, _, value in parts for name in re.findall(rb'; name="(\w+)"', head)}
    if fields[b"purpose"] != b"batch":
        raise ValueError("the purpose must be batch")
    described = {
        "object": "file",
        "created_at": 0,
        "filename": "batch.jsonl",
        "purpose": "batch",
        "status": "processed",
    }
    return json_reply({"id": batches.store(fields[b"file"]), "bytes": len(fields[b"file"]), **described})


@_route("openai-chat", "POST", "/batches")
def _create_batch(batches: Batches, received: Received, _: str) -> Reply:
    order = msgspec.json.decode(received.body)
    lines = _lines(batches.files[order["input_file_id"]])
    if any(msgspec.json.decode(line["url"]) != order["endpoint"] for line in lines):
        raise ValueError("each line's url must be the batch's endpoint")
    protocol = "openai-responses" if order["endpoint"] == "/v1/responses" else "openai-chat"
    tag = (order.get("metadata") or {}).get("callsheet")
    return json_reply(_openai_batch(batches.create(protocol, "", tag, _requests(lines, "custom_id", "body"))))


@_route("openai-chat", "GET", "/batches")
def _list_batches(batches: Batches, received: Received, _: str) -> Reply:
    query = _query(received)
    jobs, has_more = batches.page("openai", query.get("after"), int(query.get("limit", 20)))
    return _page([_openai_batch(job) for job in jobs], has_more)


@_route("openai-chat", "GET", "/batches/*")
def _get_batch(batches: Batches, _: Received, name: str) -> Reply:
    return json_reply(_openai_batch(batches.poll(name)))


@_route("openai-chat", "POST", "/batches/*/cancel")
def _cancel_batch(batches: Batches, _: Received, name: str) -> Reply:
    return json_reply(_openai_batch(batches.cancel(name)))


@_route("openai-chat", "GET", "/files/*/content")
def _file_content(batches: Batches, _: Received, name: str) -> Reply:
    kind, _dash, job_id = name.partition("-")
    job = batches.jobs[job_id]
    return _jsonl(
        _openai_line(job, key, reply)
        for key, reply in job.results.items()
        if (reply is not None and reply.status == 200) == (kind == "output")
    )


# Gemini


def _operation(job: Job) -> dict[str, Any]:
    state = "SUCCEEDED" if job.stage == "completed" else job.stage.upper()
    batch = {"displayName": job.tag, "model": f"models/{job.model}", "state": f"BATCH_STATE_{state}"}
    output = {"output": {"responsesFile": f"files/{job.id}"}} if job.stage == "completed" else {}
    metadata = {**batch, **output, "createTime": _time(job.created_at)}
    return {"name": f"batches/{job.id}", "metadata": metadata, "done": job.stage != "running"}


@_route("gemini", "POST", "/upload/[^/]+/files")
def _upload_media(batches: Batches, received: Received, _: str) -> Reply:
    if received.headers["x-goog-upload-command"] == "start":
        url = f"http://{received.headers['host']}{urlsplit(received.path).path}?upload_id=1"
        return json_reply({}, headers={"x-goog-upload-url": url})
    file = {"name": f"files/{batches.store(received.body)}"}
    return json_reply({"file": file}, headers={"x-goog-upload-status": "final"})


@_route("gemini", "POST", "/models/*:batchGenerateContent")
def _create_operation(batches: Batches, received: Received, model: str) -> Reply:
    order = msgspec.json.decode(received.body)["batch"]
    lines = _lines(batches.files[order["inputConfig"]["fileName"].removeprefix("files/")])
    job = batches.create("gemini", model, order.get("displayName"), _requests(lines, "key", "request"))
    if job.stage == "failed":
        del batches.jobs[job.id]
        return json_reply({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Queue is full."}}, 429)
    return json_reply(_operation(job))


@_route("gemini", "GET", "/batches")
def _list_operations(batches: Batches, received: Received, _: str) -> Reply:
    query = _query(received)
    jobs, has_more = batches.page("gemini", query.get("pageToken"), int(query.get("pageSize", 20)))
    more = {"nextPageToken": jobs[-1].id} if has_more else {}
    return json_reply({"operations": [_operation(job) for job in jobs], **more})


@_route("gemini", "GET", "/batches/*")
def _get_operation(batches: Batches, _: Received, name: str) -> Reply:
    return json_reply(_operation(batches.poll(name)))


@_route("gemini", "POST", "/batches/*:cancel")
def _cancel_operation(batches: Batches, _: Received, name: str) -> Reply:
    batches.cancel(name)
    return json_reply({})


@_route("gemini", "GET", "/files/*:download")
def _download_media(batches: Batches, _: Received, name: str) -> Reply:
    return _jsonl(
        {"key": key, "response": _body(reply)}
        if reply.status == 200
        else {"key": key, "error": {"code": _GRPC_CODES.get(reply.status, 13), "message": reply.body.decode()}}
        for key, reply in batches.jobs[name].results.items()
        if reply
    )
