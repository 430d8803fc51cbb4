"""`callsheet import`."""

import typer

commands = typer.Typer()
