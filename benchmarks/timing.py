"""What a timed process is told, and how it reports. Standard library only: the peer uses it too."""

import json
import sys
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    plan: Path
    base_url: str
    concurrency: int


def read_job() -> Job:
    plan, base_url, concurrency = sys.argv[1:]
    return Job(Path(plan), base_url, int(concurrency))


def report(*, seconds: float, answered: int) -> None:
    print(json.dumps({"seconds": seconds, "answered": answered}), flush=True)
