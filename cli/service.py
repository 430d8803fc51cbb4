"""Commands that keep running."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from callsheet.settings import Settings


def serve(
    host: Annotated[str, typer.Option(help="Anything but loopback needs CALLSHEET_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, max=64, help="Worker processes to run beside it.")] = 1,
) -> None:
    """Run the REST service and its workers."""
    from callsheet import service
    from callsheet.cli.harness import execute
    from callsheet.cli.terminal import show

    execute(lambda settings: service.serve(settings, host, port, workers, lambda url: show(f"Serving at {url}")))


def worker(until_stdin_closes: Annotated[bool, typer.Option("--until-stdin-closes", hidden=True)] = False) -> None:
    """Run one worker for all plans, on any host that reaches the database."""
    import asyncio
    import os

    from callsheet.cli.harness import execute
    from callsheet.prompts.problems import BadInput
    from callsheet.providers.config import in_use, missing_keys
    from callsheet.running import Shutdown, start_worker

    async def command(settings: "Settings") -> None:
        shutdown = Shutdown()
        shutdown.listen()
        if until_stdin_closes:
            loop = asyncio.get_running_loop()

            def on_input() -> None:
                if not os.read(0, 1024):
                    loop.remove_reader(0)
                    shutdown.ask()

            loop.add_reader(0, on_input)
        providers = in_use(settings.load_providers())
        keyless = missing_keys(providers)
        if keyless and len(keyless) == len(providers) and not until_stdin_closes:
            raise BadInput(keyless)
        await start_worker(settings, shutdown)

    execute(command)
