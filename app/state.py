"""What the routes depend on."""

from typing import Annotated

from fastapi import Depends, Request

from callsheet.ledger.database import Database
from callsheet.providers.config import Provider


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def _providers(request: Request) -> dict[str, Provider]:
    providers: dict[str, Provider] = request.app.state.providers
    return providers


Ledger = Annotated[Database, Depends(_database)]
Providers = Annotated[dict[str, Provider], Depends(_providers)]
