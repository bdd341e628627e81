"""A size-limited LRU cache of stored objects on the worker's disk, keyed by digest."""

import asyncio
import errno
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from towline.protocol import limits, wire
from towline.store import layout
from towline_worker.runner.directories import remove_directory
from towline_worker.storage.store import OnStall, Store, TransferRejected, retry_transfer

_DOWNLOADS = 3  # tries for an object that arrives damaged
_MEASURABLE_BYTES = limits.MIB  # a smaller download says more about latency than about bandwidth


@dataclass(slots=True)
class _Entry:
    size: int
    stored_for: str | None = None  # the Dispatch last known to have it in the store


class Cache:
    """A method that takes `pins` adds the digest to it. The file then stays until `release(pins)`."""

    def __init__(self, directory: Path, bound: int, store: Store, report: Callable[[wire.Cached], None]):
        directory.mkdir()
        self._directory = directory
        self._bound = bound
        self._store = store
        self._report = report
        self._entries: dict[str, _Entry] = {}  # least recently used first
        self._listed: set[str] = set()  # the digests reported to the operator, which are limited in number
        self._size = 0
        self._pins: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def digests(self) -> list[str]:
        return [digest for digest in self._entries if digest in self._listed]

    async def fetch(self, dispatch: str, digest: str, pins: set[str], on_stall: OnStall) -> Path:
        """Return the object's file, waiting while the store is unavailable. Raises `TransferRejected`."""
        self._pin(digest, pins)
        if digest not in self._entries:
            await retry_transfer(lambda: self._download(dispatch, digest), on_stall)
        return self._directory / digest

    def adopt(self, digest: str, file: Path, pins: set[str]) -> None:
        """Move a file that a task has written into the cache."""
        self._pin(digest, pins)
        if digest not in self._entries:
            self._add(digest, file)

    def find(self, name: str, pins: set[str]) -> Path | None:
        """What `keep` was given under this name, if it is still here."""
        self._pin(name, pins)
        return self._directory / name if name in self._entries else None

    def keep(self, name: str, path: Path, size: int, pins: set[str]) -> Path:
        """Move a file or directory that is not of the store into the cache. The name looks like a digest."""
        self._pin(name, pins)
        kept = path.replace(self._directory / name)
        self._entries[name] = _Entry(size)
        self._size += size
        self._evict(self._bound)
        return kept

    async def upload(self, dispatch: str, digest: str, on_stall: OnStall) -> None:
        """Put a pinned object in the store, waiting while the store is unavailable."""
        entry = self._entries[digest]
        if entry.stored_for != dispatch:
            name = layout.object_name(digest)
            await retry_transfer(lambda: self._store.put(dispatch, name, self._directory / digest), on_stall)
            entry.stored_for = dispatch

    def release(self, pins: set[str]) -> None:
        for digest in pins:
            self._pins[digest] -= 1
            if not self._pins[digest]:
                del self._pins[digest]
        pins.clear()
        self._evict(self._bound)

    def _pin(self, digest: str, pins: set[str]) -> None:
        if not layout.is_name(layout.object_name(digest)):
            raise TransferRejected(f"{digest[:80]!r} is not a digest")
        if digest not in pins:
            pins.add(digest)
            self._pins[digest] += 1
        if entry := self._entries.pop(digest, None):
            self._entries[digest] = entry

    async def _download(self, dispatch: str, digest: str) -> None:
        async with self._locks.setdefault(digest, asyncio.Lock()):
            if digest in self._entries:
                return
            for _ in range(_DOWNLOADS):
                draft, began = self._directory / f"{os.urandom(16).hex()}.partial", time.monotonic()
                try:
                    if await self._store.get(dispatch, layout.object_name(digest), draft) == digest:
                        self._add(digest, draft, time.monotonic() - began).stored_for = dispatch
                        return
                except OSError as error:
                    if error.errno == errno.ENOSPC:
                        self._evict(0)
                    raise
                finally:
                    draft.unlink(missing_ok=True)
        raise TransferRejected("its content does not match its digest, so the store's copy is damaged")

    def _add(self, digest: str, file: Path, seconds: float | None = None) -> _Entry:
        entry = _Entry(file.replace(self._directory / digest).stat().st_size)
        self._entries[digest] = entry
        self._size += entry.size
        bandwidth = entry.size / seconds if seconds and entry.size >= _MEASURABLE_BYTES else None
        self._evict(self._bound)
        if digest in self._entries and len(self._listed) < limits.CACHED_OBJECTS:
            self._listed.add(digest)
            self._report(wire.Cached(added=[digest], bandwidth=bandwidth))
        return entry

    def _evict(self, bound: int) -> None:
        removed: list[str] = []
        for digest, entry in self._entries.items():
            if self._size <= bound and len(self._entries) - len(removed) <= limits.CACHED_OBJECTS:
                break
            if digest not in self._pins:
                removed.append(digest)
                self._size -= entry.size
        for digest in removed:
            del self._entries[digest]
            self._delete(self._directory / digest)
        if listed := [digest for digest in removed if digest in self._listed]:
            self._listed.difference_update(listed)
            self._report(wire.Cached(removed=listed))

    def _delete(self, path: Path) -> None:
        if path.is_dir():  # it may hold many files, and its name may be needed again at once
            aside = path.replace(self._directory / f"{os.urandom(16).hex()}.evicted")
            asyncio.get_running_loop().run_in_executor(None, remove_directory, aside)
        else:
            path.unlink(missing_ok=True)
