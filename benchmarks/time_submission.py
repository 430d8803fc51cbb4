"""Time the submission and audit of plans, by `callsheet run` and by REST, each into a new private ledger. Linux only.

The time runs from the command's start, or the request's, to the receipt. CPU and peak memory are Callsheet's process's.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
from harness import CALLSHEET, InvalidRun, _private_database, simulated_provider
from workload import PROVIDER, write_plan


def write_own_prompts(path: Path, *, calls: int, text_bytes: int) -> None:
    """One call for each text, which is the item's own prompt."""
    write_plan(path, calls=2 * calls, texts=calls, text_bytes=text_bytes)
    whole = path.rename(path.with_suffix(".whole"))
    with whole.open() as given, path.open("w") as file:
        next(given)
        print(json.dumps({"name": "own", "models": {"m": {"provider": PROVIDER, "model": "m"}}}), file=file)
        for item in map(json.loads, given):
            print(json.dumps({"id": item["id"], "prompt": item["patch"]}), file=file)
    whole.unlink()


PLANS = {
    "headline": lambda path: write_plan(path, calls=15_792, texts=720, text_bytes=16_384),
    "short": lambda path: write_own_prompts(path, calls=15_792, text_bytes=200),
    "unshared": lambda path: write_own_prompts(path, calls=15_792, text_bytes=16_384),
    "long": lambda path: write_own_prompts(path, calls=2_000, text_bytes=204_800),
    "million": lambda path: write_plan(path, calls=1_000_000, texts=100_000, text_bytes=1024, max_models=2),
}


def usage(pid: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes so far."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak_kb) / 1024


def by_command(plan: Path, environment: dict[str, str]) -> tuple[float, ...]:
    started = time.perf_counter()
    with subprocess.Popen([*CALLSHEET, "run", plan], env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if " created: " in line:
                    return time.perf_counter() - started, *usage(process.pid)
            raise InvalidRun("`callsheet run` gave no receipt")
        finally:
            process.kill()


def by_rest(plan: Path, environment: dict[str, str]) -> tuple[float, ...]:
    command = [*CALLSHEET, "serve", "--port", "0", "--workers", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(process.stdout or iter(())).split()[-1]
            with httpx.Client(base_url=url, timeout=None, trust_env=False) as client, plan.open("rb") as body:
                client.get("/readyz").raise_for_status()
                started, (idle_cpu_s, _) = time.perf_counter(), usage(process.pid)
                client.post("/plans", content=body, headers={"Content-Type": "application/x-ndjson"}).raise_for_status()
                cpu_s, peak_mb = usage(process.pid)
                return time.perf_counter() - started, cpu_s - idle_cpu_s, peak_mb
        finally:
            process.terminate()


INTERFACES = {"cli": by_command, "rest": by_rest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--by", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()
    print("plan      by    seconds   CPU s  peak MB")
    with tempfile.TemporaryDirectory() as folder, simulated_provider(50, Path(folder, "log")) as base_url:
        for name in options.plans:
            PLANS[name](plan := Path(folder, "plan.ndjson"))
            for interface in options.by:
                with _private_database(Path(folder), {"protocol": "openai-chat", "base_url": base_url}) as environment:
                    seconds, cpu_s, peak_mb = INTERFACES[interface](plan, environment)
                print(f"{name:9} {interface:4} {seconds:8.2f} {cpu_s:7.2f} {peak_mb:8.0f}", flush=True)


if __name__ == "__main__":
    main()
