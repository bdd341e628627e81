"""How to pickle the things that scripts commonly hold, and that cloudpickle refuses or copies wrongly."""

import functools
import importlib
import random
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from towline.capture.decorated import Decorated
from towline.capture.origins import import_path, singleton_path, undecorated

CACHE = type(functools.cache(len))
_MADE_AFRESH: dict[type, Callable[[], Any]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
    threading.local: threading.local,
    random.SystemRandom: random.SystemRandom,
}


def reduce(value: Any) -> Any:
    """What `__reduce__` would give, or None to leave the value to pickle."""
    kind = type(value)
    if kind is FunctionType or kind is CACHE:
        if path := import_path(value):
            is_behind_task = isinstance(member(*path), Decorated)
            return (function_of, path) if is_behind_task else None
        if kind is CACHE:
            return cached, (value.__wrapped__, value.cache_parameters())
        if registry := dispatch_registry(value):
            return dispatching, (value.__wrapped__,), registry, None, None, register_all
    elif kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    elif path := singleton_path(value):
        return member, path
    return None


def reduce_variable(value: Any) -> Any:
    """Like `reduce`, for a variable of code and not an argument or result.

    Locks are made anew in each process.
    """
    if type(value) in _MADE_AFRESH and not getattr(value, "__dict__", {}).keys() - {"gauss_next"}:
        return afresh, (list(_MADE_AFRESH).index(type(value)),)
    if type(value) is ContextVar:
        return context_variable, (value.name, *_current(value))
    return reduce(value)


def _current(variable: ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def dispatch_registry(function: FunctionType) -> dict[type, Any] | None:
    """The implementations of a `functools.singledispatch` function."""
    is_dispatcher = function.__globals__ is vars(functools) and "registry" in vars(function)
    return dict(vars(function)["registry"]) if is_dispatcher else None


def member(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def function_of(module: str, name: str) -> Any:
    return undecorated(member(module, name))


def afresh(kind: int) -> Any:
    return list(_MADE_AFRESH.values())[kind]()


def context_variable(name: str, *value: Any) -> ContextVar[Any]:
    return ContextVar(name, default=value[0]) if value else ContextVar(name)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dispatching(function: Callable[..., Any]) -> Any:
    return functools.singledispatch(function)


def register_all(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
