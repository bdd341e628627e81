"""How a Dispatch becomes a run, and stops being one."""

import json

from pydantic import ValidationError

from towline import names, wire
from towline.graph import Graph, Vertex, compile_graph
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import NodePhase, Record
from towline.resources.problems import Invalid
from towline_operator.core import (
    assignments,
    counters,
    definitions,
    eligibility,
    estimates,
    progress,
    recording,
    recovery,
)
from towline_operator.core.commands import LoadDispatch
from towline_operator.core.events import DispatchLoaded, DispatchSeen, Key
from towline_operator.core.state import Node, Run, State

_STATUS_BYTES_PER_SECOND = 50_000  # each status write stores the whole object, and comes back as an event
_UPLOADS = "uploads"
_NEVER_SERVED = 1 << 62  # puts a new run before all that have had a turn, in the order of arrival


def seen(state: State, event: DispatchSeen) -> None:
    ref, spec = event.dispatch, event.spec
    if ref.uid in state.finished or ref.uid in state.gone:
        return
    run = state.runs.get(ref.uid) or _admit(state, event)
    if run is None:
        return
    run.parallelism = spec.get("parallelism")
    state.changed_pools |= dict.fromkeys(run.pools)
    if spec.get("cancel") and not run.cancel:
        run.cancel = True
        progress.cancel(state, run)


def _admit(state: State, event: DispatchSeen) -> Run | None:
    ref, spec = event.dispatch, event.spec
    try:
        status = DispatchStatus.model_validate(event.status or {})
    except ValidationError:
        status = DispatchStatus()  # it is all derived again from the Nodes
    if status.phase.terminal:
        state.finished.add(ref.uid)
        return None
    status.started_at, status.trace_id = status.started_at or state.now, names.trace_id(ref.uid)
    run = state.runs[ref.uid] = Run(ref, spec, status, served=state.ticket() - _NEVER_SERVED)
    run.write_interval = max(state.config.status_interval, len(json.dumps(spec)) / _STATUS_BYTES_PER_SECOND)
    uploads = list(spec.get("uploads") or ()) if status.phase is DispatchPhase.PENDING else []
    if uploads:
        run.troubles[_UPLOADS] = "waiting for the submitter to upload code and data"
        state.urgent_runs[run] = None  # the submitter needs `status.access` for that
    objects = list(filter(None, (_stored_tasks(run), status.counters)))
    state.commands.append(LoadDispatch(ref, uploads, objects, resumed=not state.opened))
    return run


def _stored_tasks(run: Run) -> str | None:
    packed = run.raw_spec.get("packedTasks") or {}
    return None if packed.get("data") else packed.get("digest")


def loaded(state: State, event: DispatchLoaded) -> None:
    run = state.runs.get(event.uid)
    if run is None or run.status.phase.terminal:
        return
    run.troubles.pop(_UPLOADS, None)
    if event.error:
        progress.reject(state, run, "CannotLoad", event.error)
        return
    try:
        graph = compile_graph(run.raw_spec, event.objects.get(_stored_tasks(run) or ""))
        run.definition = definitions.of_dispatch(run.ref, graph)
    except (Invalid, ValueError, RecursionError) as error:
        progress.reject(state, run, "Invalid", str(error))
        return
    if run.status.counters:
        counters.restore(run, event.objects[run.status.counters])
    _build(state, run, graph)
    recovery.restore(state, run, event.nodes)
    if run.cancel:
        progress.cancel(state, run)
    progress.finish_if_done(state, run)
    state.urgent_runs[run] = None


def _build(state: State, run: Run, graph: Graph) -> None:
    run.graph, run.raw_spec, run.status.phase = graph, {}, DispatchPhase.RUNNING
    run.nodes = [_node(state, run, vertex) for vertex in graph.vertices]
    run.unrecorded = run.phases[NodePhase.WAITING] = len(run.nodes)
    run.pools = list(dict.fromkeys(node.pool for node in run.nodes))
    for pool in run.pools:
        if pool.missing_since is not None and not pool.runs:
            pool.missing_since = state.now
        pool.runs.add(run)
    for node in (run.nodes[each] for each in reversed(graph.order)):
        below = max((run.nodes[child].path for child in node.vertex.children), default=0.0)
        node.path = below + estimates.duration(state, node)
    eligibility.relate(run)
    for node in run.nodes:
        if node.unmet and (node.task.resources.amounts() or node.task.placement.required or node.task.gang):
            node.pool.unchecked.append(node)


def _node(state: State, run: Run, vertex: Vertex) -> Node:
    assert run.definition
    task = vertex.task
    pool = state.pool(Key(run.ref.namespace, task.pool or names.DEFAULT_POOL))
    function = f"{run.ref.namespace}/{run.definition.code.id}/{task.call or (task.command or [])[:2]}"
    return Node(run, vertex, task, pool, function, unmet=len(vertex.parents))


def cancel_if_unloaded(state: State, run: Run) -> None:
    """A Dispatch that still waits for its uploads has no nodes to stop."""
    if run.cancel and state.opened and run.graph is None and not run.status.phase.terminal:
        progress.finish(state, run, DispatchPhase.CANCELLED)


def deleted(state: State, uid: str) -> None:
    state.finished.discard(uid)
    state.gone[uid] = state.now
    if run := state.runs.get(uid):
        run.deleted = True
        run.due_nodes.clear()
        for node in run.nodes:
            progress.stop(state, node, Record(phase=NodePhase.CANCELLED), tear_down=False)
            recording.untouch(state, node)
        forget(state, run)


def forget(state: State, run: Run) -> None:
    uid = run.ref.uid
    del state.runs[uid]
    for worker, request, _ in run.counting:
        state.send(worker, wire.Counted(request, error="the Dispatch has ended"))
    withheld = [each for node in run.nodes if node.items for each in node.items.withheld]
    writes = [write for node in run.nodes for write in (node.writing, node.next_write) if write]
    for worker, assignment in (*withheld, *(each for write in writes for each in write.outcomes)):
        assignments.acknowledge(state, worker, assignment)
    for pool in run.pools:
        pool.runs.discard(run)
        pool.hosts_prepared -= {each for each in pool.hosts_prepared if each[0] == uid}
        for worker in pool.workers.values():
            worker.preparing.discard(uid)
            worker.prepared.pop(uid, None)
            worker.defined.pop(uid, None)
            state.send(worker, wire.Forget(uid))
