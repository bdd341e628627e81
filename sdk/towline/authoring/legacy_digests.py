"""Computes the digest that release 0.1 put in a pickled function's name, so that a retry can match it."""

import hashlib
import pickle
import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from towline.authoring.extraction import imported_inside
from towline.authoring.tasks import Task
from towline.capture.decorated import Decorated
from towline.capture.origins import import_path, nested_code
from towline.pickling import cloudpickle

# A dataclass makes its docstring from reprs, which may hold addresses or sets.
_NOT_CONTENT = (
    "__dict__",
    "__doc__",
    "__weakref__",
    "__module__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
)


class Fingerprint:
    def __init__(self, value: Any) -> None:
        self.imports: set[str] = set()  # the dotted names of the importable things that it uses
        # This keeps each object alive, so that its id is not reused.
        self._seen: dict[int, tuple[object, bytes]] = {}
        try:
            self.digest = self._of(value).hex()
        except Exception:  # too deep, or only cloudpickle knows how; this costs reuse, and nothing else
            self.digest = hashlib.sha256(cloudpickle.dumps(value)).hexdigest()

    def _of(self, value: Any) -> bytes:
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).digest()
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return hashlib.sha256(pickle.dumps(value, protocol=4)).digest()
        if type(value) is tuple:  # which of two equal constants is the same object varies
            return self._joined(value, map(self._of, value))
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, str(getattr(value, "__qualname__", "cycle")).encode())
            if type(value) in (set, frozenset):
                digest = self._joined(value, sorted(map(self._of, value)))
            else:
                digest = self._joined(value, map(self._of, self._parts(value)))
            self._seen[id(value)] = (value, digest)
        return self._seen[id(value)][1]

    def _joined(self, value: Any, digests: Iterable[bytes]) -> bytes:
        return hashlib.sha256(b"".join([type(value).__name__.encode(), *digests])).digest()

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, dict):
            return list(value.items() if type(value) is dict else value)
        if isinstance(value, ModuleType):
            self.imports.add(value.__name__)
            return [value.__name__]
        if path := import_path(value):
            self.imports.add(".".join(path))
            return path
        if isinstance(value, Decorated):
            return [value.fn, value.fields if isinstance(value, Task) else vars(value)["options"]]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            shape = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags)
            names = (value.co_names, value.co_varnames, value.co_freevars)
            return [value.co_code, value.co_consts, value.co_exceptiontable, shape, names]
        if isinstance(value, type):
            if value.__module__ == "builtins":
                return [value.__name__]
            members = sorted((name, each) for name, each in vars(value).items() if name not in _NOT_CONTENT)
            return [value.__name__, value.__bases__, members]
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]

    def _function(self, function: FunctionType) -> list[Any]:
        names = {name for code in nested_code(function.__code__) for name in code.co_names}
        used: list[tuple[str, Any]] = []
        for name in sorted(names):
            value = function.__globals__.get(name)
            if isinstance(value, ModuleType):
                self.imports |= set(_attributes(value, names)) or {value.__name__}
                used.append((name, value.__name__))
            elif name in function.__globals__:
                used.append((name, value))
        self.imports |= imported_inside(function.__code__)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]


def _attributes(module: ModuleType, names: set[str]) -> Iterable[str]:
    """The members of a module, and of its submodules, that code with these names may use."""
    for name in names & vars(module).keys():
        inner = sys.modules.get(f"{module.__name__}.{name}")
        yield from (inner and list(_attributes(inner, names))) or [f"{module.__name__}.{name}"]
