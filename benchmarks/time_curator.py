"""Time Curator, in its own environment. It takes one model at a time."""

import time
from typing import Literal

from bespokelabs import curator
from pydantic import BaseModel
from timing import Job, read_job, report
from workload import MAX_OUTPUT_TOKENS, messages, read_calls

UNLIMITED = 10**12


class Answer(BaseModel):
    rationale: str
    failure_probability: float
    decision: Literal["accept", "reject"]


class Reviewer(curator.LLM):
    response_format = Answer

    def prompt(self, row: dict[str, str]) -> list[dict[str, str]]:
        return messages(row["text"])

    def parse(self, row: dict[str, str], response: Answer) -> dict[str, object]:
        return response.model_dump()


def main(job: Job) -> None:
    calls, seconds, answered = read_calls(job.plan), 0.0, 0
    settings = {
        "base_url": job.base_url,
        "api_key": "none",
        "max_concurrent_requests": job.concurrency,
        "max_requests_per_minute": UNLIMITED,
        "max_tokens_per_minute": UNLIMITED,
    }
    for model in sorted({call.model for call in calls}):
        params = {"max_tokens": MAX_OUTPUT_TOKENS}
        reviewer = Reviewer(model, backend="openai", backend_params=dict(settings), generation_params=params)
        rows = [{"text": call.user_message} for call in calls if call.model == model]
        started = time.perf_counter()
        answered += len(reviewer(rows).dataset)
        seconds += time.perf_counter() - started
    report(seconds=seconds, answered=answered)


if __name__ == "__main__":
    main(read_job())
