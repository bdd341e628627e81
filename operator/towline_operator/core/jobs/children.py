"""A task that returns a workflow waits for a child Dispatch, and holds no slot meanwhile."""

import heapq
from typing import Any

from towline.data import encoded
from towline.graph import Graph, notifications
from towline.protocol import limits, names
from towline.resources.dispatch import DispatchPhase, DispatchStatus, Parent
from towline.resources.node import Child, Error, NodePhase, Record
from towline.resources.notification import Notification
from towline_operator.core.inputs import retry_keys
from towline_operator.core.jobs import progress, retries
from towline_operator.core.model.commands import CancelDispatch, CreateChild, DeleteDispatch, digest
from towline_operator.core.model.events import ChildRefused, Key
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.state import State
from towline_operator.core.persistence import statuses
from towline_operator.core.telemetry import timeline

_INHERITED = {"source", "bundle", "functions", "setup"}
_RETRY_SECONDS = 1.0


def why_no_child(job: Job) -> str | None:
    """Why this job cannot have a child."""
    node = job.node
    if node.task.gang or node.task.service:
        return "a gang or a service cannot return a workflow"
    if node.run.parent and node.run.parent.depth >= limits.DEPTH:
        return f"it returned a workflow {limits.DEPTH} levels down, which is the limit"
    return None


def delegate(state: State, job: Job, record: Record, spec: str) -> None:
    """Record that a job has returned a workflow. The child Dispatch is created after that write."""
    node = job.node
    name = names.child_name(node.run.ref.uid, node.task.name, job.index, job.attempt)
    child = Child(name=name, spec=spec, assignment=record.assignment)
    job.success = record.model_copy(update={"phase": NodePhase.RUNNING, "child": child, "finished_at": None})
    timeline.add_event(state, job, "Delegated", name)
    retries.wait_for_write(state, job)
    node.set_phase(NodePhase.RUNNING)


def reconcile(state: State) -> None:
    """Create, cancel or delete child Dispatches, and finish the jobs whose children have ended."""
    while state.changed_children:
        key, _ = state.changed_children.popitem()
        if job := state.delegations.get(key):
            with working_on(job.node.run.ref.uid):
                _reconcile(state, job, key)


def _reconcile(state: State, job: Job, key: Key) -> None:
    uid = state.names.get(key, "")
    live, finished = state.runs.get(uid), state.finished.get(uid)
    if live or finished:
        job.node.run.blockers.pop(job, None)
    if job.node.run.control.deleted:
        del state.delegations[key]
        if child := live or finished:
            state.commands.append(DeleteDispatch(child.ref))
    elif finished:
        _ended(state, job, finished.status or DispatchStatus(phase=DispatchPhase.FAILED))
    elif live:
        job.child_seen = True
        if job.cancelled and not live.control.cancel:
            state.commands.append(CancelDispatch(live.ref))
    elif job.child_seen:
        _failed(state, job, statuses.error_of(job, "ChildFailed", f"its child {key.name} was deleted"))
    else:
        state.commands.append(_creation(job))


def _creation(job: Job) -> CreateChild:
    node, run = job.node, job.node.run
    assert run.graph and job.success and job.success.child
    child = job.success.child
    parent = Parent(
        name=run.ref.name,
        uid=run.ref.uid,
        root=run.ref.root or run.ref.uid,
        depth=run.parent.depth + 1 if run.parent else 1,
        pool=node.pool.key.name,
        **({"assignment": child.assignment} if child.assignment else {}),
        **({"templates": run.status.templates.digest} if run.status.templates else {}),
    )
    imposed = {"parent": parent.to_json(), "uploads": [], "cancel": job.cancelled}
    imposed["traceparent"] = names.traceparent(
        run.ref.uid, child.assignment or "", run.trace.id, run.trace.sampled
    )
    if run.graph.spec.no_cache:
        imposed["noCache"] = True
    if run.graph.spec.scheduled_time:
        imposed["scheduledTime"] = run.graph.spec.scheduled_time
    if run.graph.spec.reload_templates:
        imposed["reloadTemplates"] = True
    if run.graph.refreshes(node.task):
        imposed["refresh"] = ["*"]
    if earlier := next((record.child for _, record in node.earlier(job.index) if record.child), None):
        imposed["retryOf"] = earlier.name
    inherited = run.graph.spec.model_dump(mode="json", by_alias=True, exclude_unset=True, include=_INHERITED)
    inherited["parameters"] = {name: run.graph.spec.parameters[name] for name in run.graph.setup_parameters}
    if notify := [_for_approvals(run.graph, each) for each in run.graph.spec.notify if "approval" in each.on]:
        inherited["notify"] = notify
    return CreateChild(run.ref, child.name, child.spec, inherited, imposed)


def _for_approvals(graph: Graph, entry: Notification) -> dict[str, Any]:
    """A child tells of its approvals as its parent would. Only the parent tells of the end."""
    pool = notifications.pool_of(graph, entry)
    return entry.to_json() | {"on": ["approval"]} | ({"pool": pool} if pool else {})


def refused(state: State, event: ChildRefused) -> None:
    """Fail a job whose child Dispatch is invalid. After any other refusal, try again."""
    run = state.runs.get(event.parent)
    job = state.delegations.get(Key(run.ref.namespace, event.name)) if run else None
    if job is None or job.child_seen:
        return
    node = job.node
    if event.kind == "invalid" or (event.kind == "forbidden" and job.cancelled):
        text = f"the workflow that it returned was refused: {event.reason}"
        _failed(state, job, statuses.error_of(job, "BadResult", text))
    else:  # a role or a quota may be changed, or the API server come back
        node.run.blockers[job] = (
            f"the child Dispatch of task {node.task.name!r} cannot be created: {event.reason}"
        )
        job.sequence = state.next_sequence()
        heapq.heappush(state.timers, (state.now + _RETRY_SECONDS, job.sequence, job))


def _ended(state: State, job: Job, status: DispatchStatus) -> None:
    if status.phase is DispatchPhase.SUCCEEDED:
        record = _record(state, job, NodePhase.SUCCEEDED)
        record.result = status.result or encoded.NULL
        if status.uses_urls:
            record.versions, record.key = retry_keys.OF_CHILD, digest(record.key, job.node.run.ref.uid)
        elif status.has_approvals:
            record.versions = retry_keys.OF_APPROVAL
        del state.delegations[job.child_key]
        progress.finish_job(state, job, record)
        return
    cause = status.error or Error(reason="Cancelled", message="it was cancelled")
    # The innermost failure is the one worth reading, so the levels above pass its message on as it is.
    text = cause.message
    if cause.reason != "ChildFailed":
        text = f"in {job.child_key.name}, {statuses.describe_error(cause)}"
    more = {"traceback": cause.traceback, "exception": cause.exception}
    _failed(state, job, statuses.error_of(job, "ChildFailed", text, **more))


def _record(state: State, job: Job, phase: NodePhase) -> Record:
    assert job.success
    return job.success.model_copy(update={"phase": phase, "finished_at": state.now, "error": None})


def _failed(state: State, job: Job, error: Error) -> None:
    node, record = job.node, _record(state, job, NodePhase.FAILED)
    del state.delegations[job.child_key]
    job.child_seen = job.cancelled = False
    node.run.blockers.pop(job, None)
    timeline.add_event(state, job, error.reason, error.message)
    if node.progress.stopping:
        if job.index is None:
            node.progress.stopping = record.model_copy(
                update={"phase": node.progress.stopping.phase, "error": node.progress.stopping.error}
            )
        progress.drop(state, job)
    elif retries.charge(state, job, error):
        job.success = None
        retries.schedule_retry(state, job, record, error)
    else:
        record.error, record.errors = error, job.errors
        progress.finish_job(state, job, record)
