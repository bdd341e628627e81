"""Quick checksums of variables, which show whether one has been changed in place between two calls."""

import hashlib
import pickle
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from towline.authoring.nested_objects import held_by
from towline.capture import definitions, reducers
from towline.capture.decorated import Decorated
from towline.capture.origins import import_path

_ALIASED_BYTES = 64 * 1024


class _HashingPickler(pickle.Pickler):
    """Hashes values quickly with the C pickler. Code counts only by its address."""

    def __init__(self, limit: float) -> None:
        self.hash, self.size, self._limit = hashlib.sha1(usedforsecurity=False), 0, limit
        super().__init__(SimpleNamespace(write=self._write), protocol=5)

    def _write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.size += len(view)
        if self.size > self._limit:
            raise OverflowError
        self.hash.update(view)

    def reducer_override(self, value: Any) -> Any:
        if value is int:
            return NotImplemented
        kind = type(value)
        if kind is FunctionType and not import_path(value):
            return int, (id(value),), [held_by(value), vars(value)]
        if issubclass(kind, Decorated):
            return int, (id(value),), [value.fn]
        if issubclass(kind, type | FunctionType | ModuleType | reducers.CACHE):
            return int, (id(value),)
        try:
            reduce = definitions.CodePickler.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(5)
        except Exception:
            return int, (id(value),)
        return (int, (id(value),)) if isinstance(reduced, str) else (int, (reduced[1],), *reduced[2:5])


def checksum(values: list[Any]) -> tuple[bytes, int]:
    """A checksum of these values, and the number of bytes that were hashed."""
    if not values:
        return b"", 0
    pickler = _HashingPickler(float("inf"))
    with suppress(RecursionError):
        pickler.dump(values)
    return pickler.hash.digest(), pickler.size


def is_small(value: Any) -> bool:
    try:
        _HashingPickler(_ALIASED_BYTES).dump(value)
    except (OverflowError, RecursionError):
        return False
    return True
