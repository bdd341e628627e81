"""Reads from a function's bytecode which variables, and which parts of them, it reads and writes."""

import builtins
import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from towline.capture.origins import nested_code

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_ADDING = {"add", "append", "appendleft", "extend", "insert", "pop", "popleft", "remove"}
_SETTING = {"clear", "setdefault", "update"}
# A value that is passed only to these calls cannot affect a result.
_REPORTING = {"print", "sleep", "debug", "info", "warning", "error", "exception", "critical"}
_TESTS = ("POP_JUMP", "JUMP_IF", "CONTAINS_OP", "IS_OP", "UNARY_NOT", "TO_BOOL", "COPY")
_PURE = set(vars(builtins)) - {"open", "eval", "exec"}


class Access(NamedTuple):
    """`name.a["b"]` has the steps `.a` and `['b']`."""

    is_global: bool
    name: str
    steps: tuple[str, ...] = ()


class Accesses(NamedTuple):
    reads: set[Access]  # other than for a log, a pause, or an update of the variable itself
    tested: set[Access]  # checked for being unset, as a cache is before it is filled
    writes: set[Access]  # the last step says what is set, and is empty where that is not a constant
    accumulated: set[Access]  # the writes that build on the earlier value
    has_other_effects: bool  # a result, or a call of anything but a pure built-in or a container's method


@lru_cache(maxsize=4096)
def accesses_of(code: CodeType) -> Accesses:
    found = Accesses(set(), set(), set(), set(), _has_other_effects(code))
    for each in nested_code(code):
        _collect(each, found, is_nested=each is not code)
    return found


def _instructions(code: CodeType) -> list[dis.Instruction]:
    found = []
    for each in dis.get_instructions(code):
        if "FAST" in each.opname and isinstance(each.argval, tuple):  # two instructions in one
            verbs = each.opname.replace("_BORROW", "").split("_")[::2]
            pairs = zip(verbs, each.argval, strict=True)
            found += [each._replace(opname=f"{verb}_FAST", argval=name) for verb, name in pairs]
        elif each.opname not in ("EXTENDED_ARG", "PRECALL", "PUSH_NULL"):
            found.append(each)
    return found


def _start(step: dis.Instruction) -> tuple[int, int]:
    at = step.positions or dis.Positions()
    return at.lineno or 0, at.col_offset or 0


def _collect(code: CodeType, found: Accesses, *, is_nested: bool) -> None:
    steps = _instructions(code)
    reported = _only_reported(steps)
    # An assignment's target starts where its variable is loaded, and an augmented one is loaded there too.
    stores = {_start(each): each for each in steps if each.opname.startswith(("STORE_", "DELETE_SUB"))}
    augmented = {_start(each) for each in steps if each.opname == "BINARY_OP" and each.argrepr[-1] == "="}
    rebound = {each.argval for each in steps if each.opname == "STORE_FAST"}  # as in `rows = list(rows)`
    reset: set[Access] = set()
    catches = bool({"KeyError", "NameError"} & set(code.co_names))
    for at, step in enumerate(steps):
        is_local = step.opname.startswith("LOAD_FAST") and not is_nested
        if not (is_local or step.opname in (*_GLOBAL, "LOAD_DEREF", "STORE_DEREF")):
            continue
        root, place = Access(step.opname in _GLOBAL, step.argval), _start(step)
        path, end = _path(steps, at + 1)
        if step.opname.startswith("STORE_"):
            written, adds = root, place in augmented
        elif store := stores.get(place):
            if store.opname.startswith("STORE_FAST") or store.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                continue
            written, adds = root._replace(steps=path or ("",)), place in augmented
        elif path and path[-1][1:] in _ADDING | _SETTING:
            written, adds = root._replace(steps=(*path[:-1], "")), path[-1][1:] in _ADDING
            if path[-1].startswith(".pop"):
                found.reads.add(root._replace(steps=path[:-1]))
            elif path[-1] == ".setdefault":
                found.tested.add(root)
        else:
            if at not in reported:
                found.reads.add(root._replace(steps=path))
            following = [each for each in steps[end : end + 2] if each.opname != "LOAD_CONST"]
            is_get = any(each.argval == "get" for each in steps[at + 1 : end])
            if catches or is_get or (following and following[0].opname.startswith(_TESTS)):
                found.tested.add(root)
            continue
        if is_local and step.argval in rebound:
            continue
        found.writes.add(written)
        if not adds:
            reset.add(written)
        elif written not in reset:
            found.accumulated.add(written)


def _path(steps: list[dis.Instruction], at: int) -> tuple[tuple[str, ...], int]:
    """The attributes and constant keys that follow a variable, and the position after them."""
    path: list[str] = []
    while at + 1 < len(steps):
        step, then = steps[at], steps[at + 1]
        if step.opname in _ATTRIBUTE and step.argval == "get" and then.opname == "LOAD_CONST":
            return (*path, f"[{then.argval!r}]"), at + 2
        if step.opname in _ATTRIBUTE:
            path, at = [*path, f".{step.argval}"], at + 1
        elif step.opname == "LOAD_CONST" and (then.opname.endswith("_SUBSCR") or then.opname == "COPY"):
            path, at = [*path, f"[{step.argval!r}]"], at + 2
        elif step.opname == "COPY" and then.opname == "LOAD_ATTR":  # in `name.a += 1`
            return (*path, f".{then.argval}"), at + 2
        else:
            break
        if steps[at - 1].opname.startswith(("STORE_", "DELETE_", "COPY")):
            break
    return tuple(path), at


def _only_reported(steps: list[dis.Instruction]) -> set[int]:
    """The positions that compute a reporting call's arguments, directly or through a local variable."""
    found: set[int] = set()
    for at, step in enumerate(steps):
        if step.opname in (*_GLOBAL, *_ATTRIBUTE) and step.argval in _REPORTING:
            found.update(_arguments(steps, at))
    needed = {each.argval for at, each in enumerate(steps) if "LOAD_FAST" in each.opname and at not in found}
    shown = {steps[at].argval for at in found if "LOAD_FAST" in steps[at].opname} - needed
    lines = {_start(each)[0] for each in steps if each.opname == "STORE_FAST" and each.argval in shown}
    return found | {at for at, each in enumerate(steps) if _start(each)[0] in lines}


def _arguments(steps: list[dis.Instruction], callee: int) -> Iterator[int]:
    for at in range(callee + 1, len(steps)):
        if _start(steps[at]) <= _start(steps[callee]):
            return
        yield at


def _has_other_effects(code: CodeType) -> bool:
    steps = _instructions(code)
    for before, step in pairwise(steps):
        if step.opname == "RETURN_VALUE" and (before.opname, before.argval) != ("LOAD_CONST", None):
            return True
        if step.opname == "IMPORT_NAME" or (step.opname == "LOAD_GLOBAL" and step.argval not in _PURE):
            return True
    methods = (each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return not (_ADDING | _SETTING).issuperset(methods)
