"""How often a 95% interval holds the truth, over seeded simulations of several designs."""

import numpy as np
import polars as pl
from scipy.special import ndtri

from callsheet.analysis.bootstrap import Bootstrap

SIMULATIONS = 2000
CORRELATION = 0.25
# Patches in each repository.
DESIGNS = {
    "114 repositories, as in the paper's EVAL": [2] * 67 + [4] * 24 + [6] * 11 + [8] * 8 + [10] * 4,
    "40 equal repositories": [4] * 40,
    "12 repositories": [2, 4, 4, 8] * 3,
    "5 repositories, one with 73% of the patches": [206, 38, 28, 10, 2],
}
FALSE_ACCEPT_RATE = 0.05
# A value for each patch, and its true mean.
STATISTICS = {
    "mean shift": (pl.col("x"), 0),
    "loss from rare errors": (10 * (pl.col("x") < ndtri(FALSE_ACCEPT_RATE)), 10 * FALSE_ACCEPT_RATE),
}


def main() -> None:
    for design, sizes in DESIGNS.items():
        random, at = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
        repos = pl.Series("repo", at).cast(pl.String)
        bootstrap, covered = Bootstrap(repos), dict.fromkeys(STATISTICS, 0)
        for _ in range(SIMULATIONS):
            shared, own = random.normal(size=len(sizes))[at], random.normal(size=len(at))
            frame = pl.DataFrame({"repo": repos, "x": CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * own})
            for name, (value, truth) in STATISTICS.items():
                estimate = bootstrap.mean(frame, value).estimate()
                covered[name] += estimate.low <= truth <= estimate.high
        rates = ", ".join(f"{name} {hits / SIMULATIONS:.1%}" for name, hits in covered.items())
        print(f"{design} ({estimate.method}): {rates}")


if __name__ == "__main__":
    main()
