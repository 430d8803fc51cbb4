"""Commands that run, show and steer plans."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from callsheet.ledger.database import Database
    from callsheet.settings import Settings

PlanFile = Annotated[Path, typer.Argument(metavar="PLAN", help="A .yaml, .json or .ndjson file.")]
PlanName = Annotated[str, typer.Argument(metavar="NAME", help="The plan's name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

MAX_PLANS_LISTED = 1000


def run(plan: PlanFile) -> None:
    """Submit a plan and work it. Run it again to resume.

    Exit codes: 0 all accepted, 1 some failed, 2 bad input, 3 paused, 4 no database, 130 interrupted.
    """
    from callsheet.broker import Broker
    from callsheet.cli.harness import execute
    from callsheet.cli.working import work
    from callsheet.prompts.files import open_plan

    async def command(settings: "Settings") -> int:
        async with Broker.open(settings) as broker:
            return await work(broker, open_plan(plan))

    raise typer.Exit(execute(command))


def check(plan: PlanFile, as_json: AsJson = False) -> None:
    """Validate, audit and quote a plan. Sends and stores nothing."""
    from callsheet.cli.harness import explaining_errors
    from callsheet.cli.reports import show_summary
    from callsheet.cli.terminal import say, show_json
    from callsheet.prompts.files import open_plan
    from callsheet.providers.config import missing_keys
    from callsheet.providers.quote import quote
    from callsheet.settings import Settings

    with explaining_errors():
        providers = Settings().load_providers()
        summary = quote(open_plan(plan), providers)
    (show_json if as_json else show_summary)(summary)
    for problem in missing_keys({each.provider: providers[each.provider] for each in summary.models.values()}):
        say(f"Note: {problem}")


def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Leave out to list the plans.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show where a plan stands."""
    from callsheet.cli.harness import on_ledger
    from callsheet.cli.reports import show_plans, show_status
    from callsheet.cli.terminal import show_json
    from callsheet.ledger.status import failures, list_plans, plan_status

    async def action(database: "Database") -> None:
        if name is None:
            (show_json if as_json else show_plans)(await list_plans(database, limit=MAX_PLANS_LISTED))
        elif as_json:
            show_json(await plan_status(database, name))
        else:
            show_status(await plan_status(database, name), await failures(database, name))

    on_ledger(action)


def pause(name: PlanName) -> None:
    """Stop sending a plan's calls. Those in flight still end."""
    from callsheet.ledger import control

    _steer(name, control.pause)


def resume(name: PlanName) -> None:
    """Let a paused plan, and its paused providers, go on."""
    from callsheet.ledger import control

    _steer(name, control.resume)


def cancel(name: PlanName) -> None:
    """Cancel a plan's pending cells and its batches. Its record stays."""
    from callsheet.cli.harness import execute
    from callsheet.cli.reports import show_headline
    from callsheet.running import cancel_plan

    show_headline(execute(lambda settings: cancel_plan(settings, name)))


def retry(
    name: PlanName,
    cancelled: Annotated[bool, typer.Option("--cancelled", help="Also reopen a cancelled plan.")] = False,
) -> None:
    """Give a plan's failed cells a new allowance."""
    from callsheet.cli.terminal import count, show
    from callsheet.ledger import control

    async def renew(database: "Database", name: str) -> None:
        show(f"Gave {count(await control.retry(database, name, cancelled=cancelled), 'failed cell')} a new allowance.")

    _steer(name, renew)


def audit(name: PlanName, as_json: AsJson = False) -> None:
    """Check a plan's contrasts again, on the bytes in the ledger. Exits 1 if a pair fails."""
    from callsheet.cli.harness import Exit, on_ledger
    from callsheet.cli.reports import show_audit
    from callsheet.cli.terminal import show_json
    from callsheet.ledger.verify import verify_contrasts

    reports = on_ledger(lambda database: verify_contrasts(database, name))
    if as_json:
        show_json(reports)
    else:
        show_audit(name, reports)
    raise typer.Exit(Exit.OK if all(report.ok for report in reports) else Exit.FAILED)


def _steer(name: str, change: Callable[["Database", str], Awaitable[None]]) -> None:
    from callsheet.cli.harness import on_ledger
    from callsheet.cli.reports import show_headline
    from callsheet.ledger.status import plan_status

    async def action(database: "Database") -> None:
        await change(database, name)
        show_headline(await plan_status(database, name))

    on_ledger(action)
