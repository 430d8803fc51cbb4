"""Time lm-deluge, in its own environment, with every setting chosen for its speed."""

import time

import aiohttp
import uvloop
from lm_deluge import Conversation, LLMClient  # type: ignore[import-not-found]
from lm_deluge.models import register_model  # type: ignore[import-not-found]
from timing import Job, read_job, report
from workload import MAX_OUTPUT_TOKENS, SCHEMA, SYSTEM, read_calls

UNLIMITED = 10**12


async def main(job: Job) -> None:
    calls = read_calls(job.plan)
    models = sorted({call.model for call in calls})
    for model in models:
        register_model(model, model, job.base_url, api_key_env_var="SIMULATED_KEY", supports_json=True)
    client = LLMClient(
        models,
        max_requests_per_minute=UNLIMITED,
        max_tokens_per_minute=UNLIMITED,
        max_concurrent_requests=job.concurrency,
        max_new_tokens=MAX_OUTPUT_TOKENS,
        request_timeout=120,
    )
    client.open(show_progress=False)
    prompts = [Conversation().system(SYSTEM).user(call.user_message) for call in calls]

    started = time.perf_counter()
    # This is what process_prompts_async does, one shared session included, but that method picks each
    # call's model at random.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        for call, prompt in zip(calls, prompts, strict=True):
            client.start_nowait(prompt, output_schema=SCHEMA, prefer_model=call.model, http_session=session)
        responses = await client.wait_for_all()
    seconds = time.perf_counter() - started

    answered = sum(
        bool(response.completion) and response.model_internal == call.model
        for call, response in zip(calls, responses, strict=True)
    )
    report(seconds=seconds, answered=answered)


if __name__ == "__main__":
    uvloop.run(main(read_job()))
