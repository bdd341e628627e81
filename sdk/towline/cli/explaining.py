"""`explain`: what happened to a task, and what it waits for."""

import re
from datetime import datetime
from typing import Any

from towline.cli.options import Format
from towline.cli.terminal import elapsed, print_data, used
from towline.client.failures import item_of
from towline.client.recorded_inputs import RecordedInputs
from towline.client.run import Run
from towline.errors import NotFound, Unreachable
from towline.graph import ALL_TASKS
from towline.resources.node import NodeStatus
from towline.text import one_line, printable, say

_NAMED_PARENTS = 10


def explain(run: Run[Any], task: str, output: Format | None) -> None:
    status, waiting_for = _status_and_blockers(run, task)
    with run.fetching() as fetch:
        inputs = RecordedInputs(run, fetch)
        inputs.complete(status.error)
        waiting_for = [with_item_value(inputs, task, each) for each in waiting_for]
    if output:
        print_data({"task": task, "waitingFor": waiting_for, "status": status.to_json()}, output)
        return
    items = status.items
    facts = [
        f"{task}: {status.phase}",
        f"{items.succeeded}/{items.total} items"
        if items
        else f"attempt {status.attempt}" * (status.attempt > 1),
        f"on {status.worker}" + (f" ({status.host})" if status.host else "") if status.worker else "",
        f"reused from {status.reused_from}" if status.reused_from else "",
        f"child {status.child.name}" if status.child else "",
        elapsed(status.started_at, status.finished_at, status.phase.terminal),
        used(status.usage) if status.usage else "",
    ]
    print(one_line(", ".join(filter(None, facts))))
    if status.message and status.message not in waiting_for:
        print(one_line(status.message))
    _section("Waiting for", waiting_for)
    _section("Reuse", status.reuse or [])
    events = status.whole_story()
    _section("Story", [_event(e.at, e.index, f"{e.event:<15} {e.detail or ''}") for e in events])
    _section(
        "Steals",
        [_event(s.at, s.index, f"{s.source} -> {s.target}: {s.reason}") for s in status.steals or ()],
    )
    if error := status.error:
        item = "" if error.index is None else f", {item_of(error)}" if error.item else _item(error.index)
        _section("Error", [f"{error.reason}{item}: {error.message}"])
        if error.traceback:
            print(f"\n{printable(error.traceback.rstrip())}")


def with_item_value(inputs: RecordedInputs, task: str, reason: str) -> str:
    """Add the value of the item that one of the scheduler's sentences is about."""
    if (item := re.match(r"item ([0-9]+)(?=: )", reason)) and (
        value := inputs.describe_item(task, int(item[1]))
    ):
        return f"{item[0]} ({value}){reason[item.end() :]}"
    return reason


def _status_and_blockers(run: Run[Any], task: str) -> tuple[NodeStatus, list[str]]:
    """A task's status, and what it waits for.

    The scheduler is asked first, because a Node may lag behind it or not be written yet.
    """
    run.vertex(task)
    if not run.snapshot.status.phase.terminal:
        try:
            answer = run.backend.explain(run.snapshot, task)
            return NodeStatus.model_validate(answer["status"]), answer["waitingFor"]
        except (NotFound, Unreachable) as error:
            if not run.status().phase.terminal:
                say(f"the scheduler cannot be asked, so this is only what is recorded: {error}")
    states = {state.name: state for state in run.tasks()}
    state = states[task]
    parents = (each for each in states.values() if each.name in state.parents or each.group in state.parents)
    unfinished = [each for each in parents if not each.status.phase.terminal][:_NAMED_PARENTS]
    reasons = [f"task {each.name!r}, which is {each.status.phase}" for each in unfinished]
    reasons += ["all other tasks"] * (ALL_TASKS in state.parents and state.status.phase == "Waiting")
    return state.status, [] if state.status.phase.terminal else reasons


def _item(index: int | None) -> str:
    return "" if index is None else f" (item {index})"


def _event(at: float, index: int | None, text: str) -> str:
    return f"{datetime.fromtimestamp(at).isoformat(' ', 'milliseconds')}  {text.rstrip()}{_item(index)}"


def _section(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title}:", *(f"  {one_line(line)}" for line in lines), sep="\n")
