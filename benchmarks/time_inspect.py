"""Time Inspect, in its own environment: a task for each model, all at once, with no scorer and no display."""

import time

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, ResponseSchema, get_model
from timing import Job, read_job, report
from workload import MAX_OUTPUT_TOKENS, SCHEMA, SYSTEM, read_calls


def main(job: Job) -> None:
    calls = read_calls(job.plan)
    models = sorted({call.model for call in calls})
    config = GenerateConfig(
        max_tokens=MAX_OUTPUT_TOKENS,
        max_connections=job.concurrency // len(models),
        response_schema=ResponseSchema(name="answer", json_schema=SCHEMA, strict=True),
    )
    tasks = [
        inspect_ai.Task(
            [
                Sample([ChatMessageSystem(content=SYSTEM), ChatMessageUser(content=call.user_message)])
                for call in calls
                if call.model == model
            ],
            model=get_model(f"openai-api/simulated/{model}", base_url=job.base_url, api_key="none", config=config),
            name=model,
        )
        for model in models
    ]
    started = time.perf_counter()
    logs = inspect_ai.eval(tasks, display="none", log_realtime=False, max_tasks=len(tasks), score=False)
    seconds = time.perf_counter() - started
    report(seconds=seconds, answered=sum(bool(each.output.completion) for log in logs for each in log.samples))


if __name__ == "__main__":
    main(read_job())
