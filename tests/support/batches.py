"""Plans and simulated vendors for batch mode."""

from support.plans import simple

VENDORS = {"openai-chat": "openai", "openai-responses": "openai", "anthropic": "anthropic", "gemini": "gemini"}
MODEL = {"provider": "sim", "model": "simulated", "max_output_tokens": 1000, "mode": "batch"}
PRICES = {"simulated": {"input": 0, "output": 20}}  # a line's worst case is one cent


async def vendor(lab, protocol="openai-chat", *, is_held=False, **entry):
    sim = await lab.provider(protocol=protocol, batch_api=VENDORS[protocol], prices=PRICES, **entry)
    if protocol == "gemini":
        lab.configure(base_url=f"{sim.base_url}beta")
    sim.batches.is_held = is_held
    return sim


def batched(count, **overrides):
    return simple(count, **{"models": {"m": MODEL}} | overrides)
