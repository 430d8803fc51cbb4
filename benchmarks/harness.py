"""Runs one tool once in a fresh process, and checks its claim against the simulator's log."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workload import PROVIDER, read_calls

HERE = Path(__file__).resolve().parent
CALLSHEET = [str(Path(sys.executable).with_name("callsheet"))]
PEER_REQUIREMENTS = HERE / "peer-requirements.txt"

_STEP_TIMEOUT_S = 1800
_LEDGER_FACTS = """
select current_setting('fsync') as fsync,
       current_setting('synchronous_commit') as synchronous_commit,
       (select count(*) from cells where state = 'accepted') as accepted,
       (select encode(sha256(string_agg(hash, '' order by hash collate "C")::bytea), 'hex')
          from (select request_sha256 as hash from attempts) as sent) as requests
"""


class InvalidRun(Exception):
    """A tool failed, or did not do the work that it was timed for."""


class Timing(NamedTuple):
    in_process_s: float
    whole_process_s: float


class Harness:
    def __init__(self, plan: Path, base_url: str, log: Path) -> None:
        self._plan = plan
        self._base_url = base_url
        self._log = log
        calls = read_calls(plan)
        self._calls = len(calls)
        self._repeats = sorted(Counter(calls).values())
        self._shortest_text = min(len(call.user_message) for call in calls)
        self._hashes_received: list[str] = []

    def time_aiohttp(self, concurrency: int) -> Timing:
        return self._time(sys.executable, "time_aiohttp.py", concurrency, {})

    def time_lm_deluge(self, concurrency: int) -> Timing:
        python = peer_python()
        # With no inherited variables, the peer can find neither a real key nor a proxy.
        return self._time(python, "time_lm_deluge.py", concurrency, {"SIMULATED_KEY": "none"})

    def time_callsheet(self, concurrency: int) -> Timing:
        provider = {"protocol": "openai-chat", "base_url": self._base_url, "concurrency": concurrency}
        with private_database(self._plan.parent, provider) as environment:
            timing = self._time(sys.executable, "time_callsheet.py", concurrency, environment)
            [found] = json.loads(_run([*CALLSHEET, "sql", _LEDGER_FACTS, "--format", "json"], environment))
        expected = {
            "fsync": "on",
            "synchronous_commit": "on",
            "accepted": self._calls,
            "requests": hashlib.sha256("".join(sorted(self._hashes_received)).encode()).hexdigest(),
        }
        if found != expected:
            raise InvalidRun(f"the ledger says {found}, but should say {expected}")
        return timing

    def _time(self, python: str | Path, script: str, concurrency: int, environment: dict[str, str]) -> Timing:
        self._log.write_bytes(b"")  # the simulator appends, so it carries on from the start
        started = time.perf_counter()
        output = _run([python, HERE / script, self._plan, self._base_url, str(concurrency)], environment)
        whole_process_s = time.perf_counter() - started
        claim = json.loads(output.splitlines()[-1])
        if claim["answered"] != self._calls:
            raise InvalidRun(f"{script} got {claim['answered']} answers to {self._calls} calls")
        self._check_log(script)
        return Timing(claim["seconds"], whole_process_s)

    def _check_log(self, script: str) -> None:
        requests = [json.loads(line) for line in self._log.read_text().splitlines()]
        self._hashes_received = [request["sha256"] for request in requests]
        statuses = dict(Counter(request["status"] for request in requests))
        if statuses != {200: self._calls}:
            raise InvalidRun(f"{script} should make {self._calls} calls; by status it made {statuses}")
        # Tools encode the same call differently, so compare how often each body recurs, and the sizes.
        repeats = sorted(Counter(self._hashes_received).values())
        if repeats != self._repeats or min(request["bytes"] for request in requests) < self._shortest_text:
            raise InvalidRun(f"{script} did not send the plan's calls")


@contextmanager
def simulated_provider(latency_ms: float, log: Path) -> Iterator[str]:
    """Yields its base URL."""
    command = [*CALLSHEET, "simulate", "--port", "0", "--latency-ms", str(latency_ms), "--log", str(log)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            announcement = process.stdout.readline() if process.stdout else ""
            if not announcement:
                raise InvalidRun("the simulator did not start")
            yield announcement.split()[-1]
        finally:
            process.terminate()


def peer_python() -> Path:
    """The interpreter of the peer's environment, which is built when it is missing or out of date."""
    venv = HERE / ".peers" / "lm-deluge"
    python, installed = venv / "bin" / "python", venv / "installed.txt"
    if not (python.exists() and installed.exists() and installed.read_text() == PEER_REQUIREMENTS.read_text()):
        print("Installing lm-deluge in its own environment", file=sys.stderr)
        _run([sys.executable, "-m", "venv", "--clear", venv])
        _run([python, "-m", "pip", "install", "--quiet", "--requirement", PEER_REQUIREMENTS])
        installed.write_text(PEER_REQUIREMENTS.read_text())
    return python


@contextmanager
def private_database(parent: Path, provider: dict[str, object]) -> Iterator[dict[str, str]]:
    """Yields the environment of a new, started and migrated ledger, which is stopped and deleted after."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        providers = Path(folder, "providers.yaml")
        providers.write_text(json.dumps({"providers": {PROVIDER: provider}}))
        # Dropping CALLSHEET_DATABASE_URL keeps the benchmark out of the user's own ledger.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
        environment |= {"CALLSHEET_HOME": str(Path(folder, "home")), "CALLSHEET_PROVIDERS": str(providers)}
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1")
        try:
            _run([*CALLSHEET, "sql", "select count(*) from cells"], environment)
            yield environment
        finally:
            _run([*CALLSHEET, "db", "stop"], environment)


def _run(command: Sequence[str | Path], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_STEP_TIMEOUT_S)
    if done.returncode:
        output = (done.stdout + done.stderr)[-4000:]
        raise InvalidRun(f"{' '.join(map(str, command))} exited {done.returncode}:\n{output}")
    return done.stdout
