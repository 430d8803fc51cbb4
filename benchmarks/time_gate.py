"""Times POST /decisions beside a large plan on the same simulated provider, and exits 1 if a median misses the target.

The time added is that of the whole request less the provider's fixed latency. Each decision is on a new 16 KB patch.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import machine
from processes import InvalidRun, Service, private_database, serving, simulated_provider
from workload import PROVIDER, write_plan

DECISIONS = 40
TARGET_MS = 100
PIPELINE = Path(__file__).resolve().parents[1] / "tests" / "data" / "pipeline-1.json"


class Scene(NamedTuple):
    latency_ms: int
    limits: dict[str, int]
    bulk_calls: int


SCENES = {
    "no other plan": Scene(200, {"concurrency": 64}, 0),
    "a plan at the request limit": Scene(200, {"concurrency": 64, "requests_per_minute": 6000}, 20_000),
    "a plan in every slot": Scene(1000, {"concurrency": 64}, 20_000),
    "a plan at full speed": Scene(50, {"concurrency": 512}, 300_000),
}


@contextmanager
def service(scene: Scene, folder: Path) -> Iterator[Service]:
    with (
        simulated_provider(scene.latency_ms, Path("/dev/null")) as base_url,
        private_database(folder, {"protocol": "openai-chat", "base_url": base_url, **scene.limits}) as environment,
        serving(environment) as client,
    ):
        yield client


def added_ms(client: httpx.Client, scene: Scene, number: int) -> float:
    lines = [f"+value_{number}_{line} = compute({line}, {number})\n" for line in range(110)]
    diff = f"--- a/f.py\n+++ b/f.py\n@@ -1 +1,{len(lines)} @@\n-old\n{''.join(lines)}"
    body = {"issue": "The total is wrong. " * 100, "diff": diff, "context": f"def f{number}(): ...\n" * 600}
    started = time.perf_counter()
    response = client.post("/decisions", json=body)
    elapsed_ms = 1000 * (time.perf_counter() - started)
    if [each["is_new"] for each in response.raise_for_status().json()["attempts"]] != [True, True]:
        raise InvalidRun(f"a decision should make two calls: {response.text}")
    return elapsed_ms - scene.latency_ms


def measure(scene: Scene, folder: Path) -> tuple[list[float], float]:
    """The time that each decision added, and the large plan's calls a second meanwhile."""

    def bulk_accepted() -> int:
        status = client.get("/plans/throughput").json() if scene.bulk_calls else None
        if status and status["state"] != "running":
            raise InvalidRun(f"the large plan is {status['state']}")
        return status["cells"]["accepted"] if status else 0

    with service(scene, folder) as client:
        pipeline = json.loads(PIPELINE.read_text().replace('"provider": "sim"', f'"provider": "{PROVIDER}"'))
        client.post("/pipelines", json=pipeline).raise_for_status()
        added_ms(client, scene, -1)  # the worker has started when this returns
        if scene.bulk_calls:
            write_plan(plan := folder / "plan.ndjson", calls=scene.bulk_calls, texts=720, text_bytes=16_000)
            client.post_plan(plan)
            time.sleep(2)
        dice, timings = random.Random(0), []
        started, before = time.perf_counter(), bulk_accepted()
        for number in range(DECISIONS):
            # Else each decision would find the slots that the one before has just freed.
            time.sleep(dice.uniform(0, scene.latency_ms / 1000))
            timings.append(added_ms(client, scene, number))
        return timings, (bulk_accepted() - before) / (time.perf_counter() - started)


def main(wanted: list[str]) -> int:
    machine.allow_open_files(4096)
    print(f"{machine.describe(machine.folder_on_disk() or Path())}; {DECISIONS} decisions each, target {TARGET_MS} ms")
    missed = 0
    for name, scene in SCENES.items():
        if all(word in name for word in wanted):
            with tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as folder:
                timings, calls_per_s = measure(scene, Path(folder))
            median, slow = statistics.median(timings), statistics.quantiles(timings, n=20)[-1]
            print(f"{name:28} adds {median:4.0f} ms, {slow:4.0f} ms at p95; the plan makes {calls_per_s:,.0f} calls/s")
            missed += median >= TARGET_MS
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
