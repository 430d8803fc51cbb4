"""Seeded choices that depend on a name alone, so that no outcome and no file order can sway them."""

from hashlib import sha256


def rank(seed: int, purpose: str, name: str) -> bytes:
    return sha256(f"{seed}\n{purpose}\n{name}".encode()).digest()
