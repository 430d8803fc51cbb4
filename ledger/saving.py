"""Files that appear whole or not at all, and queries copied into files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import IO, TypeVar

import msgspec

from callsheet.ledger.database import Connection
from callsheet.prompts.problems import BadInput, Problem

T = TypeVar("T")

BATCH_BYTES = 1024 * 1024
# Statistics are stale just after a run, so the planner is left the index lookups that are right at any size.
LOOKUP_SETTINGS = "SET LOCAL enable_memoize = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """What is written takes the place of `path` only if the block ends well."""
    final = Path(os.path.realpath(path))
    partial = final.with_name(f".callsheet-{token_hex(6)}.partial")
    try:
        if final.exists() and not final.is_file():
            raise BadInput([Problem(str(path), "is a folder or a device; name a file")])
        final.parent.mkdir(parents=True, exist_ok=True)
        # Nameless while the slow part lasts, so that a process that is killed leaves nothing behind.
        with TemporaryFile(dir=final.parent) as draft:
            yield draft
            draft.seek(0)
            with partial.open("xb") as file:
                if final.exists():
                    shutil.copymode(final, partial)
                shutil.copyfileobj(draft, file, BATCH_BYTES)
                file.flush()
                os.fsync(file.fileno())
        partial.replace(final)
    except OSError as error:
        raise BadInput([Problem(str(path), f"cannot be written: {error.strerror or error}")]) from None
    finally:
        with suppress(OSError):
            partial.unlink()


async def copy_lines(connection: Connection, file: IO[bytes], statement: str, *arguments: object) -> None:
    """Writes a query's one column of JSON, a row a line."""

    async def write(block: bytes) -> None:
        file.write(block)

    # JSON never holds these two bytes unescaped, so CSV quotes and escapes nothing.
    await connection.copy_from_query(statement, *arguments, output=write, format="csv", quote="\x01", delimiter="\x02")


def read_batches(file: IO[bytes], kind: type[T]) -> Iterator[list[T]]:
    """The lines that `copy_lines` wrote, with fractions as decimals."""
    decoder = msgspec.json.Decoder(kind, float_hook=Decimal)
    file.seek(0)
    while block := file.read(BATCH_BYTES):
        yield decoder.decode_lines(block + file.readline())
