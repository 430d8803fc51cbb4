"""Puts the answers of several arms side by side, and counts what is incomplete."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Matched:
    rows: pl.DataFrame
    planned: int
    dropped: int


def match(
    arms: Mapping[str, pl.DataFrame], on: Sequence[str], values: Sequence[str], whole: str | None = None
) -> Matched:
    """Joins planned cells, which have a `state`. Each of `values` gets its arm's name as a suffix.

    A row needs every arm's answer. With `whole`, rows that share that column stay or go together, and count as one.
    """
    joined = None
    for name, cells in arms.items():
        own = [pl.col(column).alias(f"{column}_{name}") for column in (*values, "state")]
        if joined is None:
            joined = cells.with_columns(own).drop(*values, "state")
        else:
            joined = joined.join(cells.select(*on, *own), on=list(on), validate="1:1")
    if joined is None:
        raise ValueError("there is no arm to match")
    is_complete = pl.all_horizontal(pl.col(f"state_{name}") == "accepted" for name in arms)
    rows = joined.filter(is_complete.all().over(whole) if whole else is_complete).sort(on)
    planned, kept = (frame[whole].n_unique() if whole else len(frame) for frame in (joined, rows))
    return Matched(rows, planned, planned - kept)
