"""The spans of a Dispatch's trace. The operator emits them, so a lost attempt has one too.

Every id is derived from what is on record, so one trace goes on across restarts of the operator.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from towline.protocol import names, wire
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import Error, NodePhase, Record, Usage
from towline_operator.core.model.commands import Attributes, EmitSpan, SpanEvent, Trace
from towline_operator.core.model.events import DispatchRef, StoredNode
from towline_operator.core.model.job import Job
from towline_operator.core.model.node import Node, NodeWrite
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.telemetry import timeline

LINKS = 32
REPLAY_SECONDS = 2.0  # before the last outcome on record


def trace_of(state: State, ref: DispatchRef, spec: dict[str, Any]) -> Trace:
    """A child is traced if its parent is. For any other Dispatch, the sampler decides."""
    given = names.parse_traceparent(spec.get("traceparent"))
    trace_id, parent, sampled = given or (names.trace_id(ref.root or ref.uid), "", None)
    if state.config.sampler and not (ref.root and given):
        sampled = state.config.sampler(trace_id, sampled)
    return Trace(trace_id, parent, sampled is not False)


def is_on(state: State, run: Run) -> bool:
    return state.config.tracing and run.trace.sampled


def _width(node: Node) -> int:
    return len(node.progress.items.results) if node.progress.items else 0


def _stride(state: State, node: Node) -> int:
    return 1 if node.task.for_each is None else max(1, -(-_width(node) // state.config.traced_items))


def is_left_out(state: State, job: Job) -> bool:
    """Of a very wide forEach, evenly spaced items are traced, and every attempt after a first."""
    if job.node.vertex.is_open and job.index:  # its width is not known, so the spacing grows as it goes on
        return job.attempt == 1 and job.index % (1 + job.index // state.config.traced_items) ** 2 > 0
    return bool(job.index and job.attempt == 1 and job.index % _stride(state, job.node))


def _items_key(node: Node) -> str:
    return f"task/{node.id}"


def _of_dispatch(run: Run) -> Attributes:
    ref, instant = run.ref, run.graph.spec.scheduled_time if run.graph else None
    template = run.status.templates.name if run.status.templates else None
    return (
        ("towline.dispatch_id", ref.uid),
        ("towline.dispatch_name", ref.name),
        ("k8s.namespace.name", ref.namespace),
        *([("towline.scheduled_time", instant)] if instant else []),
        *([("towline.template", template)] if template else []),
    )


def _of_task(node: Node) -> Attributes:
    return (
        *_of_dispatch(node.run),
        ("towline.task_name", node.task.name),
        ("towline.node_id", node.id),
        ("towline.pool", node.pool.key.name),
    )


def _dependencies(node: Node) -> Iterator[str]:
    """The keys of the spans that a task waited for. One that was left out or reused has none."""
    for parent in map(node.run.nodes.__getitem__, islice(node.vertex.parents, 4 * LINKS)):
        if parent.vertex.is_group:
            yield from _dependencies(parent)
        elif parent.task.has_items:
            if parent.phase is not NodePhase.SKIPPED:
                yield _items_key(parent)
        elif parent.task.only_waits:
            outcome = parent.progress.outcome
            if outcome and outcome.phase is NodePhase.SUCCEEDED and not outcome.reused_from:
                yield _items_key(parent)
        elif (last := parent.progress.outcome or parent.jobs.get(None)) and last.assignment:
            yield last.assignment


def _links(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(islice(_dependencies(node), LINKS))) if node.vertex.parents else ()


def _events(job: Job, since: float) -> list[SpanEvent]:
    events = []
    if job.history:
        last = job.history[-1]
        about = (
            ("towline.attempt", last.attempt),
            ("error.type", last.reason),
            ("towline.reason", last.message),
        )
        events.append(SpanEvent(since, "retry", about))
    steals = (job.steal,) if job.steal else (job.node.history.steals or ()) if job.index is None else ()
    for steal in steals:
        if not job.history or steal.at >= since:
            moved = (
                ("towline.from", steal.source),
                ("towline.to", steal.target),
                ("towline.reason", steal.reason),
            )
            events.append(SpanEvent(steal.at, "steal", moved))
    return events


def _own_attributes(
    job: Job, assignment: str, error: Error | None, usage: Usage | None
) -> dict[str, str | int]:
    node = job.node
    own: dict[str, str | int] = {
        "towline.resource_name": names.resource_name(node.run.ref.uid, node.task.name, assignment)
    }
    if job.index is not None and node.task.for_each is None:
        own["towline.rank"], own["towline.size"] = job.index, _width(node)
    elif job.index is not None:
        own["towline.index"] = job.index
    if error:
        own["error.type"] = error.reason
    if usage:
        own["towline.cpu_time_ms"] = round(usage.cpu_seconds * 1000)
    if usage and usage.peak_memory:
        own["towline.peak_memory_bytes"] = usage.peak_memory
    return own


def _of_attempt(job: Job, record: Record, started: float, ended: float, error: Error | None) -> EmitSpan:
    node, run = job.node, job.node.run
    assignment, worker = record.assignment or job.assignment, job.worker
    assert assignment
    pod, host = (worker.name, worker.host) if worker else (record.worker, record.host)
    since = timeline.waiting_since(job, started)
    return EmitSpan(
        run.ref,
        run.trace,
        assignment,
        "" if job.index is None else _items_key(node),
        node.task.name,
        since,
        max(started, ended),
        (
            *_of_task(node),
            ("k8s.pod.name", pod or ""),
            ("k8s.node.name", host or ""),
            ("towline.attempt", job.attempt),
        ),
        _own_attributes(job, assignment, error, record.usage),
        error.message if error else None,
        _links(node) if job.index is None else (),
        _events(job, since),
        started,
        record.stages,
    )


def attempt_ended(
    state: State, job: Job, outcome: wire.Outcome, record: Record, error: Error | None
) -> EmitSpan | None:
    """An item that the sample leaves out has a span all the same if it fails, or returns a workflow."""
    if not job.node.run.trace.sampled or (not error and not outcome.child and is_left_out(state, job)):
        return None
    return _of_attempt(job, record, outcome.started, outcome.ended, error)


def replay(state: State, run: Run, stored: list[StoredNode]) -> None:
    """An operator that was killed took its last spans with it. They are made again, under the same ids."""
    found = [each for each in stored if each.node_id in run.nodes] if is_on(state, run) else []
    ends = (record.finished_at or 0.0 for each in found for record in (each.status, *each.items.values()))
    since = max(ends, default=0.0) - REPLAY_SECONDS
    for each in found:
        node, status = run.nodes[each.node_id], each.status
        for index, record in each.items.items() if node.task.has_items else [(None, status)]:
            started, ended = record.started_at, record.finished_at
            if not (started and ended and ended >= since and record.assignment) or record.child:
                continue
            job = Job(node, index, attempt=record.attempt, history=record.history, steal=record.steal)
            job.queued_at = record.queued_at or status.queued_at
            if index is None and status.steals:
                job.steal = status.steals[-1]
            if record.error or not is_left_out(state, job):
                state.commands.append(_of_attempt(job, record, started, ended, record.error))
        if node.flow.recorded and (status.finished_at or 0.0) >= since:
            node.history.queued_at, node.history.started_at = status.queued_at, status.started_at
            node_ended(state, node)


def node_ended(state: State, node: Node) -> None:
    """A task with items has a span that holds theirs, and a sleep or an approval has one in all."""
    run, items, outcome = node.run, node.progress.items, node.progress.outcome
    if not (
        is_on(state, run) and (node.task.has_items or (node.task.only_waits and node.history.started_at))
    ):
        return
    if node.task.sleep is not None and outcome and outcome.reused_from:
        return
    if not node.history.started_at and (outcome is None or outcome.phase is NodePhase.SKIPPED):
        return
    own: dict[str, str | int] = {"towline.phase": str(outcome.phase if outcome else NodePhase.CANCELLED)}
    if items:
        own["towline.items"], own["towline.items_failed"] = len(items.results), items.failed
        own["towline.items_stride"] = _stride(state, node)
    error = outcome.error if outcome else None
    if error:
        own["error.type"] = error.reason
    ended = (outcome and outcome.finished_at) or state.now
    started = min(node.history.queued_at or ended, ended)
    message = error.message if error else None
    key, name = _items_key(node), node.task.name
    state.commands.append(
        EmitSpan(
            run.ref, run.trace, key, "", name, started, ended, _of_task(node), own, message, _links(node)
        )
    )


def run_ended(state: State, run: Run) -> None:
    if not is_on(state, run):
        return
    status = run.status
    phase = status.phase if status.phase.terminal else DispatchPhase.CANCELLED
    own: dict[str, str | int] = {"towline.phase": str(phase), "towline.tasks": len(run.tasks)}
    message = None
    if phase is not DispatchPhase.SUCCEEDED:
        own["error.type"] = status.error.reason if status.error else str(phase)
        message = status.error.message if status.error else str(phase)
    ended = status.finished_at or state.now
    started = status.started_at or ended
    state.commands.append(
        EmitSpan(run.ref, run.trace, "", None, run.ref.name, started, ended, _of_dispatch(run), own, message)
    )


def run_abandoned(state: State, run: Run) -> None:
    """Nothing more will be recorded of it. Close its trace, so that no span is left without a parent."""
    if not is_on(state, run):
        return
    for node in run.tasks:
        for write in (node.writes.in_flight or NodeWrite(), node.writes.next or NodeWrite()):
            state.commands += write.spans
            write.spans = []
        for job in node.jobs.values():
            if job.worker and job.started and not job.teardown:
                error = Error(reason="Cancelled", message="its Dispatch was deleted or stopped")
                outcome, record = wire.Outcome(job.started, state.now), Record(phase=NodePhase.CANCELLED)
                state.commands += filter(None, [attempt_ended(state, job, outcome, record, error)])
        if not node.flow.recorded:
            node_ended(state, node)
    run_ended(state, run)
