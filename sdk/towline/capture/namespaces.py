"""The globals of scripts and modules in a worker's process, and the values that each call gives them.

All the functions of a script share one namespace there, as they do in the script. A call brings the values
that its variables had when the workflow made it. A variable that already has that value is left alone, so
what a setup step or an earlier task has made of it stays.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

from towline.capture.settings import Setting, apply, restore

Namespace = dict[str, Any]
VariableId = tuple[int, str]  # the id of a namespace or a class, and a name in it

MAIN = "__main__"
ABSENT: Any = object()


class Variable(NamedTuple):
    owner: Namespace | type
    name: str
    value: Any
    digest: str
    is_as_imported: bool = False  # unchanged since import, so only a copy of its module needs it

    @property
    def var_id(self) -> VariableId:
        return id(self.owner), self.name

    def read(self) -> Any:
        return (self.owner if isinstance(self.owner, dict) else vars(self.owner)).get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is ABSENT or value is self.read():
            return
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
        else:
            type.__setattr__(self.owner, self.name, value)


@dataclass(eq=False)
class Captured:
    """A function with its variables. It is called through `enter`."""

    function: Callable[..., Any]
    variables: list[Variable]
    settings: tuple[Setting, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return enter(self)(*args, **kwargs)


@dataclass
class _Process:
    script: Namespace | None = None  # None in the user's own process, whose objects are never changed
    copies: dict[str, Namespace] = field(default_factory=dict)  # for modules that are not imported here
    active: Captured | None = None
    usual: dict[VariableId, Variable] = field(default_factory=dict)  # as imported, or as setup left them
    current: dict[VariableId, Variable] = field(default_factory=dict)  # replaced by the active call
    left: dict[tuple[VariableId, str], Any] = field(default_factory=dict)  # by digest, as tasks left them
    first: dict[VariableId, Any] = field(default_factory=dict)  # each global, as it first arrived
    shared: dict[tuple[str, ...], Any] = field(default_factory=dict)
    in_source: dict[str, str] = field(default_factory=dict)  # digests of what `spec.source` has defined
    prepared: set[VariableId] = field(default_factory=set)  # those that setup steps have brought
    for_pools: dict[int, Any] = field(default_factory=dict)  # what the running task has sent to its pools
    displaced: list[tuple[str, Any]] = field(default_factory=list)  # by the active call's settings
    setup: list[Callable[..., Any]] = field(default_factory=list)


process = _Process()
_anonymous: dict[int, tuple[Namespace, str]] = {}  # keeps the namespace alive, so that its id is not reused
_replaced: list[ModuleType] = []


def serve(script: Namespace) -> None:
    """Make `script` the namespace of this worker process's `__main__`."""
    if process.script is script:
        return
    process.script = script

    def look_up(name: str) -> Any:
        # Given a `__file__`, multiprocessing would run that file in each process that it spawns.
        if name.startswith("__") or name not in script:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return script[name]

    main = ModuleType(MAIN)
    vars(main)["__getattr__"] = look_up
    _replaced.append(sys.modules[MAIN])  # its code is still running
    sys.modules[MAIN] = main


def script() -> Namespace:
    return vars(sys.modules[MAIN]) if process.script is None else process.script


def key_of(namespace: Namespace) -> str:
    """A name for a function's globals, by which another process finds its own."""
    if namespace is script():
        return MAIN
    name = str(namespace.get("__name__"))
    if name != MAIN and getattr(sys.modules.get(name), "__dict__", None) is namespace:
        return name
    known = (key for key, each in process.copies.items() if each is namespace)
    return (
        next(known, "") or _anonymous.setdefault(id(namespace), (namespace, f"{name}#{len(_anonymous)}"))[1]
    )


def find(key: str, private: Namespace) -> Namespace:
    """The globals for a function that is being loaded."""
    if process.script is None:
        return private
    if key == MAIN:
        return process.script
    if key not in sys.modules:
        return process.copies.setdefault(key, private)
    if key in process.copies:
        # Functions that were loaded before the module was imported keep the copy, and stop sharing objects.
        process.copies[f"{key}#copy"] = process.copies.pop(key)
        process.shared.clear()
    return vars(sys.modules[key])


def offer(namespace: Namespace, values: dict[str, Any]) -> None:
    """Define the globals that are not defined yet."""
    for name, value in values.items():
        if name not in namespace:
            namespace[name] = value
            if process.script is not None:
                process.first[id(namespace), name] = value


def _digest_of(value: Any) -> str:
    from towline.capture.digests import try_digest  # a process that runs a plain manifest never needs it

    return digest.text if (digest := try_digest(value)) else ""


def share(key: tuple[str, ...], copy: Any) -> Any:
    """Return one object for all calls that bring a copy of it, so that `is` works between them."""
    if key not in process.shared:
        module, name, digest = key
        if module == MAIN:
            own = script().get(name, ABSENT) if process.in_source.get(name) == digest else ABSENT
        else:
            own = getattr(sys.modules.get(module), "__dict__", {}).get(name, ABSENT)
            if own is not ABSENT and digest and _digest_of(own) != digest:
                own = ABSENT
        process.shared[key] = copy if own is ABSENT else own
    return process.shared[key]


def enter(found: Callable[..., Any], *, is_setup: bool = False) -> Callable[..., Any]:
    """Set the variables to the values that a call expects, and return the function to call."""
    process.for_pools.clear()
    captured = found if type(found) is Captured else None
    if captured is not process.active or process.displaced:
        leave()
        for variable in captured.variables if captured else ():
            _replace(variable)
        process.displaced += map(apply, captured.settings if captured else ())
        process.active = captured
    function = captured.function if captured else found
    if is_setup:
        process.usual |= process.current
        process.prepared |= {each.var_id for each in captured.variables} if captured else set()
        process.current.clear()
        process.setup.append(function)
    return function


@contextmanager
def defining_source() -> Iterator[None]:
    """Wrap the execution of `spec.source`, so that it does not overwrite what setup steps have set."""
    leave()
    names = script()
    prepared = {name: value for name, value in names.items() if (id(names), name) in process.prepared}
    before = dict(names)
    yield
    if names["__name__"] == MAIN:  # the SDK wrote it, so its values are small
        for name, value in names.items():
            if value is not before.get(name, ABSENT):
                process.in_source[name] = _digest_of(value)
    names.update(prepared)


def _replace(variable: Variable) -> None:
    if (var_id := variable.var_id) in process.current:
        return
    if variable.is_as_imported and not any(variable.owner is each for each in process.copies.values()):
        return
    if var_id not in process.usual:
        digest = process.in_source.get(variable.name, "") if variable.owner is process.script else ""
        process.usual[var_id] = variable._replace(digest=digest)
    if (usual := process.usual[var_id]).digest != variable.digest:
        process.left[var_id, usual.digest] = variable.read()
        variable.write(process.left.get((var_id, variable.digest), variable.value))
        process.current[var_id] = variable


def leave() -> None:
    """Restore the variables that the active call has replaced. Call this before loading any code."""
    process.active = None
    while process.displaced:
        restore(*process.displaced.pop())
    for var_id, variable in process.current.items():
        process.left[var_id, variable.digest] = variable.read()
        variable.write(process.left[var_id, process.usual[var_id].digest])
    process.current.clear()
