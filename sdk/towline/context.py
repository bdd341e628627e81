"""What code that runs inside a task can ask for: its metadata, and counters."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, get_args

TaskMetadata = dict[str, Any]
Scope = Literal["dispatch", "host", "worker"]

COUNTER_NAME_CHARS = 253

_current: ContextVar[TaskMetadata] = ContextVar("task_metadata")
_active: dict[int, TaskMetadata] = {}
_count: Callable[[str, Scope], int] | None = None


class NotInTask(RuntimeError):
    """Something that only a running task has was asked for elsewhere."""


class CounterError(RuntimeError):
    """A counter could not give a value."""


def task_metadata() -> TaskMetadata:
    """The metadata of the attempt that this code runs in."""
    if (found := _current.get(None)) is not None:
        return found
    # A new thread inherits no context. If only one task runs in this process, the thread belongs to it.
    active = list(_active.values())
    if len(active) == 1:
        return active[0]
    if active:
        raise NotInTask(
            "several tasks run in this process, and this thread belongs to none; "
            "start it with contextvars.copy_context().run"
        )
    raise NotInTask("no task is running here; task_metadata() works only inside a task of a workflow")


class TaskContext:
    """Within this block, `task_metadata()` gives `metadata`."""

    __slots__ = ("_metadata", "_token")

    def __init__(self, metadata: TaskMetadata) -> None:
        self._metadata = metadata

    def __enter__(self) -> None:
        self._token = _current.set(self._metadata)
        _active[id(self)] = self._metadata

    def __exit__(self, *_: object) -> None:
        del _active[id(self)]
        _current.reset(self._token)


@dataclass(frozen=True, slots=True)
class Counter:
    """A sequence of whole numbers that the tasks of one Dispatch share."""

    name: str
    scope: Scope

    def next(self) -> int:
        """A value that no other call gets. The first is 0."""
        if _count is None:
            raise NotInTask("no task is running here; a counter works only inside a task of a workflow")
        return _count(self.name, self.scope)


def counter(name: str, scope: Scope = "dispatch") -> Counter:
    """The counter of this name: one for the whole Dispatch, or one on each host or worker."""
    if scope not in get_args(Scope):
        raise ValueError(f"a counter's scope is 'dispatch', 'host' or 'worker', not {scope!r}")
    if not isinstance(name, str) or not 0 < len(name) <= COUNTER_NAME_CHARS or not name.isprintable():
        raise ValueError(f"a counter's name is printable text of 1 to {COUNTER_NAME_CHARS} characters")
    return Counter(name, scope)


def is_in_worker() -> bool:
    """Whether this process runs tasks. It may be importing their modules just now."""
    return _count is not None


def serve_counters(count: Callable[[str, Scope], int] | None) -> None:
    """Set the function from which this process gets counter values. The task runner calls this."""
    global _count
    _count = count
