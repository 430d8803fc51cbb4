"""A simulated provider over real HTTP, with seeded answers, latency, limits and faults."""

from callsheet.providers.simulator.behaviour import FAULTS, Behaviour
from callsheet.providers.simulator.chat import completion, error
from callsheet.providers.simulator.exchange import Received, Reply, Script
from callsheet.providers.simulator.server import DIALECTS, Simulator

__all__ = ["DIALECTS", "FAULTS", "Behaviour", "Received", "Reply", "Script", "Simulator", "completion", "error"]
