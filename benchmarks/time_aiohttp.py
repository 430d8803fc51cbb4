"""Time the ceiling: aiohttp sends bodies encoded beforehand, and neither parses nor keeps the replies."""

import asyncio
import time
from collections.abc import Iterator

import aiohttp
import msgspec
import uvloop
from timing import Job, read_job, report
from workload import MAX_OUTPUT_TOKENS, RESPONSE_FORMAT, Call, messages, read_calls


def encode(call: Call) -> bytes:
    body = {
        "model": call.model,
        "messages": messages(call.user_message),
        "max_completion_tokens": MAX_OUTPUT_TOKENS,
        "response_format": RESPONSE_FORMAT,
    }
    return msgspec.json.encode(body)


async def send_each(session: aiohttp.ClientSession, url: str, bodies: Iterator[bytes]) -> int:
    answered = 0
    for body in bodies:
        async with session.post(url, data=body, headers={"content-type": "application/json"}) as response:
            await response.read()
            answered += response.status == 200
    return answered


async def main(job: Job) -> None:
    url = f"{job.base_url}/chat/completions"
    bodies = iter([encode(call) for call in read_calls(job.plan)])
    started = time.perf_counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        answered = await asyncio.gather(*(send_each(session, url, bodies) for _ in range(job.concurrency)))
    report(seconds=time.perf_counter() - started, answered=sum(answered))


if __name__ == "__main__":
    uvloop.run(main(read_job()))
