"""How much of a provider's limits four workers use, and whether one worker can keep 5,000 calls in flight.

The figures are read from the simulator's log. Exits 1 if one misses its target.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import machine
from processes import private_database, query, serving, simulated_provider, usage
from workload import MAX_OUTPUT_TOKENS, write_plan

TEXT_BYTES = 2000
WORKERS = 4
MEASURED_S = 60


class Scene(NamedTuple):
    requests_per_minute: int
    tokens_per_minute: int
    is_configured: bool
    has_headers: bool


SCENES = {
    "configured, requests bind": Scene(6000, 12_000_000, True, False),
    "configured, tokens bind": Scene(12_000, 6_000_000, True, False),
    "not configured, with headers": Scene(6000, 12_000_000, False, True),
    "not configured, no headers": Scene(6000, 12_000_000, False, False),
}


def use_of_limits(scene: Scene, folder: Path) -> bool:
    limits = {"requests_per_minute": scene.requests_per_minute, "tokens_per_minute": scene.tokens_per_minute}
    options = [each for name, limit in limits.items() for each in (f"--{name.replace('_', '-')}", limit)]
    options += ["--latency-max-ms", 20_000, "--limit-headers" if scene.has_headers else "--no-limit-headers"]
    since_s, least_used, most_throttled = (0, 0.97, 0.005) if scene.is_configured else (60, 0.9, 0.03)
    write_plan(plan := folder / "plan.ndjson", calls=30_000, texts=3000, text_bytes=TEXT_BYTES, max_models=1)
    with simulated_provider(200, log := folder / "log", *options) as url:
        provider = {"protocol": "openai-chat", "base_url": url} | (limits if scene.is_configured else {})
        with private_database(folder, provider) as environment, serving(environment, WORKERS) as service:
            service.post_plan(plan)
            time.sleep(since_s + MEASURED_S + 5)
            requests = [json.loads(line) for line in log.read_text().splitlines()]
    start = min(request["at"] for request in requests) + since_s
    requests = [request for request in requests if start <= request["at"] < start + MEASURED_S]
    admitted = [request for request in requests if request["status"] == 200]
    tokens = sum(-(-request["bytes"] // 4) + MAX_OUTPUT_TOKENS for request in admitted)
    used = max(len(admitted) / scene.requests_per_minute, tokens / scene.tokens_per_minute) * 60 / MEASURED_S
    throttled = 1 - len(admitted) / len(requests)
    print(f"{used:.1%} used (target {least_used:.0%}), {throttled:.2%} throttled (target {most_throttled:.1%})")
    return used >= least_used and throttled < most_throttled


def many_in_flight(folder: Path, in_flight: int = 5000, latency_s: int = 10, calls: int = 30_000) -> bool:
    write_plan(plan := folder / "plan.ndjson", calls=calls, texts=720, text_bytes=16_384)
    with simulated_provider(1000 * latency_s, folder / "log") as url:
        provider = {"protocol": "openai-chat", "base_url": url, "concurrency": in_flight}
        with private_database(folder, provider) as environment, serving(environment) as service:
            service.post_plan(plan)
            while (status := service.get("/plans/throughput").json())["state"] == "running":
                time.sleep(1)
            peak_mb = max(usage(pid)[1] for pid in machine.children(service.pid))
            [span] = query("select date_part('epoch', max(finished_at) - min(started_at)) s from attempts", environment)
    rate, ideal = status["cells"]["accepted"] / span["s"], in_flight / latency_s
    print(f"{rate:.0f} calls/s, {rate / ideal:.1%} of {ideal:.0f} (target 95%); the worker peaks at {peak_mb:.0f} MB")
    return rate >= 0.95 * ideal


def main(wanted: list[str]) -> int:
    machine.allow_open_files(16_384)
    print(machine.describe(machine.folder_on_disk() or Path()))
    met = []
    for name in [*SCENES, "5,000 in flight"]:
        if all(word in name for word in wanted):
            print(f"{name:30}", end="", flush=True)
            with tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as folder:
                met.append(
                    use_of_limits(SCENES[name], Path(folder)) if name in SCENES else many_in_flight(Path(folder))
                )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
