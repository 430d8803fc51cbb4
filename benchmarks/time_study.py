"""Times the demo and its analysis in a new ledger, and exits 1 if one misses its target."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import machine

RUNS = 3
ANALYZE = ["analyze", "paper", "demo-study"]
TARGETS_S = {("demo",): 60, (*ANALYZE, "--no-figures"): 5, tuple(ANALYZE): 15}


def callsheet(folder: str, *arguments: str) -> tuple[float, float]:
    """Wall and CPU seconds of the whole process. Postgres's CPU time is not included."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    started, spent = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "callsheet.cli", *arguments]
    subprocess.run(command, cwd=folder, env=own | {"CALLSHEET_HOME": folder}, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - spent


def main() -> int:
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as folder:
            try:
                runs.append([callsheet(folder, *arguments) for arguments in TARGETS_S])
            finally:
                callsheet(folder, "db", "stop")
    print(f"{machine.describe(Path(folder).parent)}; median of {RUNS} runs")
    missed = 0
    for (arguments, target_s), timings in zip(TARGETS_S.items(), zip(*runs, strict=True), strict=True):
        wall_s, cpu_s = map(statistics.median, zip(*timings, strict=True))
        print(f"callsheet {' '.join(arguments):40} {wall_s:5.1f} s ({cpu_s:.1f} s of CPU), target {target_s} s")
        missed += wall_s > target_s
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
