"""Lets a task hand the script's functions and classes to `multiprocessing`.

A forked process has them already. A spawned one has no script to import, and so gets their definitions.
"""

import os
import sys
import tempfile
from pathlib import Path
from types import FunctionType
from typing import IO, Any

from towline.capture import definitions, namespaces, reducers
from towline.capture.namespaces import MAIN
from towline.capture.origins import import_path, is_by_value, undecorated
from towline.protocol import limits

_INLINE_BYTES = 64 * limits.KIB  # a pool pickles its function again for each piece of work

_loaded: dict[bytes | str, Any] = {}


def install() -> None:
    """Extend the pickler of `multiprocessing`. `multiprocessing.reduction` must be imported already."""
    sys.modules["multiprocessing.reduction"].ForkingPickler.reducer_override = _reduce


def _reduce(_: object, value: Any) -> Any:
    if isinstance(value, type):
        if not is_by_value(value):
            return NotImplemented
        return load_class, (definitions.class_key(value), _definition(value))
    if type(value) not in (FunctionType, reducers.CACHE) or import_path(value):
        return NotImplemented
    is_named = undecorated(namespaces.script().get(value.__qualname__)) is value
    return load_function, (value.__qualname__ if is_named else "", _definition(value))


def _definition(value: Any) -> bytes | str:
    sent: dict[int, tuple[Any, bytes | str, IO[bytes] | None]] = namespaces.process.for_pools
    if id(value) not in sent:
        data = definitions.dumps(value, as_sent=False)
        if len(data) <= _INLINE_BYTES:
            sent[id(value)] = value, data, None
        else:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the task)
            file.write(data)
            file.flush()
            sent[id(value)] = value, f"/proc/{os.getpid()}/fd/{file.fileno()}?{os.urandom(8).hex()}", file
    return sent[id(value)][1]


def _load(definition: bytes | str) -> Any:
    if definition not in _loaded:
        data = definition if isinstance(definition, bytes) else Path(definition.split("?")[0]).read_bytes()
        _loaded[definition] = definitions.load_all(data)[0]
    return _loaded[definition]


def _serve() -> None:
    if namespaces.process.script is None:
        namespaces.serve({"__name__": MAIN})
        install()


def load_class(key: str, definition: bytes | str) -> Any:
    _serve()
    return definitions.known_class(key) or _load(definition)


def load_function(name: str, definition: bytes | str) -> Any:
    _serve()
    if name not in namespaces.script():
        function = _load(definition)
        return undecorated(namespaces.script().setdefault(name, function)) if name else function
    return undecorated(namespaces.script()[name])
