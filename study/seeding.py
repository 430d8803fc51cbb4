"""Seeded choices that depend on a name alone, so that no outcome and no file order can sway them."""

from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from typing import Protocol, TypeVar


class _OfRepository(Protocol):
    @property
    def repo(self) -> str: ...


T = TypeVar("T", bound=_OfRepository)


def rank(seed: int, purpose: str, name: str) -> bytes:
    return sha256(f"{seed}\n{purpose}\n{name}".encode()).digest()


def in_turns(issues: Iterable[T], most: int = 0) -> list[T]:
    """Each repository's first issue, then each one's second, up to `most`. A cut keeps the most repositories."""
    taken: Counter[str] = Counter()
    turns = []
    for issue in issues:
        taken[issue.repo] += 1
        if not most or taken[issue.repo] <= most:
            turns.append((taken[issue.repo], issue))
    return [issue for _, issue in sorted(turns, key=lambda turn: turn[0])]
