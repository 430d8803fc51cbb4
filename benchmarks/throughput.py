"""Time Callsheet, lm-deluge and a bare aiohttp client on the same calls to one simulated provider.

Exits 1 if Callsheet is less than twice as fast as lm-deluge at its best, and 2 if a run is not valid.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import machine
from harness import PEER_REQUIREMENTS, Harness, InvalidRun, Timing, peer_python, simulated_provider
from workload import write_plan

TARGET_RATIO = 2
TOOLS = {
    "callsheet": Harness.time_callsheet,
    "lm-deluge": Harness.time_lm_deluge,
    "aiohttp": Harness.time_aiohttp,
}


class Entrant(NamedTuple):
    tool: str
    concurrency: int


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    option = parser.add_argument
    option("--calls", type=positive, default=15_792, help="calls in a run")
    option("--texts", type=positive, default=720, help="distinct texts")
    option("--text-bytes", type=positive, default=16_384, help="size of each text")
    option("--latency-ms", type=float, default=50, help="how long a reply takes")
    option("--concurrency", type=positive, default=512, help="calls in flight")
    option("--peer-concurrency", type=positive, nargs="+", default=[128, 256, 512], help="the best counts")
    option("--runs", type=positive, default=3, help="runs of each tool; the median counts")
    option("--tools", nargs="+", choices=TOOLS, default=list(TOOLS), help="what to time")
    return parser.parse_args()


def measure(options: argparse.Namespace, folder: Path) -> dict[Entrant, list[Timing]]:
    timings: dict[Entrant, list[Timing]] = {
        Entrant(tool, concurrency): []
        for tool in options.tools
        for concurrency in (options.peer_concurrency if tool == "lm-deluge" else [options.concurrency])
    }
    plan, log = folder / "plan.ndjson", folder / "requests.ndjson"
    write_plan(plan, calls=options.calls, texts=options.texts, text_bytes=options.text_bytes)
    machine.allow_open_files(2 * max(entrant.concurrency for entrant in timings) + 256)
    if "lm-deluge" in options.tools:
        peer_python()
    with simulated_provider(options.latency_ms, log) as base_url:
        harness = Harness(plan, base_url, log)
        # The tools take turns, so a busy spell on the machine does not fall on one of them alone.
        for run in range(1, options.runs + 1):
            for (tool, concurrency), runs in timings.items():
                runs.append(TOOLS[tool](harness, concurrency))
                print(f"run {run}: {tool} at {concurrency}: {runs[-1].in_process_s:.2f} s", file=sys.stderr)
    return timings


def medians(runs: list[Timing]) -> Timing:
    return Timing(median(run.in_process_s for run in runs), median(run.whole_process_s for run in runs))


def print_table(timings: dict[Entrant, list[Timing]], calls: int) -> None:
    print("| tool      | in flight | in process, s |      range, s | calls/s | whole process, s |")
    print("|-----------|----------:|--------------:|--------------:|--------:|-----------------:|")
    for (tool, concurrency), runs in timings.items():
        in_process_s, whole_process_s = medians(runs)
        spread = f"{min(runs).in_process_s:.2f}-{max(runs).in_process_s:.2f}"
        print(
            f"| {tool:9} | {concurrency:9} | {in_process_s:13.2f} | {spread:>13} "
            f"| {calls / in_process_s:7,.0f} | {whole_process_s:16.2f} |"
        )


def meets_target(timings: dict[Entrant, list[Timing]]) -> bool:
    ours, peers = (
        [medians(runs) for entrant, runs in timings.items() if entrant.tool == tool]
        for tool in ("callsheet", "lm-deluge")
    )
    ratio = min(peer.in_process_s for peer in peers) / ours[0].in_process_s
    whole_ratio = min(peer.whole_process_s for peer in peers) / ours[0].whole_process_s
    print(
        f"\nCallsheet is {ratio:.2f}x as fast as {PEER_REQUIREMENTS.read_text().split()[0]} at its best "
        f"(target {TARGET_RATIO}x); {whole_ratio:.2f}x by whole process."
    )
    return ratio >= TARGET_RATIO


def main() -> int:
    options = parse_options()
    try:
        if (disk := machine.folder_on_disk()) is None:
            raise InvalidRun("temporary files are held in memory here; set TMPDIR to a folder on a disk")
        with tempfile.TemporaryDirectory(prefix="callsheet-", dir=disk) as folder:
            timings = measure(options, Path(folder))
    except (InvalidRun, ValueError) as problem:
        print(f"Error: {problem}", file=sys.stderr)
        return 2
    print(
        f"\n{options.calls:,} calls over {options.texts:,} texts of {options.text_bytes:,} bytes, "
        f"{options.latency_ms:g} ms replies, median of {options.runs}\n{machine.describe(disk)}\n"
    )
    print_table(timings, options.calls)
    if {"callsheet", "lm-deluge"} <= set(options.tools):
        return 0 if meets_target(timings) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
