"""Pickles the functions and classes that cannot be imported, so that each process has one of each.

A process that has the class already, as the script itself does, uses its own and leaves it unchanged.
"""

import abc
import builtins
import enum
import importlib
import io
import sys
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from towline import pickling, sources
from towline.capture import namespaces, origins, reducers
from towline.capture.decorated import building
from towline.capture.digests import Digest, contents_of, extras_of, members_of, try_digest
from towline.capture.namespaces import MAIN, Namespace, process
from towline.capture.origins import ATOMS, import_path, is_by_value, undecorated
from towline.pickling import cloudpickle

_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_IN_MODULE = "#in:"
_SEARCHED_PARTS = 1000

_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_keys: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_pickles: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()
_in_build: WeakKeyDictionary[Any, dict[str, type]] = WeakKeyDictionary()  # by builder, then by key
_unfinished: WeakSet[type] = WeakSet()


class Pickled:
    """Unpickles as `load(*arguments)`. The arguments may hold a pickle of their own."""

    def __init__(self, load: Callable[..., Any], *arguments: Any, holds_bytecode: bool = True) -> None:
        self.load, self.arguments, self.holds_bytecode = load, arguments, holds_bytecode

    def __reduce__(self) -> Any:
        return self.load, self.arguments


def reduce_value(value: Any) -> tuple[Any, bool]:
    """For part of an argument or a result: what `__reduce__` would give, and whether that holds bytecode.

    The first is None if cloudpickle should handle the value. A definition is loaded only by a process that
    lacks it.
    """
    kind = type(value)
    if issubclass(kind, type):
        if is_by_value(value):
            return (load_class, (class_key(value), _pickle_of(value))), True
    elif kind is object and (name := script_name(value)):
        return (load_marker, (name,)), False
    elif reduced := reducers.reduce(value):
        return reduced, False
    elif kind is FunctionType and not import_path(value):
        name = script_name(value) if value.__globals__ is namespaces.script() else None
        # The call that takes a function as an argument brings its globals too. A result needs its own.
        if name or building.get():
            return (load_function, (name, Digest(value.__code__).text, dumps(value, as_sent=True))), True
    return None, kind is CodeType or (kind is Pickled and value.holds_bytecode)


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a series of pickles, for `load_all`.

    Data in globals comes after the code, since making an instance or hashing it needs its class complete.
    """

    holds_bytecode = False

    def __init__(self, as_sent: bool = False) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, protocol=5)
        self._as_sent = as_sent
        self._later: list[Pickled] = []
        self._offered: set[namespaces.VariableId] = set()
        self._namespaces: dict[int, Pickled] = {}

    def write(self, value: Any) -> None:
        self.dump(value)
        while self._later:
            self.dump(self._later.pop())

    def sends(self, namespace: Namespace, name: str, value: Any) -> bool:
        return try_digest(value) is not None

    def namespace(self, namespace: Namespace) -> Pickled:
        if id(namespace) not in self._namespaces:
            private = {name: namespace[name] for name in ("__name__", "__package__") if name in namespace}
            self._namespaces[id(namespace)] = Pickled(namespaces.find, namespaces.key_of(namespace), private)
        return self._namespaces[id(namespace)]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type):
            return self._class(value) if is_by_value(value) else super().reducer_override(value)
        if reduced := reducers.reduce_variable(value):
            return reduced
        if kind is FunctionType and not import_path(value):
            return self._function(value)
        if kind is CellType:
            return make_cell, (), contents_of(value), None, None, fill_cell
        if kind is CodeType:
            self.holds_bytecode = True
        elif value is sys.modules[MAIN]:
            return cloudpickle.cloudpickle.subimport, (MAIN,)
        return super().reducer_override(value)

    def _function(self, function: FunctionType) -> Any:
        global_vars, uses = function.__globals__, origins.uses_of(function.__code__)
        now = {}
        for name in uses.globals:
            if name in global_vars and (var_id := (id(global_vars), name)) not in self._offered:
                self._offered.add(var_id)
                value = process.first.get(var_id, global_vars[name]) if self._as_sent else global_vars[name]
                if not self.sends(global_vars, name, value):
                    continue
                if type(value) in ATOMS or isinstance(value, type | FunctionType | ModuleType):
                    now[name] = value
                else:
                    self._later.append(Pickled(namespaces.offer, self.namespace(global_vars), {name: value}))
        held = [
            *map(global_vars.get, uses.globals),
            *(v for c in function.__closure__ or () for v in contents_of(c)),
        ]
        submodules = [
            sys.modules[name]
            for each in held
            if isinstance(each, ModuleType)
            for name in sorted(submodules_used(each.__name__, uses.names))
        ]
        attributes = {name: getattr(function, name) for name in (*_ATTRIBUTES, "__annotations__")}
        state = attributes, vars(function), now, submodules
        parts = function.__code__, self.namespace(global_vars), function.__closure__
        return make_function, parts, state, None, None, fill_function

    def _class(self, kind: type) -> Any:
        self.holds_bytecode = True
        if source := sources.digest_for(kind):
            return sources.load_class, (source, kind.__module__, kind.__qualname__, cloudpickle.dumps(kind))
        members = super().reducer_override(kind)[2][0]
        members = {name: each for name, each in members.items() if type(each) is not MemberDescriptorType}
        head = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
        if "__slots__" in vars(kind):
            head["__slots__"] = vars(kind)["__slots__"]
        if issubclass(kind, typing.Generic) and "__orig_bases__" in vars(kind):
            head["__orig_bases__"] = vars(kind)["__orig_bases__"]
        extras = {}
        if issubclass(kind, enum.Enum):
            head |= {name: each.value for name, each in kind.__members__.items()}
            extras = {name: extras_of(each) for name, each in kind.__members__.items()}
        members = {name: each for name, each in members.items() if name not in head}
        parts = class_key(kind), type(kind), kind.__name__, kind.__bases__, head
        return make_class, parts, (members, extras), None, None, fill_class


def submodules_used(package: str, attributes: typing.AbstractSet[str]) -> set[str]:
    """The submodules that code with these attributes uses. `import xml` alone does not load `xml.dom`."""
    found = {name for each in attributes if sys.modules.get(name := f"{package}.{each}")}
    if package == "towline":
        return set()
    return found.union(*(submodules_used(name, attributes) for name in found))


def dumps(value: Any, *, as_sent: bool) -> bytes:
    """Pickle code with those of its globals that can be pickled.

    `as_sent` uses their values as they first arrived on this worker.
    """
    pickler = CodePickler(as_sent)
    pickler.write(value)
    return pickler.file.getvalue()


def load_all(data: bytes) -> list[Any]:
    unpickler = _Unpickler(file := io.BytesIO(data))
    loaded = []
    while file.tell() < len(data):
        loaded.append(unpickler.load())
    return loaded


class _Unpickler(pickling.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        return namespaces.share(*pid)


def script_name(value: Any) -> str | None:
    """The name of the script's global that holds `value`, or holds a task made from it."""
    script = namespaces.script()
    name = getattr(value, "__name__", "")
    if undecorated(script.get(name)) is value:
        return name
    # A notebook binds `_`, `_3` and so on to what its cells gave.
    names = (name for name, each in list(script.items()) if each is value and name.strip("_0123456789"))
    return next(names, None)


def class_key(kind: type) -> str:
    """A key for a class that is the same in every process that runs the same script."""
    if kind not in _keys:
        if kind.__module__ == MAIN and _in_script(kind.__qualname__) is kind:
            _keys[kind] = kind.__qualname__
        else:
            _keys[kind] = _key_by_place(kind) or script_name(kind) or _key_by_content(kind)
    if "#" not in _keys[kind] and process.script is None and _in_script(_keys[kind]) is not kind:
        _keys[kind] = _key_by_content(kind)  # a notebook has defined another under its name
    if "#" in _keys[kind] and (builder := building.get()):
        # Two calls of one factory make classes with the same content, which a run must keep apart.
        taken = _in_build.setdefault(builder, {})
        while taken.setdefault(_keys[kind], kind) is not kind:
            _keys[kind] += f"#{len(taken)}"
    _classes[_keys[kind]] = kind
    return _keys[kind]


def _key_by_place(kind: type) -> str | None:
    """For a class that a factory made as a module was imported, so that a worker has its own by importing."""
    modules = [each for _, each in sorted(sys.modules.copy().items()) if origins.is_own(each)]
    for module in modules if kind.__module__ != MAIN else ():
        for place, each in _classes_in(module):
            if each is kind:
                return f"{module.__name__}{_IN_MODULE}{place}"
    return None


def _classes_in(module: ModuleType) -> Iterator[tuple[str, type]]:
    """Those in its globals, or in a list, a tuple or a dict there, each with a description of its place."""
    for name, value in list(vars(module).items()):
        parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        for position, each in enumerate(islice(parts, _SEARCHED_PARTS) if name[:2] != "__" else ()):
            if issubclass(type(each), type):
                yield f"{name}/{position}/{each.__qualname__}", each


def _key_by_content(kind: type) -> str:
    bases = [class_key(base) if is_by_value(base) else base for base in kind.__bases__]
    digest = try_digest([bases, members_of(kind)])
    return f"{kind.__module__}.{kind.__qualname__}#{digest.text[:16] if digest else id(kind)}"


def _in_script(qualified_name: str) -> Any:
    first, *rest = qualified_name.split(".")
    found = namespaces.script().get(first)
    for name in rest:
        found = getattr(found, name, None)
    return found


def known_class(key: str) -> type | None:
    """The class that this process has for a key.

    A worker uses those that it has loaded, because the script's globals change there from call to call.
    """
    if process.script is None and isinstance(own := _in_script(key), type) and is_by_value(own):
        return own
    module, is_in_module, place = key.partition(_IN_MODULE)
    if is_in_module and key not in _classes:
        with suppress(ImportError, KeyError):  # the copy that came along will do
            _classes[key] = kind = dict(_classes_in(importlib.import_module(module)))[place]
            _keys[kind] = key
    return _classes.get(key)


def _pickle_of(kind: type) -> bytes:
    if kind not in _pickles:
        _pickles[kind] = dumps(kind, as_sent=True)
    return _pickles[kind]


def load_captured(data: bytes) -> namespaces.Captured:
    return namespaces.Captured(*load_all(data)[-1])


def load_class(key: str, data: bytes) -> Any:
    if (kind := known_class(key)) is None:
        _pickles[kind := load_all(data)[0]] = data
    return kind


def load_function(name: str | None, code: str, data: bytes) -> Any:
    own = undecorated(namespaces.script().get(name or ""))
    is_same = type(own) is FunctionType and Digest(own.__code__).text == code
    return own if is_same else load_all(data)[0]


def load_marker(name: str) -> object:
    """Load a sentinel `object()` of the script, so that `is` still works."""
    own = namespaces.script().get(name)
    return own if type(own) is object else object()


def make_cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, contents: list[Any]) -> None:
    for cell.cell_contents in contents:
        pass


def make_function(
    code: CodeType, global_vars: Namespace, closure: tuple[CellType, ...] | None
) -> FunctionType:
    global_vars.setdefault("__builtins__", vars(builtins))
    return FunctionType(code, global_vars, None, None, closure)


def fill_function(function: FunctionType, state: Any) -> None:
    attributes, extras, used, _ = state
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(extras)
    namespaces.offer(function.__globals__, used)


def make_class(key: str, meta: Any, name: str, bases: tuple[type, ...], head: dict[str, Any]) -> type:
    if (kind := known_class(key)) is None:
        with _without_hooks(bases):
            kind = _empty_class(meta, name, bases, head)
        _classes[key], _keys[kind] = kind, key
        _unfinished.add(kind)
    return kind


def _empty_class(meta: Any, name: str, bases: tuple[type, ...], head: dict[str, Any]) -> Any:
    if issubclass(meta, enum.EnumType):
        body = enum.EnumType.__prepare__(name, bases)
        for each, value in head.items():
            body[each] = value
        return enum.EnumType.__new__(meta, name, bases, body)
    if _is_users(meta) or meta.__name__ == "_TypedDictMeta":
        return (abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type).__new__(meta, name, bases, head)
    return types.new_class(name, bases, {"metaclass": meta}, lambda body: body.update(head))


def _is_users(kind: type) -> bool:
    return is_by_value(kind) or origins.is_own(sys.modules.get(kind.__module__))


@contextmanager
def _without_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    """Disable the user's `__init_subclass__`, which has run in the script and whose effects are in the
    pickle.
    """
    above = {each for base in bases for each in base.__mro__ if _is_users(each)}
    hooks = {each: vars(each)["__init_subclass__"] for each in above if "__init_subclass__" in vars(each)}
    for each in hooks:
        type.__delattr__(each, "__init_subclass__")
    try:
        yield
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)


def fill_class(kind: Any, state: Any) -> None:
    if kind not in _unfinished:
        return
    _unfinished.discard(kind)
    members, extras = state
    for name, value in members.items():
        if name != "_abc_impl":
            type.__setattr__(kind, name, value)
    for subclass in members.get("_abc_impl", ()):
        kind.register(subclass)
    for name, values in extras.items():
        vars(kind[name]).update(values)
