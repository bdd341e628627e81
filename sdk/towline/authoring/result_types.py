"""What a task's return annotation says about the parts of its result."""

import dataclasses
import functools
import inspect
import types
import typing
from collections import abc
from contextlib import suppress
from typing import Any

from towline.protocol.references import Path


class ResultTypes:
    """Annotations are read only when a workflow unpacks a result, or asks for a field."""

    def __init__(self) -> None:
        self._functions: dict[str, tuple[Any, bool]] = {}

    def add(self, task: str, function: Any, *, is_list: bool) -> None:
        self._functions[task] = function, is_list

    def _at(self, task: str, path: Path) -> Any:
        function, is_list = self._functions.get(task, (None, False))
        kind = _returned_by(function)
        return functools.reduce(_part, path, types.GenericAlias(list, kind) if is_list else kind)

    def has_field(self, task: str, path: Path, name: str) -> bool:
        return name in _fields(self._at(task, path))

    def length(self, task: str, path: Path) -> int | None:
        """None unless the annotation shows a tuple of a fixed length."""
        return len(found) if (found := _elements(self._at(task, path))) else None


def _hints(holder: Any) -> dict[str, Any]:
    with suppress(Exception):  # it may name something that is imported only for type checkers
        return typing.get_type_hints(holder)
    return dict(getattr(holder, "__annotations__", {}))


def _returned_by(function: Any) -> Any:
    """The type that calling it gives, or None."""
    if isinstance(function, type):
        return function
    with suppress(Exception):
        function = inspect.unwrap(getattr(function, "func", function))
        holder = types.SimpleNamespace(__annotations__={"it": function.__annotations__["return"]})
        return typing.get_type_hints(holder, function.__globals__)["it"]
    return None


def _fields(kind: Any) -> dict[str, Any]:
    """The fields of a dataclass or a named tuple that a path can pick, with their types."""
    kind = typing.get_origin(kind) or kind
    if not isinstance(kind, type):
        return {}
    names = getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "__getitem__"):  # a path would call that
        names = [each.name for each in dataclasses.fields(kind)]
    hints = _hints(kind) if names else {}
    return {name: hints.get(name) for name in names}


def _elements(kind: Any) -> list[Any] | None:
    """The types in a tuple of a fixed length, or None if it is no such tuple."""
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is tuple:
        return list(parts) if parts and Ellipsis not in parts else None
    is_tuple = isinstance(origin, type) and issubclass(origin, tuple)
    return list(_fields(origin).values()) or None if is_tuple else None


def _part(kind: Any, step: str | int) -> Any:
    """The type at one step of a path, or None."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(step, int) and (fixed := _elements(kind)):
        return fixed[step] if -len(fixed) <= step < len(fixed) else None
    if typing.is_typeddict(kind):
        return _hints(kind).get(str(step))
    if parts and isinstance(origin, type) and issubclass(origin, abc.Mapping):
        return parts[-1]
    if parts and isinstance(origin, type) and issubclass(origin, abc.Sequence) and isinstance(step, int):
        return parts[0]
    return _fields(kind).get(str(step))
