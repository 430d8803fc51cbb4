"""Intervals and tests for means of clustered rows. Every statistic of one Bootstrap shares its draws."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Floats = NDArray[np.float64]

DRAWS = 20_000
TAIL = 0.025
FEWEST_CLUSTERS = 4
# With fewer clusters, or a few dominant ones, percentile intervals are too narrow. With more, draws add nothing.
PERCENTILE_CLUSTERS = range(30, 1001)
PERCENTILE_EFFECTIVE_CLUSTERS = 20
# Sums in another order differ by about this much, and that must not decide which side of a null they fall on.
_DECIMALS = 12
_DRAWS_AT_ONCE = 1000


class Method(StrEnum):
    PERCENTILE = "percentile bootstrap"
    JACKKNIFE = "jackknife t"
    BOOTSTRAP_T = "t interval on the bootstrap standard error"
    BINOMIAL = "exact binomial over clusters"
    TOO_FEW = "too few clusters"


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. What is unknown is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    method: Method | None = None
    clusters: int = 0
    rows: int = 0

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.value)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)


class Bootstrap:
    """Resamples the distinct values of `clusters`. Frames given to it have a column of that name."""

    def __init__(
        self, clusters: pl.Series, draws: int = DRAWS, seed: int | Sequence[int] = 0, *, by_jackknife: bool = False
    ) -> None:
        self.by_jackknife = by_jackknife  # for tests far into the tails, where percentiles give too small a p-value
        self._column = clusters.name
        self.clusters = _sortable(clusters).drop_nulls().unique().sort()
        self._codes = None if clusters.dtype.is_integer() else pl.Enum(self.clusters)
        self.draws = draws
        self._seed = seed

    @cached_property
    def counts(self) -> Floats:
        """How often each cluster (a row) is in each draw (a column)."""
        size, random = len(self.clusters), np.random.default_rng(self._seed)
        counts = np.empty((size, self.draws))
        for start in range(0, self.draws, _DRAWS_AT_ONCE):
            draws = min(_DRAWS_AT_ONCE, self.draws - start)
            picks = random.integers(size, size=(draws, size)) * draws + np.arange(draws)[:, None]
            counts[:, start : start + draws] = np.bincount(picks.ravel(), minlength=size * draws).reshape(size, draws)
        return counts

    def positions(self, frame: pl.DataFrame) -> NDArray[np.intp]:
        column = frame[self._column]
        if column.has_nulls():
            raise ValueError(f"some rows have no {self._column!r}")
        if self._codes is not None:
            return column.cast(pl.String).cast(self._codes).to_physical().to_numpy().astype(np.intp)
        known, given = self.clusters.to_numpy(), column.to_numpy()
        at = np.minimum(np.searchsorted(known, given), len(known) - 1)
        if (known[at] != given).any():
            raise ValueError(f"some rows have a {self._column!r} that the bootstrap does not know")
        return np.asarray(at)

    def weights(self, frame: pl.DataFrame) -> Floats:
        """How often each of the frame's rows (a column) is in each draw (a row)."""
        return np.ascontiguousarray(self.counts[self.positions(frame)].T)

    def mean(
        self, frame: pl.DataFrame, value: pl.Expr, *, per: pl.Expr | None = None, floor: float = -math.inf
    ) -> "Statistic":
        """The sum of `value` over the number of rows, or over the sum of `per`. No interval goes below `floor`."""
        chosen = frame.select(value=value) if per is None else frame.with_columns(value=value, per=per)
        values = chosen["value"].cast(pl.Float64).to_numpy()
        if not np.isfinite(values).all():
            raise ValueError("some rows have no finite value; drop and count them first")
        at, size = self.positions(frame), len(self.clusters)
        sizes = np.bincount(at, None if per is None else chosen["per"].cast(pl.Float64).to_numpy(), size)
        is_share = chosen["value"].dtype == pl.Boolean and per is None
        return Statistic(
            self,
            np.ones(1),
            np.bincount(at, values, size).astype(np.float64)[None],
            sizes.astype(np.float64)[None],
            len(frame),
            (0, 1) if is_share else (floor, math.inf),
        )


@dataclass(frozen=True, eq=False)
class Statistic:
    """A weighted sum of ratios of cluster sums. Statistics of one Bootstrap add, subtract and scale."""

    bootstrap: Bootstrap
    weights: Floats
    sums: Floats  # a row for each ratio, a column for each cluster
    sizes: Floats
    rows: int
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def __add__(self, other: "Statistic") -> "Statistic":
        if other.bootstrap is not self.bootstrap:
            raise ValueError("statistics of different bootstraps share no draws")
        return Statistic(
            self.bootstrap,
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.sums, other.sums]),
            np.concatenate([self.sizes, other.sizes]),
            min(self.rows, other.rows),
            (self.bounds[0] + other.bounds[0], self.bounds[1] + other.bounds[1]),
        )

    def __mul__(self, factor: float) -> "Statistic":
        low, high = sorted(bound * factor for bound in self.bounds)
        return Statistic(self.bootstrap, self.weights * factor, self.sums, self.sizes, self.rows, (low, high))

    def __sub__(self, other: "Statistic") -> "Statistic":
        return self + other * -1

    @cached_property
    def value(self) -> float:
        return float(self._combine(self.sums.sum(1, keepdims=True), self.sizes.sum(1, keepdims=True))[0])

    @cached_property
    def clusters(self) -> int:
        """Those with rows in the thinnest ratio."""
        return int(np.count_nonzero(self.sizes, axis=1).min())

    @cached_property
    def method(self) -> Method:
        if self.clusters < FEWEST_CLUSTERS:
            return Method.TOO_FEW
        can_draw = self.clusters in PERCENTILE_CLUSTERS and len(self.bootstrap.clusters) in PERCENTILE_CLUSTERS
        is_even = self._effective_clusters >= PERCENTILE_EFFECTIVE_CLUSTERS
        return Method.PERCENTILE if can_draw and is_even and not self.bootstrap.by_jackknife else Method.JACKKNIFE

    def draws(self) -> Floats:
        return self._draws.copy()

    @cached_property
    def _draws(self) -> Floats:
        return self._draws_from(np.concatenate([self.sums, self.sizes]) @ self.bootstrap.counts)

    def _draws_from(self, totals: Floats) -> Floats:
        return self._combine(totals[: len(self.sums)], totals[len(self.sums) :])

    def estimate(self) -> Estimate:
        low = high = math.nan
        if self.method is Method.PERCENTILE:
            low, high = _percentiles(self.draws())
        elif self.method is Method.JACKKNIFE:
            reach = self._standard_error * float(stdtrit(self._freedom, 1 - TAIL))
            low, high = self.value - reach, self.value + reach
        low, high = np.clip([low, high], *self.bounds).tolist()
        return Estimate(self.value, low, high, self.method, self.clusters, self.rows)

    def p_above(self, null: float = 0) -> float:
        """The one-sided p-value against "at most `null`"."""
        return self._p_beyond(null, 1)

    def p_different(self, null: float = 0) -> float:
        return min(2 * min(self._p_beyond(null, 1), self._p_beyond(null, -1)), 1)

    def _p_beyond(self, null: float, sign: int) -> float:
        if self.method is Method.TOO_FEW:
            return math.nan
        if self.method is Method.PERCENTILE:
            draws = self.draws()
            return (1 + int(np.count_nonzero(sign * draws <= sign * null))) / (1 + len(draws))
        if not self._standard_error:
            # Every cluster agrees, so every draw would too.
            return 1 / (1 + self.bootstrap.draws) if sign * self.value > sign * null else 1
        return float(stdtr(self._freedom, sign * (null - self.value) / self._standard_error))

    def _combine(self, sums: Floats, sizes: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.round(self.weights @ (sums / sizes), _DECIMALS) + 0.0

    @property
    def _effective_clusters(self) -> float:
        """Kish's count: that of equal clusters with the same concentration."""
        return float((self.sizes.sum(1) ** 2 / (self.sizes**2).sum(1)).min())

    @property
    def _freedom(self) -> float:
        return min(self._effective_clusters, self.clusters - 1)

    @cached_property
    def _standard_error(self) -> float:
        sums, sizes = (each.sum(1, keepdims=True) - each for each in (self.sums, self.sizes))
        squares = float(((self._combine(sums, sizes) - self.value) ** 2).sum())
        return math.sqrt(squares * (self.clusters - 1) / self.clusters)


def draw_together(statistics: Iterable[Statistic]) -> None:
    """Makes the draws of one Bootstrap's statistics in one pass over its counts, which is many times quicker."""
    if drawn := [each for each in statistics if each.method is Method.PERCENTILE and "_draws" not in vars(each)]:
        parts = [np.concatenate([each.sums, each.sizes]) for each in drawn]
        totals = np.concatenate(parts) @ drawn[0].bootstrap.counts
        for each, own in zip(drawn, np.split(totals, np.cumsum([len(part) for part in parts])), strict=False):
            vars(each)["_draws"] = each._draws_from(own)


def average(statistics: Sequence[Statistic]) -> Statistic:
    return sum(statistics[1:], statistics[0]) * (1 / len(statistics))


def intersection_union(p_values: Iterable[float]) -> float:
    """The p-value of "every one of these holds". Unknown if any of them is."""
    return float(np.max(list(p_values)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level. Unknown ones stay unknown."""
    given = np.array(p_values, dtype=np.float64)
    order = np.argsort(given)
    given[order] = np.minimum(np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1)), 1)
    return [float(each) for each in given]


def summarise_draws(draws: Floats, clusters: int) -> Estimate:
    """The mean and interval of draws made elsewhere, such as by refitting, from at least that many clusters."""
    mean = float(draws.mean())
    if clusters < FEWEST_CLUSTERS:
        return Estimate(mean, method=Method.TOO_FEW, clusters=clusters)
    if clusters >= PERCENTILE_CLUSTERS.start:
        return Estimate(mean, *_percentiles(draws), Method.PERCENTILE, clusters)
    reach = float(draws.std(ddof=1) * math.sqrt(clusters / (clusters - 1)) * stdtrit(clusters - 1, 1 - TAIL))
    return Estimate(mean, mean - reach, mean + reach, Method.BOOTSTRAP_T, clusters)


def _sortable(clusters: pl.Series) -> pl.Series:
    return clusters if clusters.dtype.is_integer() else clusters.cast(pl.String)


def _percentiles(draws: Floats) -> tuple[float, float]:
    low, high = np.quantile(np.sort(draws), [TAIL, 1 - TAIL])
    return float(low), float(high)
