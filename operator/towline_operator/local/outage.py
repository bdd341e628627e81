"""Notices that the database or the store has stopped taking writes.

On a cluster the operator waits for them. A local run ends, since it could not even record a cancellation.
"""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from towline_operator.store.base import StoreError
from towline_operator.store.directory import DirectoryStore

_GIVE_UP_SECONDS = 3.0
_RECOVERED_SECONDS = 6.0  # longer than the engine waits between two tries of a write


class Outage:
    """Tracks how long writes have been failing.

    A success does not reset it, since on a full disk small writes may succeed while a large one never does.
    """

    def __init__(self) -> None:
        self.reason: str | None = None  # set once the failures have lasted too long
        self._first = self._latest = float("-inf")

    def failed(self, reason: str) -> None:
        now = time.monotonic()
        if now - self._latest > _RECOVERED_SECONDS:
            self._first = now
        self._latest = now
        if now - self._first >= _GIVE_UP_SECONDS:
            self.reason = self.reason or reason


class WatchedStore(DirectoryStore):
    def __init__(self, root: Path, outage: Outage) -> None:
        super().__init__(root, shared=True)
        self._outage = outage

    async def put(self, key: str, data: bytes | AsyncIterator[bytes]) -> None:
        with self._watched():
            await super().put(key, data)

    async def copy(self, source: str, target: str) -> None:
        with self._watched():
            await super().copy(source, target)

    def failed(self, cause: object) -> None:
        self._outage.failed(f"the store in {self._root} cannot be written ({cause})")

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.failed(getattr(error.__cause__, "strerror", error))
            raise
