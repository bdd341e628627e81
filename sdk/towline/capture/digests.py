"""Digests of objects and code. Unlike a pickle's bytes, they ignore lines, files and hash seeds."""

import __future__

import enum
import hashlib
import inspect
import marshal
import typing
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

from towline.capture import reducers
from towline.capture.decorated import Decorated
from towline.capture.origins import ATOMS, import_path, is_by_value, is_generator
from towline.pickling import cloudpickle

# A dataclass makes its docstring from reprs, which may hold addresses; pydantic's schemas hold them too.
_NOT_CONTENT = (
    "__doc__",
    "__module__",
    "__firstlineno__",
    "__slotnames__",
    "__static_attributes__",
    "__signature__",
    "__pydantic_core_schema__",
    "__pydantic_validator__",
    "__pydantic_serializer__",
    "__pydantic_parent_namespace__",
    "__pydantic_setattr_handlers__",
    "_abc_impl",
    "_value2member_map_",
    "_inverted_",
)


class Digest:
    """The digest of a value, without the globals that its functions use or the members of its classes.

    It lists the code that it finds, so that the caller can inspect that too. Raises what pickling would.
    """

    def __init__(self, value: Any) -> None:
        self.functions: list[FunctionType] = []  # pickled by value
        self.classes: list[type] = []  # pickled by value
        self.imported: list[Any] = []  # functions, classes and modules
        self.cells: list[tuple[str, CellType]] = []
        self.generators: list[Any] = []
        # This keeps each object alive, so that its id is not reused.
        self._seen: dict[int, tuple[object, bytes]] = {}
        try:
            self.text = self._of(value).hex()
        except RecursionError:  # the C pickler goes deeper; this costs reuse, and nothing else
            self.text = hashlib.sha256(cloudpickle.dumps(value)).hexdigest()
        del self._seen

    def _of(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (bytes, bytearray):
            return hashlib.sha256(value).digest() + kind.__name__.encode()
        if kind in ATOMS or (kind in (list, tuple) and ATOMS.issuperset(map(type, value))):
            return hashlib.sha256(marshal.dumps(value, 2)).digest()  # version 2 ignores what is interned
        if kind is tuple:  # which of two equal constants is the same object varies
            return _joined(value, map(self._of, value))
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, b"cycle")
            if kind in (set, frozenset):
                digests: Iterable[bytes] = sorted(map(self._of, value))
            else:
                digests = map(self._of, self._parts(value))
            self._seen[id(value)] = (value, _joined(value, digests))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, dict):
            return [list(value), list(value.values())] if kind is dict else value
        if issubclass(kind, ModuleType):
            self.imported.append(value)
            return [value.__name__]
        if issubclass(kind, type) and is_by_value(value):
            self.classes.append(value)
            return [value.__module__, value.__qualname__]
        if issubclass(kind, type) or (callable(value) and import_path(value)):
            self.imported.append(value)
            return [value.__module__, value.__qualname__]
        if issubclass(kind, Decorated):
            return [value.fn, getattr(value, "fields", None), getattr(value, "options", None)]
        if kind is CodeType:
            flags = value.co_flags & ~(inspect.CO_NESTED | __future__.annotations.compiler_flag)
            shape = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, flags)
            names = (value.co_names, value.co_varnames, value.co_freevars)
            return [value.co_code, value.co_consts, value.co_exceptiontable, shape, names]
        if kind is CellType:
            return contents_of(value)
        if kind is typing.TypeVar:
            return [value.__name__]
        if not (reduced := reducers.reduce_variable(value)):
            if kind is FunctionType:
                self.functions.append(value)
                self.cells += zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                defaults = (value.__defaults__, value.__kwdefaults__)
                return [value.__code__, value.__name__, defaults, value.__closure__, vars(value)]
            if is_generator(value):
                self.generators.append(value)
                if is_unseeded(value):
                    return []
            reduce = cloudpickle.Pickler.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [kind, reduced]
        if issubclass(kind, set | frozenset):
            return [kind, set(value), *reduced[2:3]]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _joined(value: Any, digests: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join([type(value).__name__.encode(), *digests])).digest()


def is_unseeded(generator: Any) -> bool:
    """Whether a NumPy generator was made with no seed, in which case NumPy takes 128 random bits as one."""
    bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
    entropy = getattr(getattr(bits, "seed_seq", None), "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > 96


def contents_of(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def members_of(kind: type) -> dict[str, Any]:
    """What the body of a class has defined, and what has been set on it since."""
    found = {
        name: value
        for name, value in sorted(vars(kind).items())
        if name not in _NOT_CONTENT and type(value) not in (MemberDescriptorType, GetSetDescriptorType)
    }
    if issubclass(kind, enum.Enum):
        found = {name: value for name, value in found.items() if name not in kind.__members__}
        found["_member_map_"] = [
            (name, each.value, extras_of(each)) for name, each in kind.__members__.items()
        ]
    return found


def extras_of(member: enum.Enum) -> dict[str, Any]:
    """What an enum's own `__init__` has set."""
    return {name: value for name, value in vars(member).items() if not (name[0] == name[-1] == "_")}


def try_digest(value: Any) -> Digest | None:
    """The digest of a value, or None if it cannot be pickled."""
    try:
        return Digest(value)
    except Exception:
        return None
