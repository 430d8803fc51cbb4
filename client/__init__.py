"""Callsheet: an LLM call broker and ledger. Names load on first use, as every command imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from callsheet.client import Client
    from callsheet.ledger.database import LedgerError, LedgerUnavailable, NotFound
    from callsheet.ledger.status import PlanStatus
    from callsheet.ledger.submit import Receipt
    from callsheet.prompts.problems import BadInput, Conflict, TooLarge
    from callsheet.providers.quote import Quote
    from callsheet.remote import ServiceError
    from callsheet.study.gate.messages import Decision
    from callsheet.study.gate.undecided import Undecided

__all__ = [
    "BadInput",
    "Client",
    "Conflict",
    "Decision",
    "LedgerError",
    "LedgerUnavailable",
    "NotFound",
    "PlanStatus",
    "Quote",
    "Receipt",
    "ServiceError",
    "TooLarge",
    "Undecided",
]

_MODULES = {
    "Client": "client",
    "ServiceError": "remote",
    "PlanStatus": "ledger.status",
    "Receipt": "ledger.submit",
    "Quote": "providers.quote",
    "Decision": "study.gate.messages",
    "Undecided": "study.gate.undecided",
    **dict.fromkeys(("LedgerError", "LedgerUnavailable", "NotFound"), "ledger.database"),
    **dict.fromkeys(("BadInput", "Conflict", "TooLarge"), "prompts.problems"),
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
