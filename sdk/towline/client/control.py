"""Edits and approves tasks in an unfinished run."""

from typing import TYPE_CHECKING, Any

from towline.client import child_runs
from towline.client.backend import Json
from towline.errors import TowlineError
from towline.resources.approval import Decision
from towline.resources.node import NodeSpec
from towline.resources.problems import Invalid, validate

if TYPE_CHECKING:
    from towline.client.run import Run

_LISTED = 5


def edit_task(run: "Run[Any]", task: str, fields: Json) -> bool:
    """Set fields of a task's Node. Returns False if the task has already ended."""
    try:
        validate(NodeSpec, fields | {"dispatch": run.name, "task": task or "-"})
    except Invalid as invalid:
        raise TowlineError(str(invalid)) from None
    if run.task(task).status.phase.terminal:
        return False
    found = (node["metadata"]["name"] for node in run.nodes() if node["spec"]["task"] == task)
    run.backend.edit_node(run.snapshot, task, fields, next(found, None))
    return True


def _run_that_asks(run: "Run[Any]", task: str) -> "Run[Any]":
    """The run itself, unless its approval is in a child, as are all those of a deployed Python workflow."""
    if _has_approval(run, task):
        return run
    below = child_runs.descendants(run.backend, run.snapshot, lambda each: not each.status.phase.terminal)
    children = (type(run)(run.backend, each) for each in below)
    found = [each for each in children if _has_approval(each, task) and _may_yet_ask(each, task)]
    if len(found) > 1:
        names = ", ".join(each.name for each in found[:_LISTED]) + ", ..." * (len(found) > _LISTED)
        raise TowlineError(f"{len(found):,} child runs have the approval {task!r}; name one of them: {names}")
    return found[0] if found else run


def _has_approval(run: "Run[Any]", task: str) -> bool:
    return bool((vertex := run.find_vertex(task)) and vertex.task.approval)


def _may_yet_ask(run: "Run[Any]", task: str) -> bool:
    return not run.task(task, refresh=False).status.phase.terminal


def decide(run: "Run[Any]", task: str, fields: Json) -> str:
    """Approve or reject a task that waits for it, in the caller's name. Returns the name of its run."""
    run = _run_that_asks(run, task)
    subject = f"task {task!r} of {run.name}"
    if run.vertex(task).task.approval is None:
        raise TowlineError(f"{subject} is not an approval")
    decision = {name: value for name, value in fields.items() if value is not None}
    decision["by"] = run.backend.user()
    try:
        validate(Decision, decision)
    except Invalid as invalid:
        raise TowlineError(str(invalid)) from None
    if (phase := run.status().phase).terminal:
        raise TowlineError(f"{run.name} has already ended: {phase}")
    node = next((each for each in run.nodes() if each["spec"]["task"] == task), {})
    status = node.get("status") or {}
    if "finishedAt" in status:
        raise TowlineError(f"{subject} has already ended: {status.get('message') or status['phase']}")
    if "approval" not in status:
        raise TowlineError(f"{subject} does not wait for approval yet; `towline explain` says why")
    run.backend.decide(run.snapshot, node, decision)
    return run.name
