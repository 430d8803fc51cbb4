"""Commands for the database itself."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from callsheet.ledger.database import Database

db = typer.Typer(no_args_is_help=True, help="The database: its address, and stopping the private server.")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def sql(
    statement: Annotated[str, typer.Argument(metavar="QUERY", help="One SQL statement.")],
    format: Annotated[Format, typer.Option(help="json prints one array of objects.")] = Format.TABLE,
) -> None:
    """Run read-only SQL on the views: cells, attempts, responses, audits, items."""
    import signal

    from callsheet.cli.harness import on_ledger
    from callsheet.cli.rows import WRITERS
    from callsheet.ledger.query import query

    async def action(database: "Database") -> None:
        async with query(database, statement) as rows:
            # So that `| head` ends this quietly.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            await WRITERS[format](rows)

    on_ledger(action)


@db.command()
def url() -> None:
    """Print the connection string, for psql and notebooks. Starts the private server if need be."""
    from callsheet.cli.harness import on_ledger

    async def action(database: "Database") -> None:
        print(database.url)

    on_ledger(action)


@db.command()
def stop() -> None:
    """Stop the private server. The next command that needs it starts it again."""
    from callsheet.cli.harness import explaining_errors
    from callsheet.cli.terminal import say
    from callsheet.ledger.private.server import PrivateServer
    from callsheet.settings import Settings

    with explaining_errors():
        was_running = PrivateServer(Settings().home, say).stop()
    say("Stopped the private server." if was_running else "The private server is not running.")
