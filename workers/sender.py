"""One attempt, one HTTP request: no retries, no redirects, no cookies."""

import asyncio
import time
from hashlib import sha256
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from callsheet.ledger.calls import Call, Ending
from callsheet.prompts.limits import MAX_REPLY_BYTES, MB
from callsheet.providers.answers import judge
from callsheet.providers.config import Provider
from callsheet.providers.outcomes import MAX_ERROR_CHARACTERS, Outcome, Result, short_text
from callsheet.providers.redaction import Redactor

# Under the 5 s after which common servers close an idle connection, which would cost an attempt.
KEEP_ALIVE_S = 4
CONNECT_TIMEOUT_S = 30
LARGE_REPLY_BYTES = MB
MAX_LARGE_REPLIES = 16
KEPT_OF_BROKEN_REPLY_BYTES = 64 * 1024

_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class _ReplyTooLarge(Exception):
    pass


class Sender:
    def __init__(self, provider: Provider, key: str | None) -> None:
        self._wire = provider.wire()
        self._url = URL(provider.base_url + self._wire.path)
        self._proxy = _proxy_for(provider.base_url)
        self._redactor = Redactor(key)
        self._large_replies = asyncio.Semaphore(MAX_LARGE_REPLIES)
        self._headers = {"Content-Type": "application/json", "User-Agent": "callsheet", **self._wire.headers(key)}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
            skip_auto_headers=["Accept", "Accept-Encoding"],
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, call: Call, timeout_s: float) -> Ending:
        request = b"".join(call.pieces)
        if sha256(request).digest() != call.sha256:
            error = "not sent: the ledger's texts do not add up to the request that was planned"
            return Ending(call.attempt, Result(Outcome.REJECTED, error, is_unbilled=True), 0, was_sent=False)

        status, blocks, was_sent = None, list[bytes](), True
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.post(
                    self._url, data=request, headers=self._headers, allow_redirects=False, proxy=self._proxy
                ) as response,
            ):
                status = response.status
                await self._read(response.content, blocks)
        except _NEVER_CONNECTED as error:
            result, was_sent = Result(Outcome.NETWORK_ERROR, self._describe(error), is_unbilled=True), False
        except TimeoutError:
            result = Result(Outcome.TIMEOUT, f"no complete reply within {timeout_s:g} s")
        except _ReplyTooLarge:
            result = Result(Outcome.SERVER_ERROR, f"the reply is larger than the limit of {MAX_REPLY_BYTES // MB} MB")
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            result = Result(Outcome.NETWORK_ERROR, self._describe(error))
        else:
            return Ending(call.attempt, self._interpret(call, response, b"".join(blocks)), _since(call))

        if status is not None:
            received = b"".join(blocks)
            masked = self._redactor.body(received, is_error=True)
            result.http_status, result.is_redacted = status, masked != received
            result.body = masked[:KEPT_OF_BROKEN_REPLY_BYTES]
        return Ending(call.attempt, result, _since(call), was_sent)

    async def _read(self, content: aiohttp.StreamReader, blocks: list[bytes]) -> None:
        size_bytes = 0
        while size_bytes <= LARGE_REPLY_BYTES:
            if not (block := await content.readany()):
                return
            blocks.append(block)
            size_bytes += len(block)
        async with self._large_replies:
            while size_bytes <= MAX_REPLY_BYTES:
                if not (block := await content.readany()):
                    return
                blocks.append(block)
                size_bytes += len(block)
        raise _ReplyTooLarge

    def _interpret(self, call: Call, response: aiohttp.ClientResponse, received: bytes) -> Result:
        body = self._redactor.body(received, is_error=response.status >= 300)
        result = self._wire.read(response.status, response.headers, body)
        result.http_status, result.body, result.is_redacted = response.status, body, body != received
        if result.outcome is Outcome.ACCEPTED:
            judge(result, call.schema)
        # These can come from a header, or from a spelling that the body's JSON escaped.
        result.error = result.error and self._redactor.text(result.error)
        result.request_id = result.request_id and self._redactor.text(result.request_id)
        return result

    def _describe(self, error: Exception) -> str | None:
        # A proxy's address may hold its password.
        cause = f"HTTP {error.status} {error.message}" if isinstance(error, aiohttp.ClientResponseError) else error
        return short_text(self._redactor.text(f"{type(error).__name__}: {cause}"), MAX_ERROR_CHARACTERS)


def _since(call: Call) -> float:
    return max(0.0, time.monotonic() - call.leave_at)


def _proxy_for(url: str) -> URL | None:
    """Read once: aiohttp's own handling of the proxy variables runs a thread for every request."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
