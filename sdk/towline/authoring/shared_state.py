"""Refuses a workflow whose tasks depend on state that they would share only in a single process."""

from types import FunctionType
from typing import Any

from towline.authoring.captures import Capture
from towline.capture import namespaces
from towline.capture.digests import Digest
from towline.capture.namespaces import Slot
from towline.capture.origins import is_generator, singleton_path, uses_of
from towline.errors import InvalidWorkflow
from towline.manifest.submission import Json

_ABOUT_PROCESSES = {"runOn", "isolation", "placement", "env"}
_SETS_A_STREAM = {"seed", "setstate", "set_state", "spawn", "jumped"}


class Sharing:
    def __init__(self) -> None:
        self.prepared: set[Slot] = set()  # the globals that setup steps assign
        self._of_setup: dict[Slot, str] = {}  # the digest of each variable that they use
        self._is_seeded_by_setup = False
        self._assigners: dict[Slot, str] = {}  # the first task that assigns each global
        self._given: dict[str, Any] = {}  # generators that are arguments, by their encoded values
        self._drawers: dict[tuple[int, str], tuple[str, Any]] = {}  # by generator and state; it is held too

    def note_setup(self, capture: Capture) -> None:
        self.prepared |= capture.assigned
        self._of_setup |= {(id(each.owner), each.name): each.digest for each in capture.variables}
        self._is_seeded_by_setup |= bool(capture.mentioned & _SETS_A_STREAM)

    def allows_source(self, capture: Capture, is_setup: bool) -> bool:
        """A function in the source sees the script's globals as the setup steps have left them."""
        for each in capture.variables:
            slot = id(each.owner), each.name
            if each.owner is namespaces.script():
                if self._of_setup.get(slot, each.digest) != each.digest:
                    return False
            elif slot in self.prepared or (slot in capture.state and (is_setup or slot in self._of_setup)):
                return False
        return all(slot[0] == id(namespaces.script()) for slot in self.prepared & capture.read.keys())

    def note_value(self, value: Any, text: str) -> None:
        if is_generator(value) and not singleton_path(value):
            self._given[text] = value

    def note_task(self, task: Json, capture: Capture) -> None:
        if capture.is_open:
            return
        # Options about processes show that the author knows where a global lives.
        if (self._assigners or capture.assigned or capture.mutated) and not task.keys() & _ABOUT_PROCESSES:
            self._note_globals(task["name"], capture)
        streams = list(capture.streams.values())
        for name, each in (
            [*enumerate(task.get("args", ()), 1), *task.get("kwargs", {}).items()] if self._given else ()
        ):
            if isinstance(each, dict) and each.get("$value") in self._given:
                streams.append((f"argument {name}", self._given[each["$value"]]))
        if streams and not (self._is_seeded_by_setup or capture.mentioned & _SETS_A_STREAM):
            self._note_streams(task, capture, streams)

    def _note_globals(self, task: str, capture: Capture) -> None:
        own = capture.assigned | capture.mutated | self.prepared
        for slot in (capture.read.keys() - own) & self._assigners.keys():
            raise InvalidWorkflow(
                f"task {task!r} reads the global {capture.read[slot]!r}, which task "
                f"{self._assigners[slot]!r} changes, but tasks run in different processes; "
                "return the value and pass it on, or set it in a `setup` function"
            )
        # A helper that changes a global is likely to be a cache, which each process may fill for itself.
        if isinstance(function := capture.function, FunctionType):
            uses, home = uses_of(function.__code__), function.__globals__
            containers = {name for name in uses.mutated if isinstance(home.get(name), list | dict | set)}
            for name in uses.assigned | containers:
                self._assigners.setdefault((id(home), name), task)

    def _note_streams(self, task: Json, capture: Capture, streams: list[tuple[str, Any]]) -> None:
        replaced = {capture.read.get(slot) for slot in self.prepared | capture.assigned}
        for name, generator in streams:
            key = id(generator), Digest(generator).text
            first = self._drawers.setdefault(key, (task["name"], generator))[0]
            if name not in replaced and (first != task["name"] or "forEach" in task):
                who = (
                    f"the items of {first!r}" if first == task["name"] else f"{first!r} and {task['name']!r}"
                )
                raise InvalidWorkflow(
                    f"{who} draw from the seeded generator {name!r}, and in different processes they would "
                    "draw the same numbers; give each a seed as an argument, and make the generator from that"
                )
