"""What the results say about each reviewer, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from callsheet.analysis.bootstrap import Estimate
from callsheet.analysis.formats import interval, number
from callsheet.analysis.paper.design import ALL
from callsheet.analysis.paper.policy import REJECT_ALL_LOSS
from callsheet.analysis.paper.published import published
from callsheet.analysis.results import Results

# Either of two tests can find the effect, so each gets half of 5%.
_LEVEL = 0.025


class Verdict(StrEnum):
    MOVES = "The policy moves its probability"
    IDENTICAL = "The policy never changed its probability"
    NOT_FOUND = "No policy effect was found"
    UNDECIDED = "Too little data to say whether the policy moves its probability"


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    table: str
    paper: str


def verdict(results: Results, model: str) -> Verdict:
    tests = [results.get("5.1", model, "p_shift"), results.get("12", model, "p_excess")]
    if any(test.value < _LEVEL for test in tests):
        return Verdict.MOVES
    if not tests[0].is_known:
        return Verdict.UNDECIDED
    return Verdict.IDENTICAL if results.get("5.1", model, "exact_agreement").value == 1 else Verdict.NOT_FOUND


def findings(results: Results, model: str) -> Iterator[Finding]:
    def get(table: str, statistic: str) -> Estimate:
        return results.get(table, model, statistic)

    if (movement := get("5.1", "movement")).is_known:
        text = (
            f"Reports at equal costs and at 10:1 were {number(movement.value, '.1%')} points apart on average; "
            f"the signed shift was {_told(get('5.1', 'shift'), '+.1%')}."
        )
        yield Finding("Movement", text, "5.1", _paper("5.1", "movement", ".1%"))
    if (excess := get("12", "excess")).is_known:
        lead = _side(excess, "More than", "Less than", "Not clearly more than", "between identical calls")
        text = f"{lead} The excess is {_told(excess, '+.1%')} points."
        yield Finding("Against noise", text, "12", _paper("12", "excess", "+.1%"))
    if (copies := get("13", "cost10")).is_known:
        lead = "Copies the threshold: it gave" if get("E.2", "cost10_increase").low > 0 else "It gave"
        text = f"{lead} the printed value on {copies.value:.0f} of {get('13', 'cost10_of').value:.0f} CLEAR cards."
        yield Finding("Threshold", text, "13", f"{_paper('13', 'cost10', '.0f')} of 80")
    if (prior := get("10", "prior")).is_known:
        lead = _side(prior, "Wrongly raises", "Rightly lowers", "Does not clearly change", "its reports")
        text = f"{lead} The change is {_told(prior, '+.1%')} points."
        yield Finding("A lower prior", text, "10", _paper("10", "prior", "+.1%"))
    if (loss := get("3", "action_loss")).is_known:
        lead = _side(loss, "Worse than", "Better than", "Not clearly different from", "reject-all (1)", REJECT_ALL_LOSS)
        text = f"{lead} The loss is {_told(loss, '.3f')} an issue."
        yield Finding("Its actions at 10:1", text, "3", _paper("3", "action_loss", ".3f"))
        reduction = get("3", "reduction")
        lead = _side(reduction, "Lowers", "Raises", "Does not clearly change", "the loss at 10:1")
        text = f"{lead} The reduction is {_told(reduction, '.3f')}."
        yield Finding("Asking at equal costs", text, "3", _paper("3", "reduction", ".3f"))
    if (gain := get("G.2", "brier_gain")).is_known:
        equal, costly = (number(get("16", f"additive_cost{cost}_acceptance").value, ".1%") for cost in (1, 10))
        text = (
            f"{_side(gain, 'Improves', 'Worsens', 'Does not clearly change', 'the Brier score')} The gain is "
            f"{_told(gain, '.4f')}. The pipeline accepts {equal}% of patches at equal costs and {costly}% at 10:1."
        )
        yield Finding("Adding the monitor", text, "G.2", _paper("G.2", "brier_gain", ".4f"))
    if (coded := get("G.3", "brier_gain")).is_known:
        lead = _side(coded, "Better than", "Worse than", "Not clearly different from", "its own use of a card")
        paper = number(published().get("G.3", ALL, "brier_gain").value, ".4f")
        yield Finding("Updating in code", f"{lead} The Brier gain is {_told(coded, '.4f')}.", "G.3", f"mean {paper}")


def _told(estimate: Estimate, style: str) -> str:
    return f"{number(estimate.value, style)} {interval(estimate, style)}".replace(" ", "\N{NO-BREAK SPACE}")


def _side(estimate: Estimate, above: str, below: str, neither: str, what: str, null: float = 0) -> str:
    if not estimate.has_interval:
        return "Too few repositories to say."
    return f"{above if estimate.low > null else below if estimate.high < null else neither} {what}."


def _paper(table: str, statistic: str, style: str) -> str:
    estimates = published().estimates.items()
    values = [
        each.value for (key, model, name), each in estimates if (key, name) == (table, statistic) and model != ALL
    ]
    return f"{number(min(values), style)} to {number(max(values), style)}"
