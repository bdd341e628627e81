"""Implements `towline get`, which shows one run. `towline list` is in `run_list`."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.text import Text

from towline.cli import results, tree
from towline.cli.console import plain_console
from towline.cli.explaining import with_item_value
from towline.cli.options import Format
from towline.cli.progress import counts
from towline.cli.run_list import age
from towline.cli.terminal import MARKS, elapsed, print_data
from towline.client import child_runs, item_records, labels, previews
from towline.client.backend import Json, Snapshot
from towline.client.failures import describe_failure, item_of
from towline.client.recorded_inputs import RecordedInputs
from towline.client.run import Run
from towline.client.tasks import TaskState
from towline.errors import NotFound, TowlineError
from towline.protocol import names
from towline.resources.node import Error, NodePhase, NodeStatus
from towline.text import byte_size, one_line, printable, say

_SHOWN_TASKS = 200
_EXPLAINED_TASKS = 8
_ANSWER_SECONDS = 5.0
_PHASES_BY_IMPORTANCE = ("Failed", "Running", "Pending", "Cancelled", "Waiting", "Skipped", "Succeeded")


def get(run: Run[Any], every: bool, output: Format | None) -> None:
    try:
        tasks = run.tasks(refresh=False)
    except NotFound:
        tasks = []  # the graph is invalid or not uploaded yet, and the status says which
    descendants = child_runs.descendants(run.backend, run.snapshot)
    parameters = run.parameters()
    size, waiting = _ask_operator(run, tasks)
    shown = tasks if every or output else _most_important(tasks)
    with_failed_items = [each for each in tasks if each.status.items and each.status.items.failed]
    with run.fetching() as fetch:
        inputs = RecordedInputs(run, fetch)
        for error in (run.snapshot.status.error, *(each.status.error for each in shown)):
            inputs.complete(error)
        waiting = {task: [with_item_value(inputs, task, each) for each in waiting[task]] for task in waiting}
        failed = {each.name: _failed_items(inputs, each, fetch) for each in with_failed_items if every}
    if output:
        states: list[Json] = [
            {"name": t.name, "parents": list(t.parents), "status": t.status.to_json()} for t in tasks
        ]
        for state in (each for each in states if each["name"] in waiting):
            state["waitingFor"] = waiting[state["name"]]
        for state in (each for each in states if each["name"] in failed):
            fields = {"index", "item", "reason", "message"}
            state["failedItems"] = [each.model_dump(include=fields) for each in failed[state["name"]]]
        shown_too = {"parameters": parameters, "storedBytes": size, "tasks": states}
        shown_too["children"] = [each.to_json() for each in descendants]
        print_data(run.snapshot.to_json() | shown_too, output)
        return
    status, console = run.snapshot.status, plain_console()
    spec, versions = run.graph.spec if tasks else None, status.templates
    template = f"{versions.name}, generation {versions.generation}" if versions and versions.name else None
    facts = {
        "Name": run.name,
        "Namespace": run.namespace,
        "Labels": ",".join(f"{k}={v}" for k, v in run.labels.items() if not labels.is_reserved(k)),
        "Parent": spec.parent.name if spec and spec.parent else None,
        "Retry of": spec.retry_of if spec else None,
        "Schedule": run.snapshot.metadata.get("labels", {}).get(names.SCHEDULE_LABEL),
        "Instant": spec.scheduled_time if spec else None,
        "Template": template,
        "Phase": status.phase,
        "Progress": counts(status),
        "Created": f"{age(run.snapshot)} ago",
        "Duration": elapsed(status.started_at, status.finished_at, status.phase.terminal),
        "Stored": byte_size(size) if size else None,
        "Message": describe_failure(status, with_value=True) if status.phase == "Failed" else status.message,
        "Trace": status.trace_id,
    }
    for label, fact in facts.items():
        if fact:
            style = MARKS[status.phase][1] if label == "Phase" else ""
            console.print(Text.assemble((f"{label + ':':<11}", "bold"), (one_line(fact), style)))
    if parameters:
        console.print("\nParameters:", style="bold")
        for name, value in parameters.items():
            console.print(f"  {one_line(name)}={previews.as_line(value)}")
    if shown:
        console.print(Text("\n").join([Text(), *tree.lines(shown)]))
    if len(shown) < len(tasks):
        console.print(f"and {len(tasks) - len(shown):,} more tasks, which --all shows")
    if with_failed_items and not every:
        console.print(f"\nto list the items that failed: {results.command(run, 'get', '--all')}")
    for task, errors in failed.items():
        console.print(f"\nFailed items of {one_line(task)}:", style="bold")
        for error in errors:  # there may be a million, and `print` is far quicker than the console
            print(one_line(f"  {item_of(error)}: " + error.message.partition("\n")[0]))
    for task, reasons in waiting.items():
        console.print(f"\n{one_line(task)} waits for:", style="bold")
        console.print("\n".join(f"  {one_line(each)}" for each in reasons))
    if descendants:
        rows = _children(run, descendants)
        console.print(
            Text("\n").join([Text("\nChild runs:", "bold"), *rows[: None if every else _SHOWN_TASKS]])
        )
        if len(rows) > _SHOWN_TASKS and not every:
            console.print(f"and {len(rows) - _SHOWN_TASKS:,} more, which --all shows")
    if status.error and status.error.traceback:
        console.print(Text(f"\n{printable(status.error.traceback.rstrip())}"))


def _failed_items(inputs: RecordedInputs, task: TaskState, fetch: Callable[[str], Path]) -> list[Error]:
    found = []
    try:
        for index, record in item_records.records(task.status, fetch, item_records.warn):
            if record.phase is NodePhase.FAILED and record.error:
                found.append(record.error.model_copy(update={"task": task.name, "index": index}))
                inputs.complete(found[-1])
    except TowlineError as error:
        say(one_line(f"the failed items of {task.name!r} cannot all be read: {error}"))
    return sorted(found, key=lambda each: each.index or 0)


def _ask_operator(run: Run[Any], tasks: list[TaskState]) -> tuple[int | None, dict[str, list[str]]]:
    """The run's size, and what its unfinished tasks with items wait for.

    What does not come soon is left out, since `get` must be quick also while the operator is down.
    """
    size: list[int] = []
    waiting: dict[str, list[str]] = {}

    def ask_size() -> None:
        with suppress(TowlineError):
            size.append(Run[Any](run.backend, run.snapshot).stored_bytes())

    def ask_about(task: str) -> None:
        with suppress(TowlineError):
            waiting[task] = run.backend.explain(run.snapshot, task)["waitingFor"]

    maps = [each.name for each in tasks if each.status.items and not each.status.phase.terminal]
    threads = [threading.Thread(target=ask_size, daemon=True)]
    threads += [
        threading.Thread(target=ask_about, args=[each], daemon=True) for each in maps[:_EXPLAINED_TASKS]
    ]
    deadline = time.monotonic() + _ANSWER_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return next(iter(size), None), {task: waiting[task] for task in maps if waiting.get(task)}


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
