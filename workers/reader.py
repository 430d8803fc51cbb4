"""Turns what came of a call into its outcome, with the key masked."""

from callsheet.ledger.calls import Ending
from callsheet.providers.answers import judge
from callsheet.providers.openai_chat import OpenAIChat
from callsheet.providers.outcomes import MAX_ERROR_CHARACTERS, Outcome, Result, short_text
from callsheet.providers.redaction import Redactor
from callsheet.workers.sender import Exchange

KEPT_OF_BROKEN_REPLY_BYTES = 64 * 1024


class Reader:
    def __init__(self, wire: OpenAIChat, key: str | None) -> None:
        self._wire = wire
        self._redactor = Redactor(key)

    def ending(self, exchange: Exchange) -> Ending:
        call, status, received = exchange.call, exchange.status, b"".join(exchange.blocks)
        body = self._redactor.body(received, is_error=status != 200 or exchange.broke is not None)
        is_redacted = body != received
        if exchange.broke:
            result = Result(*exchange.broke, is_unbilled=not exchange.was_sent)
            body = body[:KEPT_OF_BROKEN_REPLY_BYTES]
        else:
            result = self._wire.read(status or 0, exchange.headers, body)
            if result.outcome is Outcome.ACCEPTED:
                judge(result, call.schema)
        if status is not None:
            result.http_status, result.body, result.is_redacted = status, body, is_redacted
        # These can come from a header, or from a spelling that the body's JSON escaped.
        result.error = result.error and short_text(self._redactor.text(result.error), MAX_ERROR_CHARACTERS)
        result.request_id = result.request_id and self._redactor.text(result.request_id)
        return Ending(call.attempt, result, max(0.0, exchange.ended_at - call.leave_at), exchange.was_sent)
