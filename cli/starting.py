"""Commands that help to write a plan."""

import typer

commands = typer.Typer()
