"""Finds the values inside a function, and the user's functions and classes inside any object."""

import functools
import gc
import sys
from collections import deque
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from towline.capture import reducers
from towline.capture.decorated import Decorated
from towline.capture.digests import contents_of
from towline.capture.namespaces import MAIN
from towline.capture.origins import ATOMS, is_own

_CONTAINERS = (dict, list, tuple, set, frozenset, deque, CellType, SimpleNamespace, Decorated, MethodType)
_WRAPPERS = (
    functools.partial,
    functools.cached_property,
    property,
    staticmethod,
    classmethod,
    reducers.CACHE,
)
_SEARCHED_OBJECTS = 20_000


def held_by(function: FunctionType) -> list[Any]:
    """The values in a function's closure and defaults."""
    cells = (value for cell in function.__closure__ or () for value in contents_of(cell))
    return [*cells, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def code_in(values: list[Any]) -> list[Any]:
    """The functions and classes in the user's own objects. This runs none of their code."""
    found, seen, waiting = [], set[int](), deque(values)
    while waiting and len(seen) < _SEARCHED_OBJECTS:
        if (kind := type(value := waiting.popleft())) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            found.append(value)
            waiting += held_by(value)
        elif issubclass(kind, type):
            found += [value] if _is_users(value) else []
        elif _is_users(kind):
            waiting += [kind, *gc.get_referents(value)]
        elif issubclass(kind, _CONTAINERS + _WRAPPERS):
            waiting += (
                [value.fn] if issubclass(kind, Decorated) else gc.get_referents(value)[:_SEARCHED_OBJECTS]
            )
    return found


def _is_users(kind: type) -> bool:
    return kind.__module__ == MAIN or is_own(sys.modules.get(kind.__module__))
