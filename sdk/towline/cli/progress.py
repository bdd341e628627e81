"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Any, Protocol

from towline.client.backend import NO_OPERATOR
from towline.client.run import Run
from towline.resources.dispatch import DispatchStatus, ItemCounts, TaskCounts
from towline.text import one_line, say

_LINE_SECONDS = 2.0  # between lines that differ only in their counts
_OPERATOR_SECONDS = 15.0


class Display(Protocol):
    def update(self, status: DispatchStatus) -> None: ...

    def print(self, lines: str) -> None: ...

    def close(self) -> None: ...


def counts(status: DispatchStatus) -> str:
    """What has succeeded, and what became of the rest: "3/10 tasks (2 running), 7/9 items (2 failed)"."""
    tasks, parts = status.tasks, []
    if tasks.total:
        others = _others(tasks, "running", "reused", "failed", "skipped", "cancelled")
        parts.append(f"{tasks.succeeded}/{tasks.total} tasks{others}")
    if status.items and status.items.total:
        parts.append(_item_counts(status.items))
    return ", ".join(parts)


def _item_counts(items: ItemCounts) -> str:
    if items.failed is None:
        return f"{items.finished}/{items.total} items ended"
    succeeded = items.finished - items.failed - items.skipped
    return f"{succeeded}/{items.total} items{_others(items, 'reused', 'failed', 'skipped')}"


def _others(counted: TaskCounts | ItemCounts, *words: str) -> str:
    found = ", ".join(f"{count} {word}" for word in words if (count := getattr(counted, word)))
    return f" ({found})" if found else ""


def blocked_reason(status: DispatchStatus, watched_since: float) -> str:
    """Why the run is not making progress, or ""."""
    ignored = status.started_at is None and status.access is None
    if ignored and not status.message and time.monotonic() - watched_since > _OPERATOR_SECONDS:
        return NO_OPERATOR
    return one_line(status.message or "")


class PlainDisplay:
    def __init__(self, run: Run[Any]) -> None:
        self._name = run.name
        self._since = self._printed_at = time.monotonic()
        self._last_state: tuple[str, str] | None = None
        self._counts = ""

    def update(self, status: DispatchStatus) -> None:
        if status.phase.terminal:
            return
        state, now = (status.phase, blocked_reason(status, self._since)), time.monotonic()
        if state != self._last_state or (
            now - self._printed_at >= _LINE_SECONDS and counts(status) != self._counts
        ):
            self._last_state, self._counts, self._printed_at = state, counts(status), now
            say(": ".join(filter(None, (f"{self._name} {status.phase}", self._counts, state[1]))))

    def print(self, lines: str) -> None:
        sys.stderr.write(lines)
        sys.stderr.flush()

    def close(self) -> None:
        pass
