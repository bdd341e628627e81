"""Finds out whether an item looks at its index. Only if it does not is its result good at any position."""

import os
from collections.abc import Callable
from typing import Any

from towline.context import TaskMetadata

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


def _revealing(name: str, *, by_key: bool = False) -> Callable[..., Any]:
    def method(self: "IndexWatch", *args: Any) -> Any:
        self.was_read |= not by_key or args[:1] == ("index",)
        return getattr(dict, name)(self, *args)

    return method


class IndexWatch(dict[str, Any]):
    """An attempt's metadata. Each way to read all of it counts as a look at the index."""

    def __init__(self, metadata: TaskMetadata) -> None:
        super().__init__(metadata)
        self.was_read, self._forks = False, _forks

    @property
    def is_index_seen(self) -> bool:
        """A forked process has its own copy of the metadata, and may have read that."""
        return self.was_read or self._forks != _forks

    __getitem__ = _revealing("__getitem__", by_key=True)
    get = _revealing("get", by_key=True)
    pop = _revealing("pop", by_key=True)
    setdefault = _revealing("setdefault", by_key=True)
    __iter__ = _revealing("__iter__")
    __repr__ = _revealing("__repr__")
    __eq__ = _revealing("__eq__")
    __ne__ = _revealing("__ne__")
    __or__ = _revealing("__or__")
    __ror__ = _revealing("__ror__")
    copy = _revealing("copy")
    items = _revealing("items")
    values = _revealing("values")
    popitem = _revealing("popitem")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)
