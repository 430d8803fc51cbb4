"""`callsheet analyze`: statistics and reports from the ledger's views."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

analyze = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Statistics, tables and figures.")

ReportFolder = Annotated[
    Path | None, Option("--out", "-o", metavar="DIR", help="The report's folder.  [default: NAME-report]")
]
Seed = Annotated[int, Option(min=0, max=2**63 - 1, help="Sets every random choice.")]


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
    from callsheet.cli.study_report import publish

    data = on_ledger(lambda database: read_study(database, name, reviewer or ()))
    with explaining_errors():
        publish(compute.analyze(data, draws, seed, boosting=boosting), report_folder(name, out), figures=figures)


def report_folder(name: str, out: Path | None) -> Path:
    return out or Path(f"{name}-report")
