"""`list` and `get`."""

import time
from typing import Any

from rich.console import Console
from rich.text import Text

from towline.cli import tree
from towline.cli.options import Format
from towline.cli.progress import counts
from towline.cli.terminal import MARKS, elapsed, print_data
from towline.client import child_runs
from towline.client.backend import Backend, Snapshot
from towline.client.failures import describe_failure
from towline.client.run import Run
from towline.client.tasks import TaskState
from towline.errors import NotFound
from towline.protocol import limits, names
from towline.resources.fields import parse_time
from towline.resources.node import NodePhase, NodeStatus
from towline.text import duration, one_line, printable, say

_SHOWN_TASKS = 200
_PHASES_BY_IMPORTANCE = ("Failed", "Running", "Pending", "Cancelled", "Waiting", "Skipped", "Succeeded")


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def _age(dispatch: Snapshot) -> str:
    return duration(time.time() - parse_time(dispatch.metadata["creationTimestamp"]))


def list_runs(backend: Backend, every: bool, output: Format | None) -> None:
    dispatches = backend.dispatches() if every else child_runs.root_runs(backend)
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
        tasks = []  # the graph is invalid or not uploaded yet, and the status says which
    descendants = child_runs.descendants(run.backend, run.snapshot)
    if output:
        states = [{"name": t.name, "parents": list(t.parents), "status": t.status.to_json()} for t in tasks]
        print_data(
            run.snapshot.to_json() | {"tasks": states, "children": [each.to_json() for each in descendants]},
            output,
        )
        return
    status, console = run.snapshot.status, _console()
    spec, versions = run.graph.spec if tasks else None, status.templates
    template = f"{versions.name}, generation {versions.generation}" if versions and versions.name else None
    facts = {
        "Name": run.name,
        "Namespace": run.namespace,
        "Parent": spec.parent.name if spec and spec.parent else None,
        "Retry of": spec.retry_of if spec else None,
        "Schedule": run.snapshot.metadata.get("labels", {}).get(names.SCHEDULE_LABEL),
        "Instant": spec.scheduled_time if spec else None,
        "Template": template,
        "Phase": status.phase,
        "Progress": counts(status),
        "Items": f"{status.items.reused} reused" if status.items and status.items.reused else None,
        "Created": f"{_age(run.snapshot)} ago",
        "Duration": elapsed(status.started_at, status.finished_at, status.phase.terminal),
        "Message": describe_failure(status) if status.phase == "Failed" else status.message,
        "Trace": status.trace_id,
    }
    for label, fact in facts.items():
        if fact:
            style = MARKS[status.phase][1] if label == "Phase" else ""
            console.print(Text.assemble((f"{label + ':':<11}", "bold"), (one_line(fact), style)))
    shown = tasks if every else _most_important(tasks)
    if shown:
        console.print(Text("\n").join([Text(), *tree.lines(shown)]))
    if len(shown) < len(tasks):
        console.print(f"and {len(tasks) - len(shown):,} more tasks, which --all shows")
    if descendants:
        rows = _children(run, descendants)
        console.print(
            Text("\n").join([Text("\nChild runs:", "bold"), *rows[: None if every else _SHOWN_TASKS]])
        )
        if len(rows) > _SHOWN_TASKS and not every:
            console.print(f"and {len(rows) - _SHOWN_TASKS:,} more, which --all shows")
    if status.error and status.error.traceback:
        console.print(Text(f"\n{printable(status.error.traceback.rstrip())}"))


def _children(run: Run[Any], descendants: list[Snapshot]) -> list[Text]:
    """Draw the child runs as a tree, by treating each as a task that depends on its parent run."""
    names = {each.uid: each.name for each in descendants}
    states = []
    for each in descendants:
        status = each.status
        phase = NodePhase.WAITING if status.phase == "Suspended" else NodePhase(status.phase)
        shown = NodeStatus(phase=phase, started_at=status.started_at, finished_at=status.finished_at)
        shown.message, shown.error = counts(status), status.error
        states.append(TaskState(each.name, (names.get(child_runs.parent_uid(each) or "", run.name),), shown))
    return tree.lines(states)


def _most_important(tasks: list[TaskState]) -> list[TaskState]:
    ranked = sorted(tasks, key=lambda task: _PHASES_BY_IMPORTANCE.index(task.status.phase))
    chosen = {task.name for task in ranked[:_SHOWN_TASKS]}
    return [task for task in tasks if task.name in chosen]
