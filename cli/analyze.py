"""`callsheet analyze`: statistics and reports from the ledger's views."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from callsheet.analysis.paper.compute import Analysis

analyze = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Statistics, tables and figures.")

ReportFolder = Annotated[
    Path | None, Option("--out", "-o", metavar="DIR", help="The report's folder.  [default: NAME-report]")
]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, help="Sets every random choice.")]

_MAX_NOTICES_SAID = 8


@analyze.command()
def paper(
    name: Annotated[str, Argument(metavar="NAME", help="The study's name.")],
    out: ReportFolder = None,
    reviewer: Annotated[list[str] | None, Option(help="Report on this reviewer only; repeatable.")] = None,
    draws: Annotated[int, Option(min=1000, max=100_000, help="Bootstrap draws.")] = 20_000,
    seed: Seed = 0,
    figures: Annotated[bool, Option(help="Draw the figures.")] = True,
    boosting: Annotated[bool, Option("--boosting", help="Also try gradient boosting; needs scikit-learn.")] = False,
) -> None:
    """Write the paper's tables, figures and report for a study."""
    from callsheet.analysis.paper import compute
    from callsheet.analysis.paper.data import read_study
    from callsheet.cli.harness import explaining_errors, on_ledger

    data = on_ledger(lambda database: read_study(database, name, reviewer or ()))
    with explaining_errors():
        publish(compute.analyze(data, draws, seed, boosting=boosting), report_folder(name, out), figures=figures)


def report_folder(name: str, out: Path | None) -> Path:
    return out or Path(f"{name}-report")


def publish(analysis: "Analysis", folder: Path, *, figures: bool = True) -> None:
    from callsheet.analysis.formats import MINUS, TOO_FEW, UNKNOWN, interval, number
    from callsheet.analysis.paper.findings import verdict
    from callsheet.analysis.paper.report import write_report
    from callsheet.cli.terminal import say, show, show_table

    page = write_report(analysis, folder, figures=figures)
    results = analysis.results
    for notice in results.notices[:_MAX_NOTICES_SAID]:
        say(f"Note: {notice}")
    if untold := results.notices[_MAX_NOTICES_SAID:]:
        say(f"Note: the report has {len(untold)} more notices.")

    def told(table: str, model: str, statistic: str) -> str:
        estimate = results.get(table, model, statistic)
        text = f"{number(estimate.value, '+.3f')} {interval(estimate, '+.3f')}"
        return text.replace(MINUS, "-").replace(UNKNOWN, "none").replace(TOO_FEW, "[too few repositories]")

    rows = [(m, told("5.1", m, "shift"), told("12", m, "excess"), verdict(results, m)) for m in analysis.reviewers]
    show()
    show_table(["reviewer", "shift at a 10:1 cost", "movement beyond repeats", "verdict"], rows)
    show(f"\nReport{' on simulated data' * analysis.is_simulated}: {page}")
