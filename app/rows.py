"""Routes that read a plan's rows from the views."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Query, Response
from pydantic import BaseModel, Field

from callsheet.app.plans import Paging, refuse_repeated_parameters
from callsheet.app.state import Ledger
from callsheet.ledger.database import Database
from callsheet.ledger.pages import View, exchange, page
from callsheet.providers.outcomes import Outcome

router = APIRouter(prefix="/plans/{name}", tags=["rows"], dependencies=[Depends(refuse_repeated_parameters)])

Name = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class RowPage(BaseModel):
    items: list[dict[str, Any]]
    next_cursor: int | None


class PairFilter(Paging):
    model: Name | None = None
    item: Name | None = None
    repeat: int | None = Field(None, ge=1, lt=2**31)


class AuditFilter(PairFilter):
    contrast: Name | None = None
    ok: bool | None = None


class RowFilter(PairFilter):
    arm: Name | None = None
    cell_id: int | None = Field(None, ge=1, lt=2**62)


class CellFilter(RowFilter):
    state: Literal["pending", "running", "accepted", "failed", "cancelled"] | None = None


class AttemptFilter(RowFilter):
    outcome: Outcome | None = None


@router.get("/cells", response_model=RowPage)
async def get_cells(name: str, database: Ledger, query: Annotated[CellFilter, Query()]) -> Response:
    return await _rows(database, name, "cells", query)


@router.get("/attempts", response_model=RowPage)
async def get_attempts(name: str, database: Ledger, query: Annotated[AttemptFilter, Query()]) -> Response:
    return await _rows(database, name, "attempts", query)


@router.get("/responses", response_model=RowPage)
async def get_responses(name: str, database: Ledger, query: Annotated[RowFilter, Query()]) -> Response:
    return await _rows(database, name, "responses", query)


@router.get("/audit", response_model=RowPage)
async def get_audit(name: str, database: Ledger, query: Annotated[AuditFilter, Query()]) -> Response:
    return await _rows(database, name, "audits", query)


@router.get("/attempts/{attempt_id}/{side}", response_class=Response)
async def get_bytes(
    name: str, attempt_id: Annotated[int, Path(ge=1, lt=2**62)], side: Literal["request", "response"], database: Ledger
) -> Response:
    """The exact body that was sent or received."""
    body = await exchange(database, name, attempt_id, side)
    # A provider's error page must not run in the user's browser.
    return Response(body, media_type="application/octet-stream", headers={"X-Content-Type-Options": "nosniff"})


async def _rows(database: Database, name: str, view: View, query: Paging) -> Response:
    filters = query.model_dump(mode="json", exclude=set(Paging.model_fields))
    found = await page(database, name, view, filters, query.cursor, query.limit)
    body = f'{{"items":[{",".join(found.rows)}],"next_cursor":{json.dumps(found.next_cursor)}}}'
    return Response(body, media_type="application/json")
