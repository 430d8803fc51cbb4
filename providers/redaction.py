"""Keeps API keys out of everything that is stored or shown."""

import re
from urllib.parse import quote

MASK = "[redacted]"

# Local servers are given stand-ins such as these. Masking them in an answer would alter it.
_STAND_IN = re.compile(r".{0,7}|[A-Za-z]{1,12}|lm-studio|not[-_]needed")


class Redactor:
    def __init__(self, key: str | None) -> None:
        key = key or ""
        spellings = {key, key.replace("/", "\\/"), quote(key, safe="")} if len(key) >= 4 else set()
        self._spellings = sorted((spelling.encode() for spelling in spellings), key=len, reverse=True)
        self._is_real = not _STAND_IN.fullmatch(key)

    def body(self, body: bytes, *, is_error: bool) -> bytes:
        for spelling in self._spellings if is_error or self._is_real else ():
            body = body.replace(spelling, MASK.encode())
        return body

    def text(self, text: str) -> str:
        if not self._spellings:
            return text
        return self.body(text.encode(errors="replace"), is_error=True).decode()
