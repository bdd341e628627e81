"""A small cache that threads share."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class LruCache(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        return self._entries.get(key)

    def get_or_create(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            entries = self._entries
            found = entries[key] = entries.pop(key) if key in entries else make()
            if len(entries) > self._size:
                del entries[next(iter(entries))]
            return found

    def discard(self, is_stale: Callable[[T], bool]) -> None:
        with self._lock:
            self._entries = {key: each for key, each in self._entries.items() if not is_stale(each)}
