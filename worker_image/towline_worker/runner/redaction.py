"""Keeps the values of secrets out of logs and error messages."""

import json
import re
from collections.abc import Iterable

MASK = b"***"


class Redactor:
    """Masks each secret, both verbatim and as Python or JSON would quote it.

    It is falsy while it has none.
    """

    def __init__(self) -> None:
        self._forms: set[bytes] = set()
        self._pattern: re.Pattern[bytes] | None = None
        self._held = b""

    def __bool__(self) -> bool:
        return bool(self._forms)

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in filter(None, map(str.strip, secrets)):
            quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
            forms = (secret, *(each[1:-1] for each in quoted), repr(secret.encode())[2:-1])
            self._forms.update(form.encode() for form in forms)
        if self._forms:
            longest_first = sorted(self._forms, key=len, reverse=True)
            self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))

    def finds(self, data: bytes) -> bool:
        return bool(self._pattern and self._pattern.search(data))

    def text(self, text: str) -> str:
        if not self._pattern:
            return text
        return self._pattern.sub(MASK, text.encode(errors="backslashreplace")).decode()

    def feed(self, chunk: bytes) -> bytes:
        """Mask the next chunk of a stream. A suffix that may be the start of a secret is held back."""
        if not self._pattern:
            return chunk
        data = self._held + chunk
        cut = min(_start_of_unfinished(form, data) for form in self._forms)
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.end()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if self._pattern else held


def _start_of_unfinished(form: bytes, data: bytes) -> int:
    """The offset of the longest suffix of `data` that is an incomplete prefix of `form`."""
    start = data.find(form[0], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(memoryview(data)[start:]):
        start = data.find(form[0], start + 1)
    return len(data) if start < 0 else start
