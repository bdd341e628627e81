"""Nodes that users write: edits of one task, and tasks that are added to an open Dispatch."""

from typing import Any

from towline.graph import ALL_TASKS, extend, names_needed
from towline.protocol import limits, names
from towline.resources.node import Error, NodePhase, NodeStatus, Record
from towline_operator.core.inputs import definitions
from towline_operator.core.jobs import progress, services
from towline_operator.core.model.commands import RefuseNode
from towline_operator.core.model.events import AppliedListed, DispatchRef, Key, NodeSeen, StoredNode
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import AddedNode, Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import queues, throttles
from towline_operator.core.runs import approvals, building, dependencies, open_items, termination

_WAITING = "applied"


def seen(state: State, event: NodeSeen) -> None:
    """Handle a Node that a user has applied or edited: edit its task, add it to an open run, or refuse it."""
    task = str(event.spec.get("task"))
    uid = event.uid or state.names.get(Key(event.node.namespace, str(event.spec.get("dispatch"))))
    if uid is None:
        return  # the Node is listed again when a Dispatch of that name appears
    run = state.runs.get(uid)
    if run is None or run.status.phase.terminal:
        _refuse(state, event, "its Dispatch has ended")
    elif run.ref.namespace != event.node.namespace:
        return
    elif run.graph is None:
        run.added.seen_early[event.node] = event
    elif task in run.graph.ids:
        node = run.nodes[run.graph.ids[task]]
        name = node.flow.applied[0] if node.flow.applied else names.node_name(run.ref.name, uid, task)
        if name == event.node.name:
            edit(state, node, event.spec)
        else:
            _refuse(state, event, f"its Dispatch has a task {task!r} already")
    elif task in run.added.waiting and run.added.waiting[task].name == event.node.name:
        run.added.waiting[task].spec, run.added.waiting[task].version = event.spec, event.version
    elif reason := _why_refused(run, task, event.spec):
        _refuse(state, event, reason)
    else:
        _add_when_complete(state, run, task, AddedNode(event.node.name, event.spec, event.version))


def _why_refused(run: Run, task: str, spec: dict[str, Any]) -> str | None:
    assert run.graph
    if not isinstance(spec.get("definition"), dict):
        return f"its Dispatch has no task {task!r}, and it has no spec.definition"
    if task in run.added.waiting or task in run.graph.groups:
        return f"the name {task!r} is taken in its Dispatch"
    if len(run.tasks) + len(run.added.waiting) >= limits.TASKS:
        return f"its Dispatch has {limits.TASKS:,} tasks, which is the limit"
    if not limits.is_too_deep(spec) and (
        why := limits.oversized(limits.stored_size(spec), limits.NODE_SPEC_BYTES)
    ):
        return why
    return None if run.added.open else "its Dispatch is not open"


def _refuse(state: State, event: NodeSeen, reason: str) -> None:
    if event.uid is None:
        error = Error(reason="Refused", message=limits.head(reason))
        status = NodeStatus(phase=NodePhase.FAILED, message=error.message, error=error, finished_at=state.now)
        key = Key(event.node.namespace, str(event.spec.get("dispatch")))
        state.commands.append(
            RefuseNode(DispatchRef(*key, state.names.get(key, "")), event.node, event.version, status)
        )


def edit(state: State, node: Node, spec: dict[str, Any]) -> None:
    """Apply `priority`, `cancel` and `decision` from a Node's spec."""
    if node.progress.outcome:
        return
    priority = spec.get("priority", node.task.priority)
    if type(priority) is int and priority != node.priority:
        node.priority = priority
        for job in node.jobs.values():
            if job.state is JobState.QUEUED:
                queues.rerank(state, job)
            elif job.state is JobState.THROTTLED:
                throttles.hold_back(state, job, queues.rank(job))
    if spec.get("cancel") and not node.progress.stopping:
        error = progress.error_in(node, "Cancelled", "it was cancelled")
        progress.stop(state, node, Record(phase=NodePhase.CANCELLED, error=error))
    if decision := spec.get("decision"):
        approvals.decide(state, node, decision)


def restore(state: State, run: Run, stored: list[StoredNode]) -> None:
    """Add again the Nodes that had joined the run under an earlier operator."""
    run.added.next_id = max([len(run.tasks), *(each.node_id + 1 for each in stored)])
    for each in sorted(stored, key=lambda each: each.node_id):
        _add_when_complete(state, run, each.spec["task"], AddedNode(each.name, each.spec, each.version, each))


def _add_when_complete(state: State, run: Run, task: str, applied: AddedNode) -> None:
    """Add a Node to the graph, or keep it waiting until every task that it names has been added."""
    assert run.graph
    definition = applied.spec["definition"]
    needed = set() if limits.is_too_deep(definition) else names_needed(definition)
    applied.missing = {name for name in needed if name not in run.graph.ids and name not in run.graph.groups}
    run.added.waiting[task] = applied
    for name in applied.missing:
        run.added.waiting_for.setdefault(name, []).append(task)
    if not applied.missing:
        _add_with_waiters(state, run, task)
    run.blockers.pop(_WAITING, None)
    if first := next(iter(run.added.waiting), None):
        run.blockers[_WAITING] = (
            f"task {first!r} waits for {min(run.added.waiting[first].missing)!r} to be applied"
        )


def _add_with_waiters(state: State, run: Run, first: str) -> None:
    """Add a waiting Node, and then each one that waited only for it."""
    tasks = [first]
    for task in tasks:
        _add(state, run, task, run.added.waiting.pop(task))
        for name in run.added.waiting_for.pop(task, ()):
            if other := run.added.waiting.get(name):
                other.missing.discard(task)
                tasks += [] if other.missing else [name]


def _add(state: State, run: Run, task: str, applied: AddedNode) -> None:
    assert run.graph
    stored = applied.stored
    vertex, problem = extend(
        run.graph, stored.node_id if stored else run.added.next_id, task, applied.spec["definition"]
    )
    run.added.next_id += stored is None
    node = building.add_node(state, run, vertex)
    for parent in vertex.parents:  # it may need parts of their results
        definitions.invalidate(run.nodes[parent])
    node.flow.applied = applied.name, applied.spec
    recording.found_on_record(node, applied.version)
    for group in vertex.children:
        run.nodes[group].flow.unmet += 1
    if stored:
        dependencies.restore(node, stored)
    else:
        node.flow.unmet, node.flow.awaits_first_write = (
            1,
            True,
        )  # its id must be on record before a worker hears of it
        recording.request_write(state, node)
    if problem and run.control.halted and not node.progress.outcome:
        progress.stop(state, node, Record(phase=NodePhase.CANCELLED))
    elif problem and not node.progress.outcome:
        late = "; it was not applied before the Dispatch closed, or the two form a cycle" * bool(
            applied.missing
        )
        progress.fail(state, node, "Invalid", problem + late)
    building.join(state, node, stored)
    edit(state, node, applied.spec)


def listed(state: State, event: AppliedListed) -> None:
    if (run := state.runs.get(event.uid)) and event.closing:
        close(state, run)


def close(state: State, run: Run) -> None:
    """Stop accepting Nodes. Those that still miss a task are added, and fail."""
    if not run.added.open or run.graph is None:
        return
    causes_first = sorted(
        run.added.waiting, key=lambda task: run.added.waiting[task].missing <= run.added.waiting.keys()
    )
    for task in causes_first:
        if task in run.added.waiting:
            _add_with_waiters(state, run, task)
    run.added.open = False
    run.blockers.pop(_WAITING, None)
    if ALL_TASKS in run.graph.groups:
        dependencies.unblock(state, run.nodes[run.graph.groups[ALL_TASKS]])
    open_items.close(state, run)
    services.stop_unneeded(state, run)
    termination.finish_if_done(state, run)
