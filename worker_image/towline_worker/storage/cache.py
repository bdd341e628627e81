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
from towline.store.mtime_checksums import MtimeChecksums, SizeAndMtime, size_and_mtime
from towline_worker.runner.directories import remove_directory
from towline_worker.storage.neighbours import Neighbours
from towline_worker.storage.store import OnStall, StoreClient, TransferRejected, retry_transfer

_DOWNLOADS = 3  # tries for an object that arrives damaged
_MEASURABLE_BYTES = limits.MIB  # a smaller download says more about latency than about bandwidth


@dataclass(slots=True)
class CachedFile:
    size: int
    seen: SizeAndMtime | None = None  # of an object's file, when it was last known to be whole
    is_damaged: bool = False  # and so no longer in the cache
    stored_for: str | None = None  # the Dispatch last known to have it in the store


class Cache:
    """A method that takes `pins` adds the digest to it. The file then stays until `release(pins)`."""

    def __init__(
        self,
        directory: Path,
        bound: int,
        store: StoreClient,
        report: Callable[[wire.Cached], None],
        checksums: MtimeChecksums,
        neighbours: Neighbours,
    ):
        directory.mkdir()
        self._directory = directory
        self._bound = bound
        self._store = store
        self._report = report
        self._checksums, self._neighbours = checksums, neighbours
        self._entries: dict[str, CachedFile] = {}  # least recently used first
        self._listed: set[str] = set()  # the digests reported to the operator, which are limited in number
        self._size = 0
        self._pins: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def digests(self) -> list[str]:
        return [digest for digest in self._entries if digest in self._listed]

    async def fetch(self, dispatch: str, digest: str, pins: set[str], on_stall: OnStall) -> Path:
        """Return the object's file, waiting while the store is unavailable. Raises `TransferRejected`."""
        self._pin(digest, pins)
        if not self._is_intact(digest):
            await retry_transfer(lambda: self._download(dispatch, digest), on_stall)
        return self._directory / digest

    async def adopt(self, digest: str, file: Path, pins: set[str]) -> None:
        """Move a file that a task has written into the cache."""
        self._pin(digest, pins)
        if not await self._check(digest):
            self._checksums.mark(file, digest)
            self._add(digest, file)

    async def find_damaged(self, used: dict[str, CachedFile]) -> str | None:
        """Which of these pinned objects has been damaged since its `entry` was taken."""
        for digest, entry in list(used.items()):
            if self._entries.get(digest) is entry:
                await self._check(digest)
            if entry.is_damaged:
                return digest
        return None

    def entry(self, digest: str) -> CachedFile:
        return self._entries[digest]

    def find(self, name: str, pins: set[str]) -> Path | None:
        """What `keep` was given under this name, if it is still here."""
        self._pin(name, pins)
        return self._directory / name if name in self._entries else None

    def keep(self, name: str, path: Path, size: int, pins: set[str]) -> Path:
        """Move a file or directory that is not of the store into the cache. The name looks like a digest."""
        self._pin(name, pins)
        kept = path.replace(self._directory / name)
        self._entries[name] = CachedFile(size)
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

    def _is_intact(self, digest: str) -> bool:
        """Whether the object is here, and its file has not changed since it was last checked."""
        entry = self._entries.get(digest)
        return entry is not None and entry.seen == size_and_mtime(self._directory / digest)

    async def _check(self, digest: str) -> bool:
        """Whether the object is here and whole. A file that is not is dropped."""
        if digest not in self._entries or self._is_intact(digest):
            return digest in self._entries
        path, entry = self._directory / digest, self._entries[digest]
        # Another run may have marked it anew.
        if await asyncio.to_thread(self._checksums.verify, path, digest):
            entry.seen = size_and_mtime(path)
            return True
        entry.is_damaged = True
        if self._entries.get(digest) is entry:
            self._remove([digest])
        return False

    async def _download(self, dispatch: str, digest: str) -> None:
        async with self._locks.setdefault(digest, asyncio.Lock()), self._neighbours.taking_turns(digest):
            if await self._check(digest):
                return
            for attempt in range(_DOWNLOADS):
                draft = self._directory / f"{os.urandom(16).hex()}.partial"
                try:
                    if not attempt and await self._take_from_neighbour(digest, draft):
                        return
                    if await self._take_from_store(dispatch, digest, draft):
                        return
                except OSError as error:
                    if error.errno == errno.ENOSPC:
                        self._evict(0)
                    raise
                finally:
                    draft.unlink(missing_ok=True)
        raise TransferRejected("its content does not match its digest, so the store's copy is damaged")

    async def _take_from_neighbour(self, digest: str, draft: Path) -> bool:
        if not self._neighbours.link(self._directory / digest, draft):
            return False
        if is_whole := await asyncio.to_thread(self._checksums.verify, draft, digest):
            self._add(digest, draft)
        draft.unlink(missing_ok=True)
        return is_whole

    async def _take_from_store(self, dispatch: str, digest: str, draft: Path) -> bool:
        began = time.monotonic()
        found = await self._store.get(dispatch, layout.object_name(digest), draft)
        if found == digest:
            self._checksums.mark(draft, digest)
        elif found or not await asyncio.to_thread(self._checksums.verify, draft, digest):
            return False
        self._add(digest, draft, time.monotonic() - began).stored_for = dispatch
        return True

    def _add(self, digest: str, file: Path, seconds: float | None = None) -> CachedFile:
        if digest in self._entries:  # a task has written it meanwhile
            return self._entries[digest]
        seen = size_and_mtime(file.replace(self._directory / digest))
        assert seen
        entry = self._entries[digest] = CachedFile(seen[0], seen)
        self._size += entry.size
        bandwidth = entry.size / seconds if seconds and entry.size >= _MEASURABLE_BYTES else None
        self._evict(self._bound)
        if digest in self._entries and len(self._listed) < limits.CACHED_OBJECTS:
            self._listed.add(digest)
            self._report(wire.Cached(added=[digest], bandwidth=bandwidth))
        return entry

    def _evict(self, bound: int) -> None:
        removed: list[str] = []
        size = self._size
        for digest, entry in self._entries.items():
            if size <= bound and len(self._entries) - len(removed) <= limits.CACHED_OBJECTS:
                break
            if digest not in self._pins:
                removed.append(digest)
                size -= entry.size
        self._remove(removed)

    def _remove(self, removed: list[str]) -> None:
        for digest in removed:
            self._size -= self._entries.pop(digest).size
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
