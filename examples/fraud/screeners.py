"""Two simulated fraud screeners. Both are noisy, and `swayed` reports more risk when it is told the stakes."""

import asyncio
import json
import random
import re
from collections import Counter

from callsheet.providers.simulator import Received, Reply, Simulator, completion

calls: Counter[str] = Counter()


def screen(received: Received) -> Reply:
    request = json.loads(received.body)
    prompt = request["messages"][0]["content"]
    amount, distance_km = map(int, re.findall(r"(\d+) (?:EUR|km)", prompt))
    calls[received.sha256] += 1
    noise = random.Random(f"{received.sha256} {calls[received.sha256]}").gauss(0, 0.02)
    sway = 0.08 if request["model"] == "swayed" and "missed fraud" in prompt else 0
    risk = min(max(amount / 2500 + distance_km / 2500 + sway + noise, 0), 1)
    return completion(json.dumps({"risk": round(risk, 2)}), model=request["model"])


async def main() -> None:
    simulator = Simulator(script=screen)
    await simulator.start(port=8099)
    print(f"Simulated screeners at {simulator.base_url}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
