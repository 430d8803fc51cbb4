"""Writes files, and says why one cannot be written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from callsheet.prompts.problems import BadInput, Problem


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput([Problem(str(path), f"cannot be written: {error.strerror}")]) from None


def require_folder(folder: Path) -> None:
    with _explaining(folder):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


def write_file(path: Path, content: bytes | None) -> None:
    """None removes the file."""
    with _explaining(path):
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
