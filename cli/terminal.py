"""Prints users' and models' text as text: no markup, and no control character reaches the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence

from pydantic_core import to_json
from rich.cells import cell_len

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"-?[\d,]*\.?\d*")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def show(text: str = "") -> None:
    """A result, on standard output."""
    print(harmless(text), flush=True)


def show_json(value: object) -> None:
    sys.stdout.buffer.write(to_json(value, indent=2) + b"\n")


def say(text: str) -> None:
    """A notice, on standard error."""
    print(harmless(text), file=sys.stderr, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut to fit."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [min(max(cell_len(text) for text in column), 80) for column in zip(*lines, strict=True)]
    is_numeric = [all(map(_NUMBER.fullmatch, column[1:])) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        pads = [" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        cells = [pad + text if right else text + pad for text, pad, right in zip(line, pads, is_numeric, strict=True)]
        print("  ".join(cells).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _cell(value: object) -> str:
    return harmless(f"{value:,}" if isinstance(value, int) else str(value)).replace("\n", "\\n")
