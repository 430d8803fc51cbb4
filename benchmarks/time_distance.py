"""Calls a second when the workers are far from the database. A proxy on loopback adds the delay."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import machine
import uvloop
from processes import CALLSHEET, InvalidRun, private_database, query, run, serving, simulated_provider
from workload import write_plan

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from faults.link import Link

# The provider's limits, its latency in ms, and the most calls a second that those allow.
CASES = {
    "512 in flight, 50 ms replies": ({"concurrency": 512}, 50, 10_240),
    "200 in flight, 2 s replies": ({"concurrency": 200}, 2000, 100),
    "6,000 a minute, 2 s replies": ({"requests_per_minute": 6000}, 2000, 100),
}
_WARM_UP_S = 6
_RATE = """
select count(*) / {seconds}::float8 as rate, (select count(*) from cells where state = 'pending') as pending
from attempts, (select min(started_at) + interval '{warm_up} s' as since from attempts) as warm
where started_at >= since and started_at < since + interval '{seconds} s'
"""


async def work(environment: dict[str, str], workers: int, round_trip_ms: float, seconds: float) -> None:
    async with Link(run([*CALLSHEET, "db", "url"], environment).strip(), round_trip_s=round_trip_ms / 1000) as link:
        far = environment | {"CALLSHEET_DATABASE_URL": link.url}
        processes = [await asyncio.create_subprocess_exec(*CALLSHEET, "worker", env=far) for _ in range(workers)]
        try:
            while not await asyncio.to_thread(query, "select 1 from attempts limit 1", environment):
                await asyncio.sleep(0.2)
            await asyncio.sleep(_WARM_UP_S + seconds + 1)
        finally:
            for process in processes:
                process.kill()
                await process.wait()


def measure(folder: Path, case: str, workers: int, round_trip_ms: float, seconds: float) -> float:
    limits, latency_ms, ceiling = CASES[case]
    plan = folder / "plan.ndjson"
    write_plan(plan, calls=int(ceiling * (_WARM_UP_S + seconds + 10)), texts=500, text_bytes=200, max_models=1)
    with (
        simulated_provider(latency_ms, folder / "log") as url,
        private_database(folder, {"protocol": "openai-chat", "base_url": url, **limits}) as environment,
    ):
        with serving(environment, workers=0) as service:
            service.post_plan(plan)
        uvloop.run(work(environment, workers, round_trip_ms, seconds))
        [found] = query(_RATE.format(seconds=seconds, warm_up=_WARM_UP_S), environment)
    if not found["pending"]:
        raise InvalidRun("the plan ran out before the time did")
    return float(found["rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trip-ms", type=float, nargs="+", default=[0, 20])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=machine.folder_on_disk()) as name:
        print(machine.describe(Path(name)))
        for case in CASES:
            for workers in options.workers:
                for ms in options.round_trip_ms:
                    rate = measure(Path(name), case, workers, ms, options.seconds)
                    print(f"{case}; {workers} workers, {ms:g} ms away: {rate:,.0f} calls/s", flush=True)


if __name__ == "__main__":
    main()
