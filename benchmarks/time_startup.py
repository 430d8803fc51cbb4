"""Times the shortest commands as whole processes, on a warm database. Exits 1 if one misses its target."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import machine
from processes import CALLSHEET, private_database, run, simulated_provider
from workload import write_plan

RUNS = 7


def main() -> int:
    with (
        tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as folder,
        simulated_provider(0, Path("/dev/null")) as url,
        private_database(Path(folder), {"protocol": "openai-chat", "base_url": url}) as environment,
    ):
        print(f"{machine.describe(Path(folder))}; median of {RUNS}")
        write_plan(plan := Path(folder, "plan.ndjson"), calls=1, texts=1, text_bytes=200)
        first, missed = plan.read_text(), 0
        for arguments, target_s in (["--help"], 0.3), (["run", plan], 1.5), (["check", plan], 1.5), (["status"], 1.5):
            timings = []
            for number in range(RUNS):
                plan.write_text(first.replace('"throughput"', f'"one-{number}"'))
                started = time.perf_counter()
                run([*CALLSHEET, *arguments], environment)
                timings.append(time.perf_counter() - started)
            print(f"callsheet {arguments[0]:7} {median(timings):.2f} s, target {target_s} s")
            missed += median(timings) > target_s
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
