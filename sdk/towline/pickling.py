"""The cloudpickle that Towline uses.

A task's image may have a version that cannot read what ours writes, so there the runtime brings ours under a
second name. Pickles name the copy that made them, and are loaded with the copy that is here.
"""

import io
import pickle
import sys
from collections.abc import Iterable
from functools import partial
from typing import IO, Any

try:
    import towline_cloudpickle as cloudpickle
except ImportError:
    import cloudpickle

__all__ = ["Unpickler", "cloudpickle", "load", "loads"]


class Unpickler(pickle.Unpickler):
    """Loads a class that cloudpickle copied as this process's own class, if it has one, unchanged."""

    def __init__(self, file: IO[bytes], buffers: Iterable[memoryview] = ()) -> None:
        super().__init__(file, buffers=buffers)
        self._own: list[type] = []

    def find_class(self, module: str, name: str, /) -> Any:
        package, dot, rest = module.partition(".")
        if package not in ("cloudpickle", "towline_cloudpickle"):
            return super().find_class(module, name)
        found = super().find_class(cloudpickle.__name__ + dot + rest, name)
        return partial(_REPLACEMENTS[name], self._own, found) if name in _REPLACEMENTS else found


def _own_or_new(own: list[type], make: Any, arguments: tuple[Any, ...], module: str, name: str) -> Any:
    kind = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(arguments[-2])
    if kind is None and module == "__main__":
        kind = getattr(sys.modules[module], name, None)
    if not isinstance(kind, type) or kind.__module__ != module:
        return make(*arguments)
    own.append(kind)
    return kind


def _class(own: list[type], make: Any, *arguments: Any) -> Any:
    return _own_or_new(own, make, arguments, arguments[3].get("__module__"), arguments[1])


def _enum(own: list[type], make: Any, *arguments: Any) -> Any:
    return _own_or_new(own, make, arguments, arguments[4], arguments[2])


def _fill(own: list[type], fill: Any, kind: type, state: Any) -> Any:
    return kind if any(each is kind for each in own) else fill(kind, state)


_REPLACEMENTS: dict[str, Any] = {
    "_make_skeleton_class": _class,
    "_make_skeleton_enum": _enum,
    "_class_setstate": _fill,
}


def load(file: IO[bytes]) -> Any:
    return Unpickler(file).load()


def loads(data: bytes) -> Any:
    return load(io.BytesIO(data))
