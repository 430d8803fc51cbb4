"""`callsheet providers`."""

import typer

commands = typer.Typer()
