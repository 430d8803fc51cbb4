"""Version 1 of the bundle format, which docs/bundles.md describes.

Bundles are stored data. Nothing here follows a change in the tables: a new field needs a default, and the readers
of every earlier version stay.
"""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT = "callsheet-bundle"
VERSION = 1

MANIFEST = "manifest.json"
# These are in each plan's folder.
PLAN = "plan.json"
TEXTS = "texts.jsonl"
ITEMS = "items.jsonl"
CELLS = "cells.jsonl"
ATTEMPTS = "attempts.jsonl"
IMPORTED = "imported.jsonl"
AUDITS = "audits.jsonl"
RECORDS = (TEXTS, ITEMS, CELLS, ATTEMPTS, IMPORTED, AUDITS)

Id = Annotated[int, Meta(ge=1, lt=2**44)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Index = Count  # of a line in another file, or of an entry in the plan; from 0
Time = Annotated[datetime, Meta(tz=True)]
Hash = Annotated[str, Meta(min_length=64, max_length=64)]
Json = str  # as text, so that no reader rounds its numbers
State = Literal["pending", "running", "accepted", "failed", "cancelled"]


def path_of(plan: str, member: str) -> str:
    return f"plans/{plan}/{member}"


class Record(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A field that this release does not know is refused, as restoring would lose it."""


class Member(Record):
    sha256: Hash
    size_bytes: int


class Heading(Struct):
    """What the manifest of every version has."""

    format: str
    version: int


class Manifest(Heading):
    plans: Annotated[list[str], Meta(min_length=1)]
    written_by: str
    files: dict[str, Member]


class Provider(Record):
    name: str
    protocol: str
    base_url: str


class Model(Record):
    name: str
    model: str
    max_attempts: Count
    provider: Index | None = None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    is_batch: bool = False
    price: Json | None = None


class Arm(Record):
    name: str
    labels: Json
    prompt: str | None = None


class Contrast(Record):
    name: str
    arms: tuple[str, str]
    may_differ: list[str]


class Batch(Record):
    model: Index
    provider: Index
    tag: str
    provider_model: str
    lines: Count
    estimated_tokens: Annotated[int, Meta(ge=0, lt=2**62)]
    state: str
    created_at: Time
    remote_id: str | None = None
    error: str | None = None


class Plan(Record):
    name: str
    origin: Literal["submitted", "imported", "decision"]
    created_at: Time
    spec: Json
    submission_sha256: str
    providers: list[Provider]
    models: Annotated[list[Model], Meta(min_length=1)]
    arms: list[Arm]
    contrasts: list[Contrast]
    batches: list[Batch]
    budget_usd: Decimal | None = None
    hold: Literal["paused", "budget", "cancelled"] | None = None
    hold_reason: str | None = None


class WithBody(Record, kw_only=True):
    """Bytes stand as text if they are UTF-8."""

    body: str | None = None
    body_base64: bytes | None = None

    @property
    def data(self) -> bytes | None:
        return self.body_base64 if self.body is None else self.body.encode()

    def make_readable(self) -> None:
        try:
            if self.body_base64 is not None:
                self.body, self.body_base64 = self.body_base64.decode(), None
        except UnicodeDecodeError:
            pass


class Text(WithBody):
    pass


class Item(Record):
    key: str
    position: Count
    sha256: str
    short_fields: Json
    long_fields: list[str | Index] | None = None


class Request(Record):
    sha256: Hash
    pieces: list[Index]


class Setback(Record):
    outcome: str
    spent: Count
    unknowns: Count
    error: str | None = None


class Cell(Record):
    id: Id
    model: Index
    arm: Index
    item: Index
    repeat: Count
    state: State
    size_bytes: Count
    estimated_tokens: Count
    request: Request | None = None
    schema: Index | None = None
    setback: Setback | None = None


class Ending(WithBody):
    outcome: str
    finished_at: Time
    error: str | None = None
    http_status: Count | None = None
    is_redacted: bool = False
    text: str | None = None
    answer: Json | None = None
    finish_reason: str | None = None
    served_model: str | None = None
    request_id: str | None = None
    input_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    output_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cost_usd: Decimal | None = None


class Rescue(Record):
    rescued_at: Time
    error: str


class Attempt(Record):
    id: Id
    cell: Id
    number: Count
    provider: Index
    started_at: Time
    request: Request | None = None  # only if it is not the cell's
    reserved_usd: Decimal | None = None
    price: Json | None = None
    batch: Index | None = None
    rescue: Rescue | None = None
    ending: Ending | None = None


class Imported(Record):
    cell: Id
    ending: Ending


class Audit(Record):
    id: Id
    contrast: Index
    cells: tuple[Id, Id]
    sha256: tuple[Hash, Hash]
    spans: tuple[list[tuple[str, Count, Count]], list[tuple[str, Count, Count]]]
