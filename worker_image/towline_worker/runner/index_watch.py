"""Detects whether an item reads its index. If it does not, its cached result is valid at any index."""

import os
from collections.abc import Callable
from typing import Any

from towline.context import TaskMetadata

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


def _tracked(name: str, *, by_key: bool = False) -> Callable[..., Any]:
    def method(self: "IndexWatch", *args: Any) -> Any:
        self.was_read |= not by_key or args[:1] == ("index",)
        return getattr(dict, name)(self, *args)

    return method


class IndexWatch(dict[str, Any]):
    """An attempt's metadata. Any operation that exposes the whole dict counts as reading the index."""

    def __init__(self, metadata: TaskMetadata) -> None:
        super().__init__(metadata)
        self.was_read, self._forks = False, _forks

    @property
    def is_index_seen(self) -> bool:
        """A fork counts as a read too, since the child may have read its own copy of the metadata."""
        return self.was_read or self._forks != _forks

    __getitem__ = _tracked("__getitem__", by_key=True)
    get = _tracked("get", by_key=True)
    pop = _tracked("pop", by_key=True)
    setdefault = _tracked("setdefault", by_key=True)
    __iter__ = _tracked("__iter__")
    __repr__ = _tracked("__repr__")
    __eq__ = _tracked("__eq__")
    __ne__ = _tracked("__ne__")
    __or__ = _tracked("__or__")
    __ror__ = _tracked("__ror__")
    copy = _tracked("copy")
    items = _tracked("items")
    values = _tracked("values")
    popitem = _tracked("popitem")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self.copy(),)
