"""Lets a few calls through on each turn of the event loop.

A claimed batch that all left in one turn would hold up the next settle, and the process would then sit idle
while Postgres worked.
"""

import asyncio
from collections import deque

CALLS_PER_TURN = 16


class Turnstile:
    def __init__(self) -> None:
        self._gates: deque[asyncio.Event] = deque()
        self._places_left = 0

    def gate(self) -> asyncio.Event:
        """Set when it is the caller's turn."""
        if not self._gates:
            asyncio.get_running_loop().call_soon(self._turn)
        if not self._gates or not self._places_left:
            self._gates.append(asyncio.Event())
            self._places_left = CALLS_PER_TURN
        self._places_left -= 1
        return self._gates[-1]

    def _turn(self) -> None:
        self._gates.popleft().set()
        if self._gates:
            asyncio.get_running_loop().call_soon(self._turn)
