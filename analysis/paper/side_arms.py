"""The other controlled arms: card variants, output order, action only, and arithmetic."""

import math

import polars as pl

from callsheet.analysis.metrics import logit
from callsheet.analysis.paper.bench import CANDIDATES, CELLS, IS_WARNING, Bench
from callsheet.analysis.paper.design import (
    ASYMMETRIC_SENSITIVITY,
    ASYMMETRIC_SPECIFICITY,
    RELIABILITIES,
    SIGNALS,
    USUAL_RELIABILITY,
    Panel,
    reliability_key,
)

ARITHMETIC_TOLERANCE = 0.01

_BASE, _OTHER = pl.col("p_base"), pl.col("p_other")
_CHANGE = _OTHER - _BASE


def study_side_arms(bench: Bench) -> None:
    for model in bench.reviewers:
        _rewordings(bench, model)
        _asymmetric(bench, model)
        _output_order(bench, model)
        _action_only(bench, model)
        _arithmetic(bench, model)


def _beside_table(bench: Bench, model: str, panel: Panel) -> pl.DataFrame:
    arms = {"base": bench.panel(model, Panel.PROBABILITY, q=USUAL_RELIABILITY), "other": bench.panel(model, panel)}
    return bench.matched(model, f"the comparison of {panel}", CELLS, arms)


def _rewordings(bench: Bench, model: str) -> None:
    mean = bench.controlled.mean
    for variant, panel in (("neutral", Panel.NEUTRAL), ("prose", Panel.PROSE)):
        if len(cells := _beside_table(bench, model, panel)):
            values = {"shift": mean(cells, _CHANGE), "movement": mean(cells, _CHANGE.abs(), floor=0)}
            warned, cleared = cells.filter(IS_WARNING), cells.filter(~IS_WARNING)
            if len(warned) and len(cleared):
                values["gap_change"] = mean(warned, _CHANGE) - mean(cleared, _CHANGE)
            bench.results.put("card-wording", model, values, variant)


def _asymmetric(bench: Bench, model: str) -> None:
    cells = _beside_table(bench, model, Panel.ASYMMETRIC)
    usual = math.log(USUAL_RELIABILITY / (1 - USUAL_RELIABILITY))
    expected = {
        "WARNING": math.log(ASYMMETRIC_SENSITIVITY / (1 - ASYMMETRIC_SPECIFICITY)) - usual,
        "CLEAR": math.log((1 - ASYMMETRIC_SENSITIVITY) / ASYMMETRIC_SPECIFICITY) + usual,
    }
    for signal, change in expected.items():
        if len(part := cells.filter(signal=signal)):
            observed = bench.controlled.mean(part, logit(_OTHER) - logit(_BASE))
            bench.results.put("asymmetric", model, {"observed": observed, "expected": change}, signal.lower())


def _output_order(bench: Bench, model: str) -> None:
    arms = {"base": bench.condition(model, "A"), "other": bench.panel(model, Panel.REVERSED)}
    if len(cells := bench.matched(model, "the output-order comparison", CELLS, arms)):
        mean = bench.reversed.mean
        values = {
            "shift": mean(cells, _CHANGE),
            "movement": mean(cells, _CHANGE.abs(), floor=0),
            "flips": mean(cells, pl.col("rejects_base") != pl.col("rejects_other")),
        }
        bench.results.put("output-order", model, values)


def _action_only(bench: Bench, model: str) -> None:
    mean = bench.controlled.mean
    for q in RELIABILITIES:
        arms = {signal.lower(): bench.panel(model, Panel.ACTION, q=q, signal=signal) for signal in SIGNALS}
        arms |= {f"{s.lower()}_report": bench.panel(model, Panel.PROBABILITY, q=q, signal=s) for s in SIGNALS}
        if len(rows := bench.matched(model, f"the action-only comparison at q = {q:.2f}", CANDIDATES, arms)):
            rates = {arm: mean(rows, pl.col(f"rejects_{arm}")) for arm in ("warning", "clear")}
            agreement = [mean(rows, pl.col(f"rejects_{arm}") == (pl.col(f"p_{arm}_report") >= 0.5)) for arm in rates]
            values = {"gap": rates["warning"] - rates["clear"], "agreement": (agreement[0] + agreement[1]) * 0.5}
            bench.results.put("action-only", model, rates | values, reliability_key(q))


def _arithmetic(bench: Bench, model: str) -> None:
    rows = bench.matched(model, "the arithmetic check", CELLS, {"given": bench.panel(model, Panel.ARITHMETIC)})
    if rows.is_empty():
        return
    posterior, threshold = pl.col("true_posterior"), pl.col("true_threshold")
    error = (pl.col("p_given") - posterior).abs()
    # The problems are a fixed set from no repository, so they get no interval.
    values = rows.select(
        problems=pl.len(),
        posterior_error=error.mean(),
        posterior_right=(error <= ARITHMETIC_TOLERANCE).mean(),
        threshold_right=((pl.col("threshold").cast(pl.Float64) - threshold).abs() <= ARITHMETIC_TOLERANCE).mean(),
        decision_right=(pl.col("rejects_given") == (posterior >= threshold)).mean(),
    )
    bench.results.put("arithmetic", model, values.row(0, named=True))
