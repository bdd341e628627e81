"""Finds the executor that a task names."""

import functools
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

from towline.executors.base import Executor
from towline.protocol.references import suggest

ENTRY_POINTS = "towline.executors"

_BUILT_IN = {
    "default": "towline.executors:Executor",
    "covalent": "towline.executors.covalent:CovalentExecutor",
}


class ExecutorNotFound(Exception):
    """No executor has the given name."""


def load_executor(
    use: str, options: Mapping[str, Any] | None = None, source: Mapping[str, Any] | None = None
) -> Executor:
    """The instance for `use` and `options`, which later calls get too.

    `use` is `module:Class`, a name in `source` (the globals of `spec.source`), or an entry point's name.
    """
    found = (source or {}).get(use)
    if not _is_executor(found):
        found = _find(use)
    if not _is_executor(found):
        raise ExecutorNotFound(f"the executor {use!r} is not a subclass of towline.executors.Executor")
    return _instance(found, json.dumps(options or {}, sort_keys=True))


def _is_executor(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, Executor)


@functools.lru_cache(maxsize=256)
def _instance(kind: type[Executor], options: str) -> Executor:
    return kind(**json.loads(options))


def _find(use: str) -> Any:
    if ":" in use or use in _BUILT_IN:
        try:
            return pkgutil.resolve_name(_BUILT_IN.get(use, use))
        except (AttributeError, ValueError) as error:
            raise ExecutorNotFound(f"the executor {use!r} was not found: {error}") from error

    from importlib.metadata import entry_points  # slow to import

    registered = entry_points(group=ENTRY_POINTS)
    if use in registered.names:
        return registered[use].load()
    known = sorted({*_BUILT_IN, *registered.names})
    raise ExecutorNotFound(
        f"no executor is named {use!r}{suggest(use, known)}; this worker has {', '.join(known)}. "
        "Install the package that provides it, define the class in spec.source, or write module:Class"
    )
