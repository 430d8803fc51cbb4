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
from processes import query

RUNS = 3
ANALYZE = ["analyze", "paper", "demo-study"]
TARGETS_S = {("demo",): 60, (*ANALYZE, "--no-figures"): 5, tuple(ANALYZE): 15}
TARGET_BYTES = 3000
BYTES_A_CALL = """
select sum(pg_total_relation_size(oid)) / (select count(*) from cells) as bytes
from pg_class where relnamespace = 'ledger'::regnamespace and relkind = 'r'
"""


def environment(folder: str) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}
    return own | {"CALLSHEET_HOME": folder}


def callsheet(folder: str, *arguments: str) -> tuple[float, float]:
    """Wall and CPU seconds of the whole process. Postgres's CPU time is not included."""
    started, spent = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "callsheet.cli", *arguments]
    subprocess.run(command, cwd=folder, env=environment(folder), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - spent


def main() -> int:
    runs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as folder:
            try:
                runs.append([callsheet(folder, *arguments) for arguments in TARGETS_S])
                [size] = query(BYTES_A_CALL, environment(folder))
            finally:
                callsheet(folder, "db", "stop")
    print(f"{machine.describe(Path(folder).parent)}; median of {RUNS} runs")
    print(f"the ledger takes {size['bytes']:,.0f} bytes a call with its indexes, target {TARGET_BYTES:,}")
    missed = int(size["bytes"] > TARGET_BYTES)
    for (arguments, target_s), timings in zip(TARGETS_S.items(), zip(*runs, strict=True), strict=True):
        wall_s, cpu_s = map(statistics.median, zip(*timings, strict=True))
        print(f"callsheet {' '.join(arguments):40} {wall_s:5.1f} s ({cpu_s:.1f} s of CPU), target {target_s} s")
        missed += wall_s > target_s
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
