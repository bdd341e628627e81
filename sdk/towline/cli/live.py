"""The progress display for a terminal."""

import time
from contextlib import suppress
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from towline.cli import tree
from towline.cli.progress import blocked_reason, counts
from towline.client.run import Run
from towline.client.tasks import TaskState
from towline.errors import TowlineError
from towline.resources.dispatch import DispatchStatus
from towline.text import duration

_TREE_TASKS = 20  # a larger run shows its counts alone


class LiveDisplay:
    def __init__(self, run: Run[Any]) -> None:
        self._run = run
        self._status = run.snapshot.status
        self._tasks: list[TaskState] = []
        self._since = time.monotonic()
        self._next_tasks = 0.0
        self._spinner = Spinner("dots", style="cyan")
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._live = Live(
            get_renderable=self._render,
            console=self._console,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def update(self, status: DispatchStatus) -> None:
        self._status, now = status, time.monotonic()
        if 0 < status.tasks.total <= _TREE_TASKS and (status.phase.terminal or now >= self._next_tasks):
            with suppress(TowlineError):
                self._tasks = self._run.tasks(refresh=False)
            self._next_tasks = now + max(0.25, 20 * (time.monotonic() - now))

    def print(self, lines: str) -> None:
        if lines:
            self._console.print(Text(lines), end="", soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
        if self._status.phase.terminal:
            for line in tree.lines(self._tasks):
                self._console.print(line, no_wrap=True, overflow="ellipsis")

    def _render(self) -> RenderableType:
        status = self._status
        tasks, items = status.tasks, status.items
        done = (
            tasks.succeeded
            + tasks.failed
            + tasks.skipped
            + tasks.cancelled
            + (items.finished if items else 0)
        )
        bar = ProgressBar(
            max(tasks.total + (items.total if items else 0), 1), done, width=20, complete_style="cyan"
        )
        age = time.time() - status.started_at if status.started_at else time.monotonic() - self._since
        header = Table.grid(padding=(0, 1))
        facts = ", ".join(filter(None, (counts(status) or status.phase, duration(age))))
        header.add_row(self._spinner, Text(self._run.name, "bold"), bar, Text(facts))
        rows: list[RenderableType] = [*tree.lines(self._tasks)[: max(self._console.height - 4, 0)], header]
        if reason := blocked_reason(status, self._since):
            rows.append(Text(reason, "yellow"))
        return Group(*rows)
