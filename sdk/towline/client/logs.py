"""Reads the output of tasks from the store."""

import time
from collections.abc import Iterator

import msgspec

from towline.client.backend import Backend, Snapshot
from towline.store import layout
from towline.store.layout import LogEntry

_BATCH = 200
_POLL_SECONDS = 0.2
_decode = msgspec.json.Decoder(LogEntry).decode


class LogReader:
    """Gives each piece of output once, however often it is asked."""

    def __init__(self, backend: Backend, node_id: int | None = None) -> None:
        self._backend = backend
        self._prefix = layout.logs_prefix(node_id)
        self._seen: set[str] = set()
        self._next_poll = 0.0

    def read(self, dispatch: Snapshot) -> Iterator[LogEntry]:
        """What was written since the last call, oldest first."""
        started = time.monotonic()
        names = [name for name in self._backend.log_names(dispatch, self._prefix) if name not in self._seen]
        # A listing grows with the run, so the longer it takes the less often we ask.
        self._next_poll = started + max(_POLL_SECONDS, 10 * (time.monotonic() - started))
        names.sort(key=lambda name: name.rpartition("/")[2])
        for start in range(0, len(names), _BATCH):
            batch = names[start : start + _BATCH]
            yield from (_decode(line) for line in self._backend.log_lines(dispatch, batch) if line.strip())
            self._seen.update(batch)

    def poll(self, dispatch: Snapshot) -> Iterator[LogEntry]:
        """Like `read`, for a caller that asks again and again until the run has ended."""
        if dispatch.status.phase.terminal or time.monotonic() >= self._next_poll:
            yield from self.read(dispatch)


def label(entry: LogEntry) -> str:
    """Whose output it is, such as `train[3] (attempt 2)`."""
    index = "" if entry.index is None else f"[{entry.index}]"
    return f"{entry.task}{index}{f' (attempt {entry.attempt})' if entry.attempt > 1 else ''}"


class Lines:
    """Joins pieces of output into whole lines, so that each can be shown with its task's name."""

    _LONGEST = 64 * 1024
    _MOST_UNFINISHED = 256

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}

    def feed(self, entry: LogEntry) -> Iterator[tuple[str, str]]:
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
