"""`explain`: what happened to a task, and what it waits for."""

import re
from datetime import datetime
from typing import Any

from towline.cli.options import Format
from towline.cli.terminal import elapsed, print_data, used
from towline.cli.tree import item_counts
from towline.client import addresses
from towline.client.addresses import Address
from towline.client.failures import item_of
from towline.client.recorded_inputs import RecordedInputs
from towline.client.run import Run
from towline.errors import NotFound, Unreachable
from towline.graph import ALL_TASKS
from towline.resources.node import NodeStatus, StoryEntry
from towline.text import one_line, printable, say

_NAMED_PARENTS = 10


def explain(run: Run[Any], given: str, output: Format | None) -> None:
    address = addresses.resolve(run, given)
    task = address.task
    status, waiting_for = _status_and_blockers(run, task)
    if address.index is not None:
        status, waiting_for = _of_item(run, address, status, waiting_for)
    with run.fetching() as fetch:
        inputs = RecordedInputs(run, fetch)
        inputs.complete(status.error)
        waiting_for = [with_item_value(inputs, task, each) for each in waiting_for]
    if output:
        item_index = {} if address.index is None else {"index": address.index}
        print_data(
            {"task": task, **item_index, "waitingFor": waiting_for, "status": status.to_json()}, output
        )
        return
    items = status.items
    facts = [
        f"{address}: {status.phase}",
        item_counts(items) if items else f"attempt {status.attempt}" * (status.attempt > 1),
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


def _of_item(
    run: Run[Any], address: Address, whole: NodeStatus, reasons: list[str]
) -> tuple[NodeStatus, list[str]]:
    """An item's status and what it waits for, given those of its task."""
    address.check_index(whole)
    own = [each for each in reasons if each.startswith(f"item {address.index}: ")]
    # The scheduler's status may name records that are not in the store yet.
    record = address.record_in(run, run.task(address.task).status)
    if record and (record.phase.terminal or not whole.phase.terminal):
        status = NodeStatus(**dict(record))
    elif whole.error and whole.error.index == address.index:  # a gang has one record
        status = NodeStatus(phase=whole.phase, error=whole.error)
    else:
        message = f"the item has no outcome on record, so this is the phase of {address.task!r}"
        status = NodeStatus(phase=whole.phase, message=message)
    status.steals = [status.steal] if status.steal else None
    status.story = [
        StoryEntry(at=past.finished_at, event=past.reason, detail=past.message)
        for past in status.history or ()
    ] or None
    return status, [] if status.phase.terminal else own or reasons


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
