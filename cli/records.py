"""Commands that take a plan's record out of the ledger."""

import typer

commands = typer.Typer()
