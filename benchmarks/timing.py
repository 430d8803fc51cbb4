"""What a timed process is told, and how it reports. Standard library only: the peers use it too."""

import json
import socket
import sys
from pathlib import Path
from typing import Any, NamedTuple

_look_up = socket.getaddrinfo


class Job(NamedTuple):
    plan: Path
    base_url: str
    concurrency: int


def _look_up_loopback_only(host: str | bytes, *arguments: Any, **options: Any) -> Any:
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror(f"a benchmark may not reach {host!r}")
    return _look_up(host, *arguments, **options)


socket.getaddrinfo = _look_up_loopback_only


def read_job() -> Job:
    plan, base_url, concurrency = sys.argv[1:]
    return Job(Path(plan), base_url, int(concurrency))


def report(*, seconds: float, answered: int) -> None:
    print(json.dumps({"seconds": seconds, "answered": answered}), flush=True)
