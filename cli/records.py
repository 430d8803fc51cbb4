"""Commands that take a plan's record out of the ledger, or put it back."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.analysis.exports.formats import Format
from callsheet.cli.plans import PlanName

if TYPE_CHECKING:
    from callsheet.ledger.database import Database

commands = typer.Typer()


@commands.command()
def export(
    name: PlanName,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv, .jsonl, .parquet or .xlsx file; - to print."),
    ] = None,
    format: Annotated[Format | None, typer.Option(help="Instead of what the suffix says.")] = None,
    long_fields: Annotated[
        bool, typer.Option(help="Include the item fields that hold a text of over 200 characters.")
    ] = True,
) -> None:
    """Write a plan's results: a row for every cell, with answer fields as columns."""
    from callsheet.analysis.exports.export import export as export_to
    from callsheet.cli.harness import on_ledger
    from callsheet.cli.terminal import say

    async def print_results(database: "Database") -> None:
        exported = await export_to(database, name, sys.stdout.buffer, format or "csv", long_fields=long_fields)
        for note in exported.notes:
            say(f"Note: {note}.")

    if output is not None and str(output) != "-":
        on_ledger(lambda database: save_results(database, name, output, format, long_fields=long_fields))
    elif sys.stdout.isatty():
        raise typer.BadParameter("name a file, such as -o results.csv, or use a pipe", param_hint="--output")
    else:
        on_ledger(print_results)


async def save_results(
    database: "Database", name: str, path: Path, format: Format | None = None, *, long_fields: bool = True
) -> None:
    """Exports, and says what was written."""
    from callsheet.analysis.exports.export import export_file
    from callsheet.cli.terminal import count, say, show
    from callsheet.ledger.status import plan_status

    cells = (await plan_status(database, name)).cells
    exported = await export_file(database, name, path, format, long_fields=long_fields)
    form = " in OpenAI's Batch output format" if exported.format == "openai-batch" else ""
    show(f"Wrote {count(exported.rows, 'row')} to {path}{form}.")
    if others := [f"{number:,} {state}" for state, number in cells if number and state != "accepted"]:
        say(f"Note: some rows have no answer: {', '.join(others)}.")
    for note in exported.notes:
        say(f"Note: {note}.")
