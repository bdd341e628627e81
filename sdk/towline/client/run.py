"""The handle of a run."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

from towline import encoded
from towline.client.backend import Backend, Snapshot, connect
from towline.client.logs import Lines, LogReader
from towline.errors import NotFound, RemoteTraceback, RunCancelled, RunFailed, TowlineError
from towline.graph import Graph, compile_graph
from towline.manifest.submission import Submission
from towline.references import suggest
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import NodePhase, NodeStatus
from towline.resources.problems import Invalid

R = TypeVar("R", covariant=True)
LATEST = "@latest"


@dataclass(frozen=True)
class TaskState:
    """A task of a run, and how far it has come."""

    name: str
    parents: tuple[str, ...]
    status: NodeStatus


class Run(Generic[R]):
    """A run of a workflow. It goes on without its handle, which `towline.get_run` gives again."""

    def __init__(self, backend: Backend, snapshot: Snapshot) -> None:
        self.backend = backend
        self.snapshot = snapshot  # as last seen

    @classmethod
    def start(cls, backend: Backend, submission: Submission) -> Self:
        with closing(submission):
            return cls(backend, backend.create(submission))

    @property
    def name(self) -> str:
        return self.snapshot.name

    @property
    def namespace(self) -> str:
        return self.backend.namespace

    def __repr__(self) -> str:
        return f"<towline.Run {self.namespace}/{self.name}>"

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

    def wait(self, timeout: float | None = None) -> DispatchStatus:
        """Wait until it has ended, in whatever way. A `TimeoutError` leaves it running."""
        started = time.monotonic()
        for status in self.watch():
            if timeout is not None and not status.phase.terminal and time.monotonic() - started >= timeout:
                reason = f": {status.message}" if status.message else ""
                raise TimeoutError(f"{self.name} is still {status.phase} after {timeout:g} s{reason}")
        self.backend.release(self.snapshot)
        return self.snapshot.status

    def result(self, timeout: float | None = None) -> R:
        """Wait for the result. A task's exception is raised here, with its remote traceback as the cause."""
        status = self.wait(timeout)
        if status.phase != DispatchPhase.SUCCEEDED:
            raise self._exception(status)
        return cast(R, self.decode(status.result or encoded.NULL))

    def cancel(self) -> None:
        """Ask it to stop. Does nothing if it has ended."""
        if not self.status().phase.terminal:
            self.backend.cancel(self.snapshot)

    def delete(self) -> None:
        """Stop it, and remove it with its results and logs."""
        self.backend.delete(self.snapshot)

    def logs(self, task: str | None = None) -> str:
        """The output so far of one task, or of all, with each line's task before it."""
        self.status()
        if task is not None:
            return "".join(entry.text for entry in self.log_reader(task).read(self.snapshot))
        joiner = Lines()
        lines = [line for entry in self.log_reader().read(self.snapshot) for line in joiner.feed(entry)]
        return _labelled([*lines, *joiner.flush()])

    def echo(self) -> None:
        """Copy the tasks' output to standard error as it comes, until the run has ended."""
        reader, joiner = self.log_reader(), Lines()
        for _ in self.watch():
            for entry in reader.poll(self.snapshot):
                sys.stderr.write(_labelled(joiner.feed(entry)))
        sys.stderr.write(_labelled(joiner.flush()))

    def log_reader(self, task: str | None = None) -> LogReader:
        return LogReader(self.backend, None if task is None else self.node_id(task))

    def tasks(self, *, refresh: bool = True) -> list[TaskState]:
        """Every task, in the order of the manifest, whether or not its Node is written yet."""
        ended = (self.status() if refresh else self.snapshot.status).phase.terminal
        graph, written = self.graph, self.backend.nodes(self.snapshot)
        statuses: dict[int, NodeStatus] = {}
        for node_id in graph.order:
            parents = [statuses[parent].phase for parent in graph.vertices[node_id].parents]
            status = NodeStatus.model_validate(written.get(node_id) or {"phase": _implied_phase(parents)})
            if ended and not status.phase.terminal:
                status.phase = NodePhase.CANCELLED
            statuses[node_id] = status
        names = [vertex.task.name for vertex in graph.vertices]
        return [
            TaskState(
                names[vertex.id], tuple(names[parent] for parent in vertex.parents), statuses[vertex.id]
            )
            for vertex in graph.vertices
        ]

    def task_result(self, task: str) -> Any:
        """The result of one task that has succeeded, whatever became of the others."""
        return self.decode(self.encoded_result(task))

    def encoded_result(self, task: str) -> str:
        node_id = self.node_id(task)
        status = self.tasks()[node_id].status
        if status.phase == NodePhase.SUCCEEDED:
            return status.result or encoded.NULL
        message = f"task {task!r} of {self.name} has no result: it is {status.phase}"
        if not status.phase.terminal:
            raise TowlineError(message)
        raise RunFailed(f"{message}: {status.error.message}" if status.error else message, status.error)

    def node_id(self, task: str) -> int:
        if task not in self.graph.ids:
            raise NotFound(f"{self.name} has no task {task!r}{suggest(task, self.graph.ids)}")
        return self.graph.ids[task]

    @cached_property
    def graph(self) -> Graph:
        spec = self.backend.spec(self.snapshot)
        packed, stored = spec.get("packedTasks"), None
        if packed and "data" not in packed:
            with self.fetching() as fetch:
                stored = fetch(packed["digest"]).read_bytes()
        try:
            return compile_graph(spec, stored)
        except Invalid as invalid:
            raise NotFound(f"{self.name} has no tasks, because it is not valid: {invalid}") from None

    @contextmanager
    def fetching(self) -> Iterator[Callable[[str], Path]]:
        """A function that gives the file of a stored object, which lasts as long as the context."""
        with tempfile.TemporaryDirectory(prefix="towline-") as directory:
            yield lambda digest: self.backend.fetch(self.snapshot, digest, Path(directory))

    def decode(self, text: str) -> Any:
        """The value that a result of this run or of one of its tasks stands for. This may unpickle."""
        from towline import values

        with self.fetching() as fetch:
            return values.decode(text, fetch)

    def _exception(self, status: DispatchStatus) -> BaseException:
        error = status.error
        if status.phase == DispatchPhase.CANCELLED:
            return RunCancelled(f"{self.name} was cancelled", error)
        summary = f"{self.name} failed: {describe_failure(status)}"
        exception: BaseException = RunFailed(summary, error)
        if error and error.exception:
            with suppress(Exception):  # its class may exist only on the worker
                # A task's SystemExit or KeyboardInterrupt must not end the caller's program.
                if isinstance(original := self.decode(error.exception), Exception):
                    original.add_note(f"Raised by {_subject(status)} of the Towline run {self.name}")
                    exception = original
        if error and error.traceback:
            exception.__cause__ = RemoteTraceback(f"\n{error.traceback.rstrip()}")
        return exception


def _labelled(lines: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{source} | {line}\n" for source, line in lines)


def _implied_phase(parents: list[NodePhase]) -> NodePhase:
    if NodePhase.FAILED in parents or NodePhase.SKIPPED in parents:
        return NodePhase.SKIPPED
    return NodePhase.PENDING if all(each == NodePhase.SUCCEEDED for each in parents) else NodePhase.WAITING


def _subject(status: DispatchStatus) -> str:
    assert status.error
    return f"task {status.error.task!r}{'' if status.error.index is None else f', item {status.error.index}'}"


def describe_failure(status: DispatchStatus) -> str:
    if status.error is None:
        return status.message or "no reason was recorded"
    return f"{_subject(status)}: {status.error.message}" if status.error.task else status.error.message


def find_run(backend: Backend, name: str) -> Run[Any]:
    if name != LATEST:
        return Run(backend, backend.find(name))
    if not (dispatches := backend.dispatches()):
        raise NotFound(f"there are no runs in the namespace {backend.namespace!r}")
    return Run(backend, dispatches[-1])


def get_run(
    name: str, *, namespace: str | None = None, context: str | None = None, local: bool = False
) -> Run[Any]:
    """The handle of the run of this name, or of the newest one for "@latest"."""
    return find_run(connect(local=local, namespace=namespace, context=context), name)
