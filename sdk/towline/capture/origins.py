"""Tells where an object was defined, and so whether a worker can import it by name."""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, lru_cache
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from towline.capture.decorated import Decorated
from towline.pickling import cloudpickle

ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), type(...)})

_ON_EVERY_WORKER = ("towline", "towline_worker", "towline_operator", "__main__")


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the name under which a worker finds a function or a class, if it does."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module in ("__main__", "__mp_main__"):
        return None
    found: Any = sys.modules.get(module)
    if not getattr(found, "__spec__", None) or not all(map(str.isidentifier, f"{module}.{name}".split("."))):
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
    return (module, name) if found is value or undecorated(found) is value else None


def undecorated(value: Any) -> Any:
    """The function of a task or a workflow, and anything else as it is."""
    return vars(value).get("fn") if issubclass(type(value), Decorated) else value


def is_by_value(kind: type) -> bool:
    """Whether a class was written in Python, in a place that a worker cannot import."""
    is_immutable = kind.__flags__ & (1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE
    return not is_immutable and not cloudpickle.cloudpickle._should_pickle_by_reference(kind)


@cache
def is_own_file(module: str, file: str) -> bool:
    """Whether a file is the user's, and not an installed package that workers have.

    Editable installs are the user's.
    """
    installed = {"site-packages", "dist-packages"}.intersection(file.split(os.sep))
    standard = f"{file}{os.sep}".startswith(sysconfig.get_path("stdlib") + os.sep)
    return not (installed or standard or module.partition(".")[0] in _ON_EVERY_WORKER)


def is_own(module: object) -> bool:
    """Whether it is a module of the user's that a worker can import."""
    if type(module) is not ModuleType or not (names := vars(module)).get("__spec__"):
        return False
    file = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    return isinstance(file, str) and is_own_file(module.__name__, file)


def singleton_path(value: Any) -> tuple[str, str] | None:
    """Where an installed package keeps this object, as `os` does `environ` and `random` its generator."""
    if isinstance(value, MethodType | BuiltinMethodType):
        return None  # it is pickled as its object and its name
    name = type(value).__module__
    while name and name != "builtins":
        for attribute in _instances_in(name).get(type(value), ()):
            if vars(sys.modules[name]).get(attribute) is value:
                return name, attribute
        name = name.rpartition(".")[0]
    return None


@cache
def _instances_in(name: str) -> dict[type, list[str]]:
    found: dict[type, list[str]] = {}
    module = sys.modules.get(name)
    if name != "__main__" and getattr(module, "__spec__", None) and not is_own(module):
        for attribute, value in list(vars(module).items()):
            kind: Any = type(value)
            # A class with its own way of pickling is left alone, except for random generators.
            is_plain = kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
            if is_generator(value) or (is_plain and not isinstance(value, type | FunctionType | ModuleType)):
                found.setdefault(kind, []).append(attribute)
    return found


def is_generator(value: Any) -> bool:
    """Whether it is a generator of random numbers that keeps a state."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    found = kinds & {("random", "Random"), ("numpy", "Generator"), ("numpy", "RandomState")}
    return bool(found) and ("random", "SystemRandom") not in kinds


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class Uses(NamedTuple):
    """What a function's code mentions, with that of the functions inside it."""

    globals: tuple[str, ...]
    assigned: frozenset[str]  # the globals that it assigns or deletes
    escaping: frozenset[str]  # the globals that it uses other than by calling them
    names: frozenset[str]  # every name, including those of attributes
    imports: tuple[tuple[int, str], ...]  # each with its number of leading dots


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    used, assigned, escaping, imports = set(), set(), set(), []
    for each in nested_code(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned.add(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                used.add(step.argval)
                is_called = step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1
                is_returnable = each is not code and not each.co_name.endswith(("comp>", "expr>"))
                if is_returnable or not is_called:
                    escaping.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                imports.append((steps[position - 2].argval, step.argval))
    names = frozenset(name for each in nested_code(code) for name in each.co_names)
    return Uses(
        tuple(sorted(used | assigned)),
        frozenset(assigned),
        frozenset(escaping),
        names,
        tuple(imports),
    )
