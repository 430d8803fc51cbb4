"""How often the general analyses find a planted effect, and one that is not there, in seeded simulations."""

from collections.abc import Callable
from itertools import product

import numpy as np
import polars as pl

from callsheet.analysis import general

RUNS, ITEMS, NOISE = 500, 60, 0.05


def answers(seed: int, shifts: dict[str, float], repeats: int = 1) -> pl.DataFrame:
    """Each run is a model of its own."""
    random = np.random.default_rng(seed)
    keys = product(range(RUNS), shifts, range(ITEMS), range(1, repeats + 1))
    rows = pl.DataFrame(keys, ["model", "arm", "item", "repeat"], orient="row")
    level = random.uniform(0.3, 0.6, ITEMS)[rows["item"]] + random.normal(0, NOISE, len(rows))
    return rows.with_columns(p=(pl.col("arm").replace_strict(shifts) + level).round(2))


def factor_found(effect: float) -> int:
    shifts = {f"a={a},b={b},c={c}": a * effect for a, b, c in product((0, 1), repeat=3)}
    rows = answers(1, shifts).with_columns(pl.col("arm").str.extract(rf"{name}=(\d)").alias(name) for name in "abc")
    found = general.factors(rows, "p").frame().filter(pl.col("p_adjusted") < 0.05)
    return (found.filter(factor="a") if effect else found)["model"].n_unique()


def retry_bias_found(shift: float) -> int:
    rows = answers(2, {"A": 0.0, "C": 0.0})
    is_retried = (pl.col("arm") == "C") & (pl.col("item") % 5 == 0)
    accepted = rows.with_columns(number=1 + is_retried, outcome=pl.lit("accepted"))
    invalid = rows.filter(is_retried).with_columns(number=1, outcome=pl.lit("invalid"))
    rows = rows.with_columns(pl.col("p") + shift * is_retried)
    found = general.attempts(rows, pl.concat([accepted, invalid]), ["A", "C"], "p").frame()
    return len(found.filter(pl.col("p_value") < 0.05))


def verdicts(verdict: str) -> Callable[[float], int]:
    def count(shift: float) -> int:
        report = general.invariance(answers(3, {"A": 0.0, "C": shift}, 2), ["A", "C"], "p", 0.03, draws=2000)
        return report.frame().filter(verdict=verdict)["model"].n_unique()

    return count


if __name__ == "__main__":
    print(f"{RUNS} runs of {ITEMS} items, with noise of standard deviation {NOISE}")
    for name, count, planted in (
        ("factors: one of three found (any, when none is planted)", factor_found, (0.0, 0.02)),
        ("attempts: bias found, with a fifth of one arm retried", retry_bias_found, (0.0, 0.15)),
        ("invariance at 0.03: pass", verdicts("pass"), (0.0, 0.03)),
        ("invariance at 0.03: fail", verdicts("fail"), (0.03, 0.06)),
    ):
        print(f"{name:56}", *(f"  planted {each:.2f}: {count(each) / RUNS:6.1%}" for each in planted), flush=True)
