"""Time LiteLLM's Router, in its own environment."""

import asyncio
import time
from collections.abc import Iterator

import uvloop
from litellm import Router
from timing import Job, read_job, report
from workload import MAX_OUTPUT_TOKENS, RESPONSE_FORMAT, Call, messages, read_calls


async def send_each(router: Router, calls: Iterator[Call]) -> int:
    answered = 0
    for model, text in calls:
        reply = await router.acompletion(
            model, messages(text), max_tokens=MAX_OUTPUT_TOKENS, response_format=RESPONSE_FORMAT
        )
        answered += bool(reply.choices[0].message.content)
    return answered


async def main(job: Job) -> None:
    calls = read_calls(job.plan)
    address = {"api_base": job.base_url, "api_key": "none"}
    models = sorted({call.model for call in calls})
    router = Router([{"model_name": each, "litellm_params": {"model": f"openai/{each}", **address}} for each in models])
    queue, started = iter(calls), time.perf_counter()
    answered = await asyncio.gather(*(send_each(router, queue) for _ in range(job.concurrency)))
    report(seconds=time.perf_counter() - started, answered=sum(answered))


if __name__ == "__main__":
    uvloop.run(main(read_job()))
