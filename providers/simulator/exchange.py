"""The two halves of a call, as a script sees them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Received:
    number: int  # counts from 1
    at: float  # time.monotonic()
    path: str
    headers: dict[str, str]  # names in lower case
    body: bytes = field(repr=False)
    sha256: str
    status: int | None = None  # None until the reply is decided, and for a hang or a disconnect
    method: str = "POST"


@dataclass(slots=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    delay_s: float | None = None  # None takes the behaviour's latency
    then: Literal["end", "hang", "disconnect", "trickle"] = "end"


# A script that returns None leaves the call to the behaviour.
Script = Callable[[Received], Reply | Awaitable[Reply | None] | None]
# Serves requests that are no model's call, such as those of a Batch API. None leaves the request to the next route.
Route = Callable[[Received], Reply | None]
