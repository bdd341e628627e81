"""Sends a seeded random generator's state with the one task that draws from it, and refuses a second task."""

import pickle
import random
import re
import sys
import traceback
from collections.abc import Iterator
from functools import reduce
from inspect import getattr_static
from types import FunctionType, ModuleType
from typing import Any

from towline.authoring.accesses import accesses_of
from towline.authoring.captures import Capture
from towline.authoring.module_state import ModuleState
from towline.authoring.module_text import Seeding
from towline.capture import namespaces, settings
from towline.capture.digests import Digest, is_unseeded
from towline.capture.namespaces import VariableId
from towline.capture.origins import is_generator, singleton_path, uses_of
from towline.capture.settings import Setting
from towline.errors import InvalidWorkflow
from towline.manifest.submission import Json

_SETS_A_STREAM = {"seed", "setstate", "set_state", "spawn", "jumped"}
_ENTROPY = re.compile(r"^None$|\b(time|time_ns|now|urandom|getpid)\(")
# A Mersenne Twister's state has this many words, and this is its position until the first draw.
_STATE_WORDS = 624
_SEARCHED_STATES = 4096


class RandomStreams:
    def __init__(self, state: ModuleState) -> None:
        self._state = state
        self._prepared: set[VariableId] = set()
        self._is_seeded_by_setup = False
        self._given: dict[str, Any] = {}  # generators that are arguments, by their encoded values
        self._first_users: dict[
            tuple[int, str], tuple[str, Any]
        ] = {}  # by generator and state; it is held too
        self._sent: dict[str, tuple[str, bytes]] = {}  # by module: the last task to draw, and its state
        self._seeded: dict[str, bool] = {}
        self._drawn: dict[FunctionType, set[str]] = {}

    def note_setup(self, capture: Capture) -> None:
        self._prepared |= capture.assigned
        self._is_seeded_by_setup |= bool(capture.mentioned & _SETS_A_STREAM)

    def note_value(self, value: Any, text: str) -> None:
        if is_generator(value) and not singleton_path(value):
            self._given[text] = value

    def note_task(self, task: Json, capture: Capture) -> list[Setting]:
        """Check a task's generators. Returns the states of libraries' global generators that it needs."""
        if capture.uses_all_globals or self._is_seeded_by_setup or capture.mentioned & _SETS_A_STREAM:
            return []
        if capture.generators or self._given:
            self._note_generators(task, capture)
        drawn = {module for function in capture.functions for module in self._draws(function)}
        return [self._send(task, module) for module in sorted(drawn) if self._is_seeded(module)]

    def check_end(self) -> None:
        """Refuse a body that draws after a task has, since a direct call would give it other numbers."""
        for module, (task, sent) in self._sent.items():
            if pickle.dumps(state := settings.state_of(module)) != sent and not _is_unused(state):
                raise _refusal(f"{task!r} and the workflow", module)

    def _note_generators(self, task: Json, capture: Capture) -> None:
        reads = (read for each in capture.functions for read in accesses_of(each.__code__).reads)
        used = {name.lstrip(".") for read in reads for name in (read.name, *read.steps)}
        used -= {capture.read.get(var_id, "") for var_id in self._prepared | capture.assigned}
        generators = [each for each in capture.generators.values() if each[0].rpartition(".")[2] in used]
        for name, each in [*enumerate(task.get("args", ()), 1), *task.get("kwargs", {}).items()]:
            if isinstance(each, dict) and each.get("$value") in self._given:
                generators.append((f"argument {name}", self._given[each["$value"]]))
        for name, generator in generators:
            key = id(generator), Digest(generator).text
            first = self._first_users.setdefault(key, (task["name"], generator))[0]
            if first != task["name"]:
                raise _refusal(f"{first!r} and {task['name']!r}", name)
            if has_several_items(task):
                raise _refusal(f"the items of {first!r}", name)

    def _is_seeded(self, module: str) -> bool:
        # A child workflow is built in a worker, where the script has not run.
        if namespaces.process.script is not None:
            return False
        if module not in self._seeded:
            self._seeded[module] = any(self._has_seeded(each, module) for each in self._state.seedings)
        return self._seeded[module]

    def _has_seeded(self, seeding: Seeding, module: str) -> bool:
        seed = sys.modules[module].seed
        if not any(each is seed for each in self._values(seeding.function)) or _ENTROPY.search(
            seeding.argument
        ):
            return False
        if module != "random":
            return not is_unseeded(sys.modules[module].shuffle.__self__)
        value = (
            int(seeding.argument)
            if seeding.argument.isdecimal()
            else next(self._values(seeding.argument), ...)
        )
        if type(value) is int and not seeding.is_unconditional:
            return _follows_from(value)
        return value is not None

    def _values(self, dotted: str) -> Iterator[Any]:
        """What a name may stand for: in the program's running functions, its script or its modules."""
        first, *rest = dotted.split(".")
        frames = (frame for frame, _ in traceback.walk_stack(None))
        running = [each.f_locals for each in frames if each.f_globals is namespaces.script()]
        for names in (*running, namespaces.script(), *map(vars, self._state.modules), sys.modules):
            if first in names:
                yield reduce(lambda value, name: getattr_static(value, name, ...), rest, names[first])

    def _send(self, task: Json, module: str) -> Setting:
        data = pickle.dumps(state := settings.state_of(module))
        if has_several_items(task):
            raise _refusal(f"the items of {task['name']!r}", module)
        if (last := self._sent.get(module)) and (last[1] == data or not _is_unused(state)):
            raise _refusal(f"{last[0]!r} and {task['name']!r}", module)
        self._sent[module] = task["name"], data
        return module, data

    def _draws(self, function: FunctionType) -> set[str]:
        """The modules whose global generator the function draws from."""
        if function not in self._drawn:
            found = self._drawn[function] = set()
            imported = {name for _, name in uses_of(function.__code__).imports}
            for read in accesses_of(function.__code__).reads:
                value = function.__globals__.get(read.name) if read.is_global else None
                if not read.is_global and read.name in imported:
                    value = sys.modules.get(read.name)
                for step in read.steps:
                    value = vars(value).get(step[1:]) if isinstance(value, ModuleType) else value
                for module in ("random", "numpy.random") if callable(value) else ():
                    own = getattr(getattr(sys.modules.get(module), "shuffle", None), "__self__", None)
                    if own is not None and getattr(value, "__self__", None) is own:
                        found.add(module)
        return self._drawn[function]


def has_several_items(task: Json) -> bool:
    items = task.get("forEach", [])
    return len(items) > 1 if isinstance(items, list) else items not in ({"range": 0}, {"range": 1})


def _follows_from(seed: int) -> bool:
    """Whether the `random` module was seeded with `seed`, which it keeps no record of."""
    words, replay = random.getstate()[1][:_STATE_WORDS], random.Random(seed)
    for _ in range(_SEARCHED_STATES):
        if replay.getstate()[1][:_STATE_WORDS] == words:
            return True
        replay.getrandbits(32 * _STATE_WORDS)
    return False


def _is_unused(state: tuple[Any, ...]) -> bool:
    return bool((state[2] if isinstance(state[0], str) else state[1][-1]) == _STATE_WORDS)


def _refusal(who: str, name: str) -> InvalidWorkflow:
    if name in ("random", "numpy.random"):
        return InvalidWorkflow(
            f"{who} draw from the stream that {name}.seed() has started, which different processes "
            f"cannot share; give each a seed as an argument, and call {name}.seed() in the task"
        )
    return InvalidWorkflow(
        f"{who} draw from the seeded generator {name!r}, and in different processes they would "
        "draw the same numbers; give each a seed as an argument, and make the generator from that"
    )
