"""The contrast audit: two requests must be the same bytes outside the spans that may differ."""

from bisect import bisect_left
from collections.abc import Sequence

from callsheet.prompts.layout import Span

CONTEXT_BYTES = 40

Offsets = tuple[int, int]


def first_difference(
    first: bytes, first_spans: Sequence[Span], second: bytes, second_spans: Sequence[Span]
) -> Offsets | None:
    """Where, in each request, they first differ outside their spans. None if they pass."""
    first_rest, first_places = _cut(first, first_spans)
    second_rest, second_places = _cut(second, second_spans)
    if first_rest != second_rest:
        offset = _common_length(first_rest, second_rest)
    elif first_places == second_places:
        return None
    else:
        # A value may be absent from one arm, but one that both have may not move: position is a treatment too.
        moved = [
            min(places ^ second_places[name])
            for name, places in first_places.items()
            if places != second_places.get(name, places)
        ]
        if not moved:
            return None
        offset = min(moved)
    return _in_request(offset, first_spans), _in_request(offset, second_spans)


def context(request: bytes, offset: int) -> str:
    before = request[max(0, offset - CONTEXT_BYTES) : offset].decode(errors="replace")
    after = request[offset : offset + CONTEXT_BYTES].decode(errors="replace")
    return f"…{before}▶{after}…"


def _cut(request: bytes, spans: Sequence[Span]) -> tuple[bytes, dict[str, set[int]]]:
    """The request without its spans, and where in that remainder each name stood."""
    kept = []
    places: dict[str, set[int]] = {}
    position = length = 0
    for name, start, end in spans:
        kept.append(request[position:start])
        length += start - position
        places.setdefault(name, set()).add(length)
        position = end
    kept.append(request[position:])
    return b"".join(kept), places


def _common_length(first: bytes, second: bytes) -> int:
    return bisect_left(range(min(len(first), len(second))), True, key=lambda end: first[: end + 1] != second[: end + 1])


def _in_request(offset: int, spans: Sequence[Span]) -> int:
    for _, start, end in spans:
        if start <= offset:
            offset += end - start
    return offset
