"""Reads the output of tasks from the store."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby

import msgspec
import pydantic_core

from towline.client import child_runs
from towline.client.backend import Backend, Snapshot
from towline.store import layout
from towline.store.contents import LogEntry

_BATCH = 200
_POLL_SECONDS = 0.2
_DAMAGED = "[towline: some output is lost here, because it is damaged in the store]\n"
_decode = msgspec.json.Decoder(LogEntry).decode


class LogReader:
    """Reads a run's output, and returns each entry only once. A child run's tasks are named CHILD/TASK.

    With `task`, it reads that task's output, and that of the child runs which `children` names. With
    `index`, it reads only that item's.
    """

    def __init__(
        self,
        backend: Backend,
        task: str | None = None,
        node_id: int | None = None,
        children: Callable[[], set[str]] | None = None,
        index: int | None = None,
    ) -> None:
        self._index = index
        self._backend, self._task, self._children = backend, task, children
        self._prefix = layout.logs_prefix(node_id)
        self._seen: dict[str, set[str]] = {}  # names, by the UID of their Dispatch
        self._drained: set[str] = set()  # children that have ended, and were read to their end
        self._next_poll = 0.0

    def read(self, dispatch: Snapshot) -> Iterator[LogEntry]:
        """What was written since the last call, oldest first."""
        started = time.monotonic()
        descendants = self._child_runs(dispatch)
        pieces = [
            (each, name)
            for each in (dispatch, *descendants)
            for name in self._backend.log_names(
                each, self._prefix if each is dispatch else layout.logs_prefix()
            )
            if name not in self._seen.setdefault(each.uid, set())
        ]
        # A listing grows with the run, so the longer it takes the less often we ask.
        self._next_poll = started + max(_POLL_SECONDS, 10 * (time.monotonic() - started))
        pieces.sort(key=lambda piece: piece[1].rpartition("/")[2])
        for owner, run in groupby(pieces, key=lambda piece: piece[0]):
            yield from self._entries(owner, [name for _, name in run], owner is dispatch)
        for each in descendants:
            if each.status.phase.terminal:
                self._drained.add(each.uid)
                self._seen.pop(each.uid, None)

    def _child_runs(self, dispatch: Snapshot) -> list[Snapshot]:
        own = cache(self._children) if self._children else None

        def wanted(child: Snapshot) -> bool:
            if child.uid in self._drained:
                return False
            return own is None or child_runs.parent_uid(child) != dispatch.uid or child.name in own()

        return child_runs.descendants(self._backend, dispatch, wanted)

    def _entries(self, owner: Snapshot, names: list[str], is_top: bool) -> Iterator[LogEntry]:
        for start in range(0, len(names), _BATCH):
            batch = names[start : start + _BATCH]
            for entry in map(self._entry, self._backend.log_lines(owner, batch)):
                if not is_top:
                    yield msgspec.structs.replace(entry, task=f"{owner.name}/{entry.task}")
                elif self._task in (None, entry.task) and self._index in (None, entry.index):
                    yield entry
            self._seen[owner.uid].update(batch)

    def _entry(self, line: bytes) -> LogEntry:
        """Decode a line. If it is damaged, keep what can be read and add a note that the rest is lost."""
        with suppress(ValueError, msgspec.DecodeError):
            return _decode(line)
        entry = LogEntry(self._task or "?", 1, "")
        with suppress(ValueError, TypeError, msgspec.DecodeError):
            found = pydantic_core.from_json(line, allow_partial="trailing-strings")
            entry = msgspec.convert({"text": ""} | found, LogEntry)
        entry.text = f"{entry.text}\n{_DAMAGED}" if entry.text else _DAMAGED
        return entry

    def poll(self, dispatch: Snapshot) -> Iterator[LogEntry]:
        """Like `read`, for a caller that asks again and again until the run has ended."""
        if dispatch.status.phase.terminal or time.monotonic() >= self._next_poll:
            yield from self.read(dispatch)


def label(entry: LogEntry) -> str:
    """The source of an entry, such as `train[3] (attempt 2)`."""
    index = "" if entry.index is None else f"[{entry.index}]"
    return f"{entry.task}{index}{f' (attempt {entry.attempt})' if entry.attempt > 1 else ''}"


class Lines:
    """Joins pieces of output into whole lines, so that each can be shown with its task's name."""

    _LONGEST = 64 * 1024
    _MOST_UNFINISHED = 256

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}

    def feed(self, entry: LogEntry) -> Iterator[tuple[str, str]]:
        """Yield (label, line) for each line that this entry completes."""
        source = label(entry)
        *lines, rest = (self._unfinished.pop(source, "") + entry.text).split("\n")
        if len(rest) > self._LONGEST:
            lines.append(rest)
        elif rest:
            self._unfinished[source] = rest
        yield from ((source, line) for line in lines)
        if len(self._unfinished) > self._MOST_UNFINISHED:
            oldest = next(iter(self._unfinished))
            yield oldest, self._unfinished.pop(oldest)

    def flush(self) -> Iterator[tuple[str, str]]:
        unfinished, self._unfinished = self._unfinished, {}
        yield from unfinished.items()
