"""Finds tasks that depend on a change which another task makes in its own process.

Other tasks would not see that change. A definite dependency is an error, and a possible one is a warning.
A variable that only caches a value is allowed.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from towline.authoring.accesses import Access, accesses_of
from towline.authoring.captures import Capture
from towline.authoring.pending import Pending
from towline.authoring.random_streams import has_several_items
from towline.capture import namespaces
from towline.capture.digests import contents_of
from towline.capture.namespaces import VariableId
from towline.capture.origins import ATOMS, is_own
from towline.errors import InvalidWorkflow
from towline.manifest.submission import Json

log = logging.getLogger("towline")

_PROCESS_OPTIONS = {"runOn", "isolation", "placement", "env"}
_CONTAINERS = (list, dict, set)


class _Part(NamedTuple):
    """A variable by its slot, or an object by its id, and the steps to a part of it."""

    key: Any
    steps: tuple[str, ...]
    name: str

    def overlaps(self, other: "_Part") -> bool:
        return all(a == b or not (a and b) for a, b in zip(self.steps, other.steps, strict=False))


class _Write(NamedTuple):
    part: _Part
    named: frozenset[int]  # the ids of the globals that the writing function reads
    is_direct: bool  # the write is in the task's body, or in a function that the body names
    is_lazy: bool  # the write initializes a variable that was found unset
    accumulates: bool


@dataclass
class _Effects:
    reads: list[_Part]
    tested: set[Any]  # keys
    writes: list[_Write]


class SharedStateChecker:
    def __init__(self) -> None:
        self.prepared: set[VariableId] = set()  # the globals that setup steps assign
        self._of_setup: dict[VariableId, str] = {}  # the digest of each variable that they use
        self._writers: dict[Any, dict[_Write, str]] = {}  # by key, the first task to make each write
        self._changed: dict[Any, tuple[Any, str, FunctionType]] = {}  # arguments; each is held for its id
        self._effects = cache(_effects_of)
        self._warn = cache(log.warning)

    def note_setup(self, capture: Capture) -> None:
        self.prepared |= capture.assigned
        self._of_setup |= {(id(each.owner), each.name): each.digest for each in capture.variables}

    def allows_source(self, capture: Capture, is_setup: bool) -> bool:
        """Whether a function can be sent as source, where it sees globals as setup steps left them."""
        for each in capture.variables:
            var_id = id(each.owner), each.name
            if each.owner is namespaces.script():
                if self._of_setup.get(var_id, each.digest) != each.digest:
                    return False
            elif var_id in self.prepared or (
                var_id in capture.state and (is_setup or var_id in self._of_setup)
            ):
                return False
        return all(var_id[0] == id(namespaces.script()) for var_id in self.prepared & capture.read.keys())

    def note_task(self, task: Json, capture: Capture) -> None:
        # Options about processes show that the author knows where a global lives.
        if capture.uses_all_globals or task.keys() & _PROCESS_OPTIONS:
            return
        name, effects = task["name"], self._effects(capture)
        if has_several_items(task):
            self._note_writes(name, effects)
        for read in effects.reads if self._writers else ():
            for write, writer in self._writers.get(read.key, {}).items():
                if read.overlaps(write.part) and read.key not in self.prepared:
                    self._check_read(name, capture, read, write, writer)
        self._note_writes(name, effects)

    def _note_writes(self, task: str, effects: _Effects) -> None:
        for write in effects.writes:
            self._writers.setdefault(write.part.key, {}).setdefault(write, task)

    def _check_read(self, task: str, capture: Capture, read: _Part, write: _Write, writer: str) -> None:
        effects = self._effects(capture)
        if own := [each for each in effects.writes if each.part.key == read.key]:
            if write.is_direct and all(each.accumulates and not each.is_lazy for each in own):
                self._warn(
                    f"task {writer!r} adds to {read.name!r} and reads it, but each worker process has its "
                    "own, so the result may differ from a direct call's; return each part, and combine them"
                )
            return
        if read.key in effects.tested and (write.is_lazy or _shares_a_helper(write, capture)):
            return
        cause = f"reads the global {read.name!r}, which task {writer!r} changes"
        advice = "return the value and pass it on, or set it in a `setup` function"
        if write.is_direct:
            raise InvalidWorkflow(f"task {task!r} {cause}, but tasks run in different processes; {advice}")
        self._warn(f"a later task may be wrong if it {cause} in another process; {advice}")

    def note_arguments(
        self, task: str, function: Any, args: Iterable[Any], kwargs: Mapping[str, Any]
    ) -> None:
        for value in (*args, *kwargs.values()) if self._changed else ():
            self._check_unchanged(f"task {task!r}", value, function)
        if type(function) is FunctionType and (changed := _changed_parameters(function.__code__)):
            code = function.__code__
            given = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)) | dict(kwargs)
            for name in changed.keys() & given.keys():
                if given[name] is not None and (
                    changed[name] or isinstance(given[name], (*_CONTAINERS, Pending))
                ):
                    self._changed.setdefault(_identity(given[name]), (given[name], task, function))

    def note_result(self, value: Any) -> None:
        """Refuse a workflow that returns an object which its tasks change, since they change only copies."""
        parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
        for each in (value, *parts) if self._changed or self._writers else ():
            self._check_unchanged("the workflow's result", each, None)
            for write, writer in self._writers.get(id(each), {}).items():
                if write.is_direct and not write.is_lazy and type(each) in _CONTAINERS:
                    raise InvalidWorkflow(
                        f"the workflow returns {write.part.name!r}, which task {writer!r} changes only "
                        "in a worker's process; return the tasks' results"
                    )

    def _check_unchanged(self, user: str, value: Any, function: Any) -> None:
        _, task, changer = self._changed.get(_identity(value), (None, "", function))
        if changer is not function:
            cause = f"an object that task {task!r} changes, but that task has only a copy"
            advice = "return the changed object and pass that on"
            # Any other object may be a client of a database, where every task would see the change.
            is_data = isinstance(value, _CONTAINERS) or {"append", "extend"} & set(changer.__code__.co_names)
            if is_data and not accesses_of(changer.__code__).has_other_effects:
                raise InvalidWorkflow(f"{user} gets {cause}; {advice}")
            self._warn(f"the workflow goes on to use {cause}; if the change matters, {advice}")


def _identity(value: Any) -> Any:
    return (value._task, value._path) if isinstance(value, Pending) else id(value)


@lru_cache(maxsize=256)
def _changed_parameters(code: CodeType) -> dict[str, bool]:
    """The parameters that a function changes in place, each with whether it sets a named attribute or key."""
    writes = accesses_of(code).writes
    local = [each for each in writes if not each.is_global]
    rebound = {each.name for each in local if not each.steps}
    named = {each.name for each in local if any(each.steps[-1:])}
    return {each.name: each.name in named for each in local if each.name not in rebound}


def _shares_a_helper(write: _Write, reader: Capture) -> bool:
    """Whether the reader calls a function that the writer uses, and so can compute the value itself."""
    return not write.named.isdisjoint(map(id, reader.functions))


def _effects_of(capture: Capture) -> _Effects:
    found, task = _Effects([], set(), []), capture.function
    named = task.__code__.co_names if type(task) is FunctionType else ()
    for function in capture.functions:
        accesses = accesses_of(function.__code__)
        found.reads += [part for each in accesses.reads for part in _parts(function, each)]
        found.tested |= {part.key for each in accesses.tested for part in _parts(function, each)}
    for function in capture.functions:
        accesses = accesses_of(function.__code__)
        is_beside = function.__globals__ is getattr(task, "__globals__", None)
        is_direct = function is task or (is_beside and function.__qualname__ in named)
        used = frozenset(id(function.__globals__.get(each.name)) for each in accesses.reads)
        for each in accesses.writes if is_beside else ():
            for part in [*_parts(function, each, is_write=True)][-1:]:
                accumulates = each in accesses.accumulated
                is_lazy = part.key in found.tested and not accumulates
                found.writes.append(_Write(part, used, is_direct, is_lazy, accumulates))
    return found


def _parts(function: FunctionType, access: Access, *, is_write: bool = False) -> Iterator[_Part]:
    """The variable, and then the object in it unless the variable itself is written."""
    name, steps = access.name, access.steps
    if access.is_global:
        global_vars = function.__globals__
        while isinstance(module := global_vars.get(name), ModuleType):
            if not (steps and steps[0] and is_own(module)):
                return
            global_vars, name, steps = vars(module), steps[0][1:], steps[1:]
        var_id, values = (id(global_vars), name), [global_vars[name]] if name in global_vars else []
    elif name in function.__code__.co_freevars and function.__closure__:
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        var_id, values = (id(cell), name), contents_of(cell)
    else:
        return
    if not (is_write and steps):
        yield _Part(var_id, (), name)
    for value in values if steps or not is_write else ():
        if isinstance(value, _CONTAINERS):
            yield _Part(id(value), steps if steps and steps[0][:1] != "." else ("",), name)
        elif type(value) not in ATOMS and (not is_write or steps[0]):  # its own `add` may do anything
            yield _Part(id(value), steps or ("-",), name)
