"""A digest that equal Python values share, whichever process pickled them.

A pickle's bytes depend on the order in which a set iterates, on which equal parts are one object, and on
where a class was defined. This digest depends on none of those. It does depend on the code of the user's own
classes and functions in the value, since whoever receives the value can run that code.
"""

import functools
import hashlib
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from towline.capture.decorated import building
from towline.data import buffers
from towline.pickling import cloudpickle
from towline.protocol import limits

_PLAIN = frozenset((NoneType, bool, int, float, str, bytes, tuple, list, dict))
_CODE = (type, FunctionType, ModuleType, CodeType)
_CODE_BYTES = 16 * limits.MIB
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

# These members of a class hold addresses, line numbers or caches, or follow from its other members.
_NOT_CONTENT = (
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__pydantic_core_schema__",
    "__pydantic_parent_namespace__",
    "__pydantic_serializer__",
    "__pydantic_setattr_handlers__",
    "__pydantic_validator__",
    "__signature__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
    "_inverted_",
    "_value2member_map_",
)

_walked: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_walked_for: WeakKeyDictionary[Any, WeakKeyDictionary[Any, str]] = WeakKeyDictionary()  # by builder


class Identity(NamedTuple):
    digest: str
    paths: list[str]  # of each `pathlib.Path` in the value that leads out of a task's working directory


def identify(value: Any, budget: int) -> Identity | None:
    """A value's digest and paths.

    None if it has a cycle, or takes over `budget` bytes with each shared part written out.
    """
    walk = _Walk(budget)
    try:
        return Identity(walk.digest(value)[:32], sorted(walk.paths))
    except Exception:  # a value's own methods may raise anything, and this costs only a miss in the cache
        return None


def outside_path(value: Any) -> str | None:
    """The text of `value` if it is a `Path` that does not depend on the working directory."""
    return text if isinstance(value, Path) and (text := str(value)).startswith(("/", "~")) else None


class _Walk:
    def __init__(self, budget: int, *, in_code: bool = False) -> None:
        self.budget = budget
        self.paths: set[str] = set()
        self._in_code = in_code
        self._seen: dict[int, tuple[Any, str]] = {}  # the object is held so that its id stays its own

    def digest(self, value: Any) -> str:
        sink = _Hash(self)
        pickler = _Pickler(sink, protocol=5)
        pickler.fast, pickler.walk = True, self  # `fast` turns the memo off
        pickler.dump(value)
        return sink.hash.hexdigest()

    def of_set(self, value: set[Any] | frozenset[Any]) -> Any:
        members = sorted(repr(each) if type(each) in (str, int) else self.digest(each) for each in value)
        return type(value), members, getattr(value, "__dict__", None)

    def of_code(self, code: Any) -> str:
        if id(code) not in self._seen:
            self._seen[id(code)] = code, _name(code)  # recursive references to it use its name
            if not _is_installed(code):
                self._seen[id(code)] = (
                    code,
                    self.digest(_parts(code)) if self._in_code else _digest_of_user_code(code),
                )
        return self._seen[id(code)][1]


class _Hash:
    def __init__(self, walk: _Walk) -> None:
        self.hash, self._walk = hashlib.sha256(), walk

    def write(self, chunk: bytes | pickle.PickleBuffer) -> None:
        data = chunk.raw() if isinstance(chunk, pickle.PickleBuffer) else chunk
        self._walk.budget -= len(data)
        if self._walk.budget < 0:
            raise OverflowError("the value is too large to compare")
        self.hash.update(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    walk: _Walk

    def reducer_override(self, value: Any) -> Any:
        return buffers.reduce_array(value) or super().reducer_override(value)

    def persistent_id(self, value: Any) -> Any:
        """What to write in place of `value`. Unlike `reducer_override`, this is asked about sets too."""
        if type(value) in _PLAIN:
            return None
        if isinstance(value, _CODE):
            return self.walk.of_code(value)
        if isinstance(value, set | frozenset) and type(value).__reduce__ in _SET_REDUCERS:
            return self.walk.of_set(value)
        if path := outside_path(value):
            self.walk.paths.add(path)
        elif type(value) is _CACHED_FUNCTION:
            return self.walk.of_code(value.__wrapped__)
        return None


_SET_REDUCERS = (set.__reduce__, frozenset.__reduce__)
_CACHED_FUNCTION = type(functools.cache(len))


def _name(code: Any) -> str:
    return f"{getattr(code, '__module__', '')}:{getattr(code, '__qualname__', getattr(code, '__name__', ''))}"


def _module_of(code: Any) -> ModuleType | None:
    """The module in which a class or function is found under its name."""
    if isinstance(code, ModuleType):
        return code
    found: Any = (module := sys.modules.get(getattr(code, "__module__", None) or ""))
    for name in getattr(code, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return module if found is code else None


def _is_installed(code: Any) -> bool:
    """Whether code comes from a library. It then counts only by name, since the image fixes its version."""
    if isinstance(code, type) and code.__module__ == "builtins":
        return True
    return (module := _module_of(code)) is not None and _is_library(module)


@functools.lru_cache(maxsize=1024)
def _is_library(module: ModuleType) -> bool:
    package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    if package in ("towline", "towline_worker") or file.startswith(_STANDARD_LIBRARY):
        return True
    return "-packages/" in file or (not file and package in sys.stdlib_module_names)


def _digest_of_user_code(code: Any) -> str:
    """A map's values name the same few classes again and again, so each is walked once.

    A script or a notebook may change its classes, so that holds only while one workflow is built.
    """
    builder = building.get()
    known = _walked if builder is None else _walked_for.setdefault(builder, WeakKeyDictionary())
    if code in known:
        return known[code]
    module = _module_of(code)
    is_importable = module is not None and module.__name__ != "__main__"
    try:
        digest = _Walk(_CODE_BYTES, in_code=True).of_code(code)
    except Exception:  # it uses something that cannot be pickled, such as a lock
        if not (module and is_importable):
            raise
        digest = _name(code) + _file_digest(module)
    if is_importable or isinstance(code, type):
        known[code] = digest
    return digest


def _file_digest(module: ModuleType) -> str:
    return hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest() if module.__file__ else ""


def _parts(code: Any) -> list[Any]:
    if isinstance(code, ModuleType):
        return [code.__name__, _file_digest(code)]
    if isinstance(code, CodeType):
        shape = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_freevars
        return [code.co_code, code.co_consts, code.co_exceptiontable, shape, names]
    if isinstance(code, type):
        members = sorted(each for each in vars(code).items() if each[0] not in _NOT_CONTENT)
        return [_name(code), type(code), code.__bases__, members]
    cells = []
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            cells.append(cell.cell_contents)
    scope = code.__globals__
    names_used = sorted(set(_names_in(code.__code__)) & scope.keys() - {"__file__"})
    home = sys.modules.get(scope.get("__name__", ""))
    used = [] if home and _is_library(home) else [(name, scope[name]) for name in names_used]
    return [_name(code), code.__code__, code.__defaults__, code.__kwdefaults__, vars(code), cells, used]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
