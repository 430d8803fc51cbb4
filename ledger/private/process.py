"""The server's processes: launching them, signalling them, and knowing whether any is alive."""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path

from callsheet.ledger.private.account import Account, open_inheritable
from callsheet.ledger.private.address import SOCKET_NAME
from callsheet.ledger.private.log import Log

# Relative to the data folder, so the server needs neither a short path nor access to the folders above.
# Given on the command line only, which tells our server's pid file from that of one started by hand.
SOCKET_FOLDER = "."

# Lines of postmaster.pid.
PID, SOCKET_DIRECTORY, LISTEN_ADDRESS, STATUS = 0, 4, 5, 7


class Postmaster:
    """Use only while holding the home's control lock.

    A process id proves nothing after a reboot or a container restart. Instead, every server process
    inherits a lock on `alive_lock`, which the kernel releases when the last of them ends.
    """

    def __init__(self, data: Path, alive_lock: Path) -> None:
        self._data = data
        self._alive_lock = alive_lock
        self._pid_file = data / "postmaster.pid"

    def is_alive(self) -> bool:
        try:
            with self._alive_lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def reports_ready(self) -> bool:
        return self._pid_file_line(STATUS) == "ready"

    def launch(self, programs: Path, account: Account, log: Log) -> None:
        with (
            open_inheritable(self._alive_lock, os.O_RDWR | os.O_CREAT) as alive,
            account.reach(self._data) as (path, folder),
            log.appending() as output,
        ):
            fcntl.flock(alive, fcntl.LOCK_EX)
            self._remove_stale_files()
            server: list[str | Path] = [programs / "postgres", "-D", path, "-k", SOCKET_FOLDER]
            # The shell exits at once, so the server is no child for the caller to reap or to kill.
            command = ["/bin/sh", "-c", '"$@" &', "sh", *server]
            account.run(command, output=output, descriptors=[alive, folder], own_session=True)

    def send(self, number: signal.Signals) -> bool:
        """False if there is nobody to signal: the server has yet to write its id, or has just ended."""
        pid = self._pid_file_line(PID)
        if pid.isdigit() and int(pid) > 1:
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)
                return True
        return False

    def _remove_stale_files(self) -> None:
        """PostgreSQL would refuse to start if another process now had the id in them."""
        started_by_hand = (
            self._pid_file_line(PID).startswith("-")  # single-user mode
            or self._pid_file_line(SOCKET_DIRECTORY) not in ("", SOCKET_FOLDER)
            or self._pid_file_line(LISTEN_ADDRESS) != ""
        )
        # Such a server does not hold our lock, so PostgreSQL's own check must decide.
        if not started_by_hand:
            self._pid_file.unlink(missing_ok=True)
            (self._data / f"{SOCKET_NAME}.lock").unlink(missing_ok=True)

    def _pid_file_line(self, index: int) -> str:
        try:
            return self._pid_file.read_bytes().split(b"\n")[index].decode("ascii", "replace").strip()
        except (FileNotFoundError, IndexError):
            return ""
