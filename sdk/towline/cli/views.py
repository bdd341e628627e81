"""`list` and `get`."""

import time
from typing import Any

from rich.console import Console
from rich.text import Text

from towline import limits
from towline.cli import tree
from towline.cli.options import Format
from towline.cli.progress import counts
from towline.cli.terminal import MARKS, duration, elapsed, one_line, print_data, printable, say
from towline.client.backend import Backend, Snapshot
from towline.client.run import Run, TaskState, describe_failure
from towline.errors import NotFound
from towline.resources.fields import parse_time

_SHOWN_TASKS = 200
_INTEREST = ("Failed", "Running", "Pending", "Cancelled", "Waiting", "Skipped", "Succeeded")


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def _age(dispatch: Snapshot) -> str:
    return duration(time.time() - parse_time(dispatch.metadata["creationTimestamp"]))


def list_runs(backend: Backend, output: Format | None) -> None:
    dispatches = backend.dispatches()
    if output:
        print_data([each.to_json() for each in dispatches], output)
        return
    if not dispatches:
        say(f"there are no runs in the namespace {backend.namespace!r}")
        return
    rows = [("NAME", "PHASE", "TASKS", "AGE", "DURATION", "MESSAGE")]
    for each in dispatches:
        status = each.status
        took = elapsed(status.started_at, status.finished_at, status.phase.terminal)
        message = limits.head(one_line(status.message or ""), 80)
        rows.append((each.name, status.phase, status.progress or "-", _age(each), took or "-", message))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    console = _console()
    for row in rows:
        cells = [Text(cell.ljust(width)) for cell, width in zip(row, widths, strict=True)]
        cells[1].stylize(MARKS.get(row[1], ("", ""))[1])
        line = Text("  ").join(cells)
        line.rstrip()
        console.print(line)


def get(run: Run[Any], every: bool, output: Format | None) -> None:
    try:
        tasks = run.tasks(refresh=False)
    except NotFound:
        tasks = []  # an invalid graph, or one still on its way; the status says which
    if output:
        states = [{"name": t.name, "parents": list(t.parents), "status": t.status.to_json()} for t in tasks]
        print_data(run.snapshot.to_json() | {"tasks": states}, output)
        return
    status, console = run.snapshot.status, _console()
    facts = {
        "Name": run.name,
        "Namespace": run.namespace,
        "Phase": status.phase,
        "Progress": counts(status),
        "Created": f"{_age(run.snapshot)} ago",
        "Duration": elapsed(status.started_at, status.finished_at, status.phase.terminal),
        "Message": describe_failure(status) if status.phase == "Failed" else status.message,
        "Trace": status.trace_id,
    }
    for label, fact in facts.items():
        if fact:
            style = MARKS[status.phase][1] if label == "Phase" else ""
            console.print(Text.assemble((f"{label + ':':<11}", "bold"), (one_line(fact), style)))
    shown = tasks if every else _most_telling(tasks)
    if shown:
        console.print(Text("\n").join([Text(), *tree.lines(shown)]))
    if len(shown) < len(tasks):
        console.print(f"and {len(tasks) - len(shown):,} more tasks, which --all shows")
    if status.error and status.error.traceback:
        console.print(Text(f"\n{printable(status.error.traceback.rstrip())}"))


def _most_telling(tasks: list[TaskState]) -> list[TaskState]:
    ranked = sorted(tasks, key=lambda task: _INTEREST.index(task.status.phase))
    chosen = {task.name for task in ranked[:_SHOWN_TASKS]}
    return [task for task in tasks if task.name in chosen]
