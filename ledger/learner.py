"""Finds a provider's pace from its 429s.

Time is cut into rounds. After a round with 429s the rate drops to just under what was admitted; after a clean
one it rises, by a step that doubles. 429s that slowing down does not cure are learned as noise and tolerated.
"""

from math import sqrt

import msgspec

MIN_ROUND_S = 1.0
_ROUND_CALLS = 20
_BACK_OFF = 0.95
_MIN_RATE = 1 / 60
_MAX_NOISE = 0.3


class Learner(msgspec.Struct, omit_defaults=True):
    calls_per_s: float | None = None
    step: float = 0
    noise: float = 0
    cut_at: float = 0
    losses: list[float] = []  # of the rounds in a row that ended in a cut
    history: list[tuple[float, int]] = []  # (start, calls admitted) of the last minute's rounds
    started_at: float = 0
    sent: int = 0
    throttled: int = 0

    def count_sent(self, at: float) -> None:
        if not self.sent:
            self.started_at = at
        self.sent += 1

    def count_throttled(self, sent_at: float) -> None:
        if sent_at >= self.cut_at and self.throttled < self.sent:
            self.throttled += 1

    def start_afresh(self, now: float) -> None:
        """Drops what was counted, and disregards the calls that are already out."""
        self.sent = self.throttled = 0
        self.history = []
        self.cut_at = now

    @property
    def is_swamped(self) -> bool:
        return self.throttled >= 3 and self.throttled > self.sent * _MAX_NOISE

    @property
    def is_throttling_rare(self) -> bool:
        return self.throttled * 10 <= self.sent + (self.history[-1][1] if self.history else 0)

    def review(self, now: float) -> bool:
        """Ends the round if it is due. True if nothing at all was admitted in it."""
        elapsed = now - self.started_at
        is_long = (elapsed >= 5 and self.sent >= _ROUND_CALLS / 2) or (elapsed >= 10 and self.throttled)
        if elapsed < MIN_ROUND_S or not (self.sent >= _ROUND_CALLS or self.is_swamped or is_long):
            return False
        admitted = self.sent - self.throttled
        self.history = [*(entry for entry in self.history if entry[0] >= now - 75), (self.started_at, admitted)]
        expected = self.noise * self.sent
        tolerated = expected + 3 * sqrt(expected) + (self.calls_per_s is None)
        if self.throttled > tolerated:
            self._cut(now)
        else:
            self._raise(now, is_binding=self.sent >= 0.7 * elapsed * (self.calls_per_s or 0))
        self.sent = self.throttled = 0
        return not admitted

    def _cut(self, now: float) -> None:
        self.cut_at = now
        self.step = min(max(0.5 / self.sent, 0.005), 0.05)
        self.losses = [*self.losses[-2:], self.throttled / self.sent]
        if len(self.losses) == 3 and max(self.losses[1:]) < _MAX_NOISE:
            self.noise = sum(self.losses[1:]) / 2
        admitted, since = 0, now
        for start, count in reversed(self.history):
            admitted, since = admitted + count, start
            if admitted >= _ROUND_CALLS / 2:
                break
        if admitted:
            rate = admitted / (now - since)
            self.calls_per_s = max(_BACK_OFF * min(rate, self.calls_per_s or rate), _MIN_RATE)

    def _raise(self, now: float, *, is_binding: bool) -> None:
        self.losses = []
        self.noise += 0.2 * (min(self.throttled / self.sent, self.noise) - self.noise)
        if self.calls_per_s and is_binding:
            # After a spell of nothing but 429s, the minute's mean is a rate known to be safe.
            safe = _BACK_OFF * sum(count for _, count in self.history) / max(now - self.history[0][0], 60)
            self.calls_per_s = max(self.calls_per_s * (1 + self.step), safe)
            self.step = min(2 * self.step, 1)
