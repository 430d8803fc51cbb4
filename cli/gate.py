"""The review gate's commands."""

import typer

commands = typer.Typer()
