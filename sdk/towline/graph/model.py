"""A compiled graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple

from towline.protocol.references import Path
from towline.protocol.source_index import SourceIndex
from towline.resources.dispatch import DispatchSpec
from towline.resources.notification import Notification
from towline.resources.task import Task

ALL_TASKS = "(all tasks)"  # the group that a `runIf` task with no parents follows


class FileInput(NamedTuple):
    """An output of the task `parent` or, with no parent, an object that was uploaded."""

    parent: int | None
    name: str  # the output's name, or an encoded value


@dataclass(slots=True, eq=False)
class Vertex:
    """A task, with `spec.defaults` applied, and its place in the graph.

    A group is a vertex too, with a negative id: its members are its parents, so n tasks that follow m
    cost n + m edges.
    """

    id: int
    task: Task
    parents: tuple[int, ...] = ()
    children: list[int] = field(default_factory=list)
    inputs: tuple[int, ...] = ()  # the parents whose results its arguments use
    parameters: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    files: dict[str, FileInput] = field(default_factory=dict)  # by path
    urls: dict[str, Any] = field(default_factory=dict)  # the inputs that a worker fetches, by path
    uses_urls: bool = False  # in `inputs` or `publish`
    local_files: dict[str, str] | None = None  # encoded, by the `file:` URL that a reference may give
    each: int | None = None  # the parent that it follows item by item
    streams: bool = False  # it uses only that parent's items, so it need not wait for the parent to end
    is_open: bool = False  # a client adds its items while the run lasts
    epilogue: bool = False  # it runs after the group ALL_TASKS, and so is not a member
    parts: tuple[Path, ...] = ()  # the parts of its result that the operator needs
    splits: tuple[Path, ...] = ()  # the parts of its result that a forEach walks
    picks: set[Path] | None = None  # the parts of its result that cached tasks use
    by_item: bool = False  # a cached forEach walks one of `splits`
    notification: Notification | None = None  # the entry of `spec.notify` that it was made for
    announces: int | None = None  # of a notification: the approval that it tells of, if not of the run's end

    @property
    def is_group(self) -> bool:
        return self.id < 0


def is_named(task: Task, pattern: str) -> bool:
    """Whether `pattern` matches the name of a task or of its group. Only `*` is special."""
    glob = pattern.replace("[", "[[]").replace("?", "[?]")
    return any(name is not None and fnmatchcase(name, glob) for name in (task.name, task.group))


@dataclass(slots=True)
class Graph:
    spec: DispatchSpec
    source: SourceIndex
    vertices: list[Vertex]  # the tasks of the spec, and then its notifications
    defaults: dict[str, Any]  # as written
    others: dict[int, Vertex] = field(default_factory=dict)  # groups, and tasks that were applied later
    ids: dict[str, int] = field(default_factory=dict)  # of tasks
    groups: dict[str, int] = field(default_factory=dict)
    template_versions: Mapping[str, str] = field(default_factory=dict)
    setup_parameters: list[str] = field(default_factory=list)
    order: list[int] = field(default_factory=list)  # of all vertices, parents first
    notifications: dict[int | None, list[int]] = field(default_factory=dict)  # by what each `announces`

    def refreshes(self, task: Task) -> bool:
        return any(is_named(task, pattern) for pattern in self.spec.refresh)

    def vertex(self, id: int) -> Vertex:
        return self.others[id] if id in self.others else self.vertices[id]

    @property
    def tasks(self) -> list[Vertex]:
        return [*self.vertices, *(each for each in self.others.values() if not each.is_group)]

    @property
    def result(self) -> Any:
        """`spec.result`, or else a reference to the only task that no other follows, `runIf` tasks apart."""
        if self.spec.result is not None:
            return self.spec.result
        ordinary = (each for each in self.tasks if self._is_ordinary(each) and not each.task.service)
        leaves = list(islice((each for each in ordinary if not self._is_followed(each)), 2))
        return {"$from": leaves[0].task.name} if len(leaves) == 1 else None

    def _is_ordinary(self, vertex: Vertex) -> bool:
        return vertex.task.run_if == "succeeded" and not vertex.epilogue

    def _is_followed(self, vertex: Vertex) -> bool:
        children = map(self.vertex, vertex.children)
        return any(self._is_followed(each) if each.is_group else self._is_ordinary(each) for each in children)
