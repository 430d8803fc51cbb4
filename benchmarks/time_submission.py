"""Time the submission and audit of plans, by `callsheet run` and by REST, each into a new private ledger. Linux only.

The time runs from the command's start, or the request's, to the receipt. CPU and peak memory are Callsheet's process's.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from processes import CALLSHEET, InvalidRun, private_database, serving, simulated_provider, usage
from workload import WORKLOADS, write_plan

PLANS = WORKLOADS | {"million": (1_000_000, 100_000, 1024)}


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
    with serving(environment, workers=0) as service:
        started, (idle_cpu_s, _) = time.perf_counter(), usage(service.pid)
        service.post_plan(plan)
        cpu_s, peak_mb = usage(service.pid)
        return time.perf_counter() - started, cpu_s - idle_cpu_s, peak_mb


INTERFACES = {"cli": by_command, "rest": by_rest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--by", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    options = parser.parse_args()
    print("plan      by    seconds   CPU s  peak MB")
    with tempfile.TemporaryDirectory() as folder, simulated_provider(50, Path(folder, "log")) as base_url:
        for name in options.plans:
            plan, (calls, texts, text_bytes) = Path(folder, "plan.ndjson"), PLANS[name]
            write_plan(plan, calls=calls, texts=texts, text_bytes=text_bytes, max_models=2 if name == "million" else 4)
            for interface in options.by:
                with private_database(Path(folder), {"protocol": "openai-chat", "base_url": base_url}) as environment:
                    seconds, cpu_s, peak_mb = INTERFACES[interface](plan, environment)
                print(f"{name:9} {interface:4} {seconds:8.2f} {cpu_s:7.2f} {peak_mb:8.0f}", flush=True)


if __name__ == "__main__":
    main()
