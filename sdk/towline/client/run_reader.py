"""Reads what is stored about a run: its status, graph, Nodes and objects."""

import base64
import hashlib
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from towline.client import addresses, tasks
from towline.client.backend import NO_OPERATOR, Backend, Json, Snapshot
from towline.client.tasks import TaskState
from towline.errors import DamagedData, NotFound
from towline.graph import Graph, Vertex, compile_graph, stored_digest, templates
from towline.protocol.references import suggest
from towline.resources.dispatch import DispatchStatus
from towline.resources.problems import Invalid
from towline.store import archive

_ADMISSION_SECONDS = 10.0
_CHILDREN_SEARCHED = 10  # for a hint


class RunReader:
    """The base class of `Run`. None of its methods changes the run."""

    def __init__(self, backend: Backend, snapshot: Snapshot) -> None:
        self.backend = backend
        self.snapshot = snapshot  # as last seen

    @property
    def name(self) -> str:
        return self.snapshot.name

    @property
    def namespace(self) -> str:
        return self.backend.namespace

    def watch(self) -> Iterator[DispatchStatus]:
        """The status now, at each change and at least every second or so, until the run has ended."""
        if self.snapshot.status.phase.terminal:
            yield self.snapshot.status
            return
        with closing(self.backend.watch(self.snapshot)) as snapshots:
            for self.snapshot in snapshots:
                yield self.snapshot.status
                if self.snapshot.status.phase.terminal:
                    return

    def status(self) -> DispatchStatus:
        """Its `phase`, `progress`, `message`, `error` and so on, as they are now."""
        return next(self.watch())

    def nodes(self) -> list[Json]:
        """The Nodes that are written, from the backend or from the archive."""
        if self.snapshot.status.archive is None:
            found = self.backend.nodes(self.snapshot, self.graph.spec.open is not None)
            if self.backend.is_local or not self.snapshot.status.phase.terminal:
                return found
            # The Nodes may have been archived while we read them.
            if (latest := self.backend.find(self.name)).uid != self.snapshot.uid or not latest.status.archive:
                return found
            self.snapshot = latest
        assert self.snapshot.status.archive
        return archive.unpack(self.bytes_of(self.snapshot.status.archive.digest))

    def tasks(self, *, refresh: bool = True) -> list[TaskState]:
        """Every task, in the order of the manifest, whether or not its Node is written yet."""
        if refresh:
            self.status()
        return self.graph_and_states()[1]

    def graph_and_states(self) -> tuple[Graph, list[TaskState]]:
        """The graph, including tasks that were added later, and the state of each task."""
        ended = self.snapshot.status.phase.terminal
        nodes = self.nodes()
        applied = tasks.applied_definitions(nodes)
        graph = self.compiled() if applied else self.graph
        return graph, tasks.states(graph, nodes, tasks.join(graph, applied), ended)

    def task(self, name: str, *, refresh: bool = True) -> TaskState:
        found = {each.name: each for each in self.tasks(refresh=refresh)}
        if name not in found:
            raise self._no_task(name, found)
        return found[name]

    def vertex(self, task: str) -> Vertex:
        """A task's vertex in the graph. Raises `NotFound`."""
        graph = self._graph_with(task)
        if task not in graph.ids:
            raise self._no_task(task, graph.ids)
        return graph.vertex(graph.ids[task])

    def find_vertex(self, task: str) -> Vertex | None:
        """None also if the run has no graph, as when it is invalid or waits for its template."""
        try:
            graph = self._graph_with(task)
        except NotFound:
            return None
        return graph.vertex(graph.ids[task]) if task in graph.ids else None

    def _graph_with(self, task: str) -> Graph:
        graph = self.graph
        if task not in graph.ids and graph.spec.open is not None:
            tasks.join(graph := self.compiled(), tasks.applied_definitions(self.nodes()))
        return graph

    def _no_task(self, task: str, known: Collection[str]) -> NotFound:
        if (whole := addresses.task_of(task)) in known:
            return NotFound(f"{task!r} names an item, and this takes only a whole task, such as {whole!r}")
        children = self.backend.children([self.snapshot])[:_CHILDREN_SEARCHED]
        child = next((each for each in children if RunReader(self.backend, each).find_vertex(task)), None)
        hint = f"; its child run {child.name} has one" if child else suggest(task, known)
        return NotFound(f"{self.name} has no task {task!r}{hint}")

    @cached_property
    def graph(self) -> Graph:
        """The graph as submitted, without the tasks that were added later."""
        return self.compiled()

    @cached_property
    def _submitted(self) -> tuple[Json, bytes | None]:
        spec = self.backend.spec(self.snapshot)
        if "template" in spec:
            spec = templates.expand(spec, self._templates())
        return spec, self.bytes_of(digest) if (digest := stored_digest(spec)) else None

    def _templates(self) -> templates.Templates:
        """Its copy of its templates. That is made within moments of its start, unless one is missing."""
        deadline = time.monotonic() + _ADMISSION_SECONDS
        for status in self.watch():
            if status.templates:
                return templates.unpack(self.bytes_of(status.templates.digest))
            if status.message or time.monotonic() > deadline:
                break
        raise NotFound(f"{self.name} has no tasks: {self.snapshot.status.message or NO_OPERATOR}")

    def bytes_of(self, digest: str, inline: str | None = None) -> bytes:
        with self.fetching() as fetch:
            return fetch(digest).read_bytes() if inline is None else base64.b64decode(inline)

    def compiled(self) -> Graph:
        """A new copy of the submitted graph, which the caller may extend."""
        try:
            return compile_graph(*self._submitted)
        except Invalid as invalid:
            raise NotFound(f"{self.name} has no tasks, because it is not valid: {invalid}") from None

    @contextmanager
    def fetching(self, *, verify: bool = True) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a digest to the object's file, which exists until the block ends.

        A reader of segments can turn `verify` off, because it checks their version and structure itself.
        """

        def fetch(digest: str) -> Path:
            path = self.backend.fetch(self.snapshot, digest, Path(directory))
            if verify and self.backend.is_local:  # a download is verified as it arrives
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                        raise DamagedData(f"the object {digest} of {self.name} is damaged in the store")
            return path

        with tempfile.TemporaryDirectory(prefix="towline-") as directory:
            yield fetch

    def decode(self, text: str) -> Any:
        """Decode an encoded result of this run or of one of its tasks. This may unpickle."""
        from towline.data import values

        with self.fetching() as fetch:
            return values.decode(text, fetch)
