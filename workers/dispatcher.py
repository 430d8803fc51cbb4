"""Works one provider: settles what has ended, claims what can leave, and sends it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from callsheet.ledger.calls import Call, Ending
from callsheet.ledger.claim import Claim, Claimant, claim
from callsheet.ledger.database import Database, LedgerUnavailable
from callsheet.ledger.fleet import SILENT_AFTER_S, held_by
from callsheet.ledger.settle import settle
from callsheet.prompts.limits import MB
from callsheet.providers.outcomes import Outcome, Result
from callsheet.workers.contact import Contact
from callsheet.workers.sender import Sender

BATCH_CALLS = 256
BATCH_BYTES = 32 * MB
MAX_BYTES_IN_FLIGHT = 128 * MB
# Past this, the call's slot may soon be another worker's.
MAX_CLAIM_AGE_S = SILENT_AFTER_S / 2


@dataclass
class Sockets:
    """What the process's limit on open files leaves, shared by its dispatchers."""

    free: int


class Dispatcher:
    def __init__(
        self,
        database: Database,
        contact: Contact,
        claimant: Claimant,
        provider_id: int,
        sender: Sender,
        sockets: Sockets,
        went_idle: asyncio.Event,
    ) -> None:
        self._database = database
        self._contact = contact
        self._claimant = claimant
        self._provider_id = provider_id
        self._sender = sender
        self._sockets = sockets
        self._went_idle = went_idle
        self._flying: dict[asyncio.Task[Ending], Call] = {}
        self._bytes_in_flight = 0
        self._ended: list[Ending] = []
        self._crash: BaseException | None = None
        self._wake = asyncio.Event()
        self.has_work = False
        self._is_stopping = False
        self._may_have_lost_a_claim = False

    @property
    def in_flight(self) -> int:
        return len(self._flying)

    def notice_work(self) -> None:
        self.has_work = True
        self._wake.set()

    def stop(self) -> None:
        """Claims no more. `run` returns once every call has ended and is settled."""
        self._is_stopping = True
        self._wake.set()

    def abandon(self) -> None:
        self.stop()
        for task in self._flying:
            task.cancel()

    async def run(self) -> None:
        try:
            while not self._is_stopping or self._flying or self._ended or self._may_have_lost_a_claim:
                self._wake.clear()
                try:
                    wait_s = await self._step()
                except LedgerUnavailable as error:
                    await self._contact.wait_out(error)
                    continue
                if not self._flying and not self._ended:
                    self._went_idle.set()
                    if self._is_stopping:
                        break
                if wait_s != 0 and not self._ended:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(wait_s):
                            await self._wake.wait()
        finally:
            self.abandon()
            await self._sender.close()
        if self._crash:
            raise self._crash

    async def _step(self) -> float | None:
        """Returns how long to wait if nothing happens meanwhile."""
        if self._may_have_lost_a_claim:
            await self._release_lost_claims()
        if self._ended:
            await self._settle_a_batch()
        room, bytes_left = min(BATCH_CALLS, self._sockets.free), MAX_BYTES_IN_FLIGHT - self._bytes_in_flight
        if self._is_stopping or not self.has_work:
            return None
        if room <= 0 or bytes_left <= 0 or len(self._ended) > BATCH_CALLS:
            return 0.05
        self._may_have_lost_a_claim = True
        claimed = await claim(self._database, self._claimant, self._provider_id, room, min(bytes_left, BATCH_BYTES))
        self._may_have_lost_a_claim = False
        self.has_work = claimed.wait_s is not None
        for call in claimed.calls:
            task = asyncio.create_task(self._fly(call, claimed))
            task.add_done_callback(self._land)
            self._flying[task] = call
            self._bytes_in_flight += call.size_bytes
        self._sockets.free -= len(claimed.calls)
        return claimed.wait_s

    async def _settle_a_batch(self) -> None:
        count = size_bytes = 0
        while count < len(self._ended) and count < 4 * BATCH_CALLS and size_bytes < BATCH_BYTES:
            size_bytes += len(self._ended[count].result.body or b"")
            count += 1
        await settle(self._database, self._provider_id, self._ended[:count])
        del self._ended[:count]

    async def _release_lost_claims(self) -> None:
        """A claim can commit without this process hearing of it."""
        held = await held_by(self._database, self._claimant.worker_id, self._provider_id)
        known = {call.attempt.id for call in self._flying.values()} | {each.attempt.id for each in self._ended}
        error = "not sent: the database connection was lost while the call was being claimed"
        self._ended += [Ending(each, _unsent(error), 0, was_sent=False) for each in held if each.id not in known]
        self._may_have_lost_a_claim = False

    async def _fly(self, call: Call, claimed: Claim) -> Ending:
        if (wait_s := call.leave_at - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
        if time.monotonic() - claimed.clock_read_at > MAX_CLAIM_AGE_S:
            error = "not sent: the worker stalled after claiming the call"
            return Ending(call.attempt, _unsent(error), 0, was_sent=False)
        return await self._sender.send(call, claimed.config.timeout_s)

    def _land(self, task: asyncio.Task[Ending]) -> None:
        call = self._flying.pop(task)
        self._bytes_in_flight -= call.size_bytes
        self._sockets.free += 1
        if task.cancelled() or task.exception():
            result = Result(Outcome.UNKNOWN, "the worker was stopped before the reply came")
            if not task.cancelled():
                # A fault of our own: the other calls end and are settled, and then it is raised.
                self._crash, result.error = task.exception(), "the worker failed during the call"
                self.stop()
            self._ended.append(Ending(call.attempt, result, max(0.0, time.monotonic() - call.leave_at)))
        else:
            self._ended.append(task.result())
        self._wake.set()


def _unsent(error: str) -> Result:
    return Result(Outcome.UNKNOWN, error, is_unbilled=True)
