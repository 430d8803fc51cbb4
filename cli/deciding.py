"""`callsheet decide`: from its options to a question, and from the answer to an exit code."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import typer

from callsheet.broker import Broker
from callsheet.cli.gate_reports import show_decision
from callsheet.cli.harness import Exit
from callsheet.cli.terminal import say, show_json
from callsheet.gate import decide, load_pipeline
from callsheet.prompts.documents import lines, opened
from callsheet.prompts.limits import MAX_NAME_CHARACTERS, MAX_REQUEST_BYTES, MB
from callsheet.prompts.problems import BadInput, Problem, TooLarge
from callsheet.prompts.values import decode, encode
from callsheet.running import Shutdown
from callsheet.settings import Settings
from callsheet.study.corpus.paired import Context
from callsheet.study.corpus.records import parsed
from callsheet.study.gate.evidence import Form
from callsheet.study.gate.messages import Decision, Question, Undecided
from callsheet.study.gate.repository import Repository

_STDIN = Path("-")


@dataclass(frozen=True)
class Given:
    issue: Path | None
    issue_text: str | None
    diffs: list[Path]
    ranges: list[str]
    repo: Path | None
    base: str | None
    context: Path | None
    pipeline: str | None
    terms: Mapping[str, object]

    def check(self) -> None:
        slips = {
            "give the issue with either --issue or --issue-text": (self.issue is None) == (self.issue_text is None),
            "give a patch with --diff or --range": not (self.diffs or self.ranges),
            "only one file can come from standard input": [self.issue, self.context, *self.diffs].count(_STDIN) > 1,
            "--base and --context are for --diff": (self.base or self.context) and not self.diffs,
            "give the base code with --context or from a repository, not both": self.context and self._cuts_context,
        }
        if problems := [Problem("decide", slip) for slip, is_made in slips.items() if is_made]:
            raise BadInput(problems)

    def question(self, form: Form) -> Question:
        repository = Repository(self.repo or Path()) if self.ranges or self._cuts_context else None
        context: Context | None = _read(self.context) if self.context else None
        candidates = []
        for path in self.diffs:
            diff = _read(path)
            if repository and self._cuts_context:
                context = repository.context(diff, self.base or "HEAD", form, str(path))
            candidates.append((str(path), diff, context))
        if repository:
            candidates += [(revisions, *repository.change(revisions, form)) for revisions in self.ranges]
        document = {
            "issue": _read(self.issue) if self.issue else self.issue_text,
            "candidates": [{"id": key[-MAX_NAME_CHARACTERS:], "diff": d, "context": c} for key, d, c in candidates],
        }
        return parsed(
            Question, document | {key: each for key, each in self.terms.items() if each is not None}, "decide"
        )

    @property
    def _cuts_context(self) -> bool:
        return self.repo is not None or self.base is not None


async def print_question(given: Given, settings: Settings) -> None:
    given.check()
    frozen = await load_pipeline(settings, given.pipeline)
    body = given.question(frozen.pipeline.evidence).model_dump(exclude_defaults=True)
    sys.stdout.buffer.write(encode(body | {"pipeline": decode(frozen.document.decode())}) + b"\n")


async def run_decision(given: Given, settings: Settings) -> Decision | int:
    """Without a decision, the exit code."""
    given.check()
    frozen = await load_pipeline(settings, given.pipeline)
    question = given.question(frozen.pipeline.evidence)
    async with Broker.open(settings) as broker:
        shutdown = Shutdown()
        shutdown.listen()
        deciding = asyncio.create_task(decide(broker, question, frozen))
        interrupted = asyncio.create_task(shutdown.asked.wait())
        await asyncio.wait([deciding, interrupted], return_when=asyncio.FIRST_COMPLETED)
        for task in (deciding, interrupted):
            task.cancel()
        try:
            with suppress(asyncio.CancelledError):
                return await deciding
        except Undecided as error:
            say("Error: no decision. Asking again makes only the calls that are missing.")
            say("\n".join(f"  {problem}" for problem in error.problems))
            return Exit.PAUSED
        say("Stopped with no decision.")
        return 128 + shutdown.signal_number


def conclude(decision: Decision | int, *, as_json: bool) -> NoReturn:
    if isinstance(decision, int):
        raise typer.Exit(decision)
    (show_json if as_json else show_decision)(decision)
    raise typer.Exit(Exit.OK if decision.action == "ACCEPT" else Exit.FAILED)


def _read(path: Path) -> str:
    parts, size = [], 0
    with sys.stdin.buffer if path == _STDIN else opened(path) as stream:
        for line in lines(stream, str(path)):
            parts.append(line)
            if (size := size + len(line)) > MAX_REQUEST_BYTES:
                raise TooLarge([Problem(str(path), f"has more than {MAX_REQUEST_BYTES // MB} MB")])
    return "".join(parts)
