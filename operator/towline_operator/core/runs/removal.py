"""How a run leaves the scheduler: when its final status is recorded, or its Dispatch is deleted."""

from functools import partial

from towline.protocol import wire
from towline.resources.node import NodePhase, Record
from towline_operator.core.jobs import assignments, progress
from towline_operator.core.model import slices
from towline_operator.core.model.events import Key
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import throttles
from towline_operator.core.runs import admission, building, termination
from towline_operator.core.telemetry import spans


def deleted(state: State, uid: str) -> None:
    """What workers hold is cancelled at once. Other jobs are held back until their slice comes."""
    state.gone[uid] = state.now
    run = state.runs.get(uid)
    if found := run or state.finished.pop(uid, None):
        key = Key(found.ref.namespace, found.ref.name)
        state.changed_children[key] = None
        if state.names.get(key) == uid:
            del state.names[key]
    if run:
        spans.run_abandoned(state, run)
        run.control.deleted = True
        recording.drop_due_writes(run)
        for node in termination.nodes_on_workers(run):
            _stop(state, node)
        forget(state, run)


def forget(state: State, run: Run) -> None:
    """Drop a finished or deleted run, and tell its workers to do the same."""
    uid = run.ref.uid
    del state.runs[uid]
    admission.end_hold(state, run)
    for worker, request, _ in run.counters.requests:
        state.send(worker, wire.Counted(request, error="the Dispatch has ended"))
    state.unfinished = {work: owner for work, owner in state.unfinished.items() if owner is not run}
    state.in_slices(run, _drop_nodes(state, run))
    for pool in run.pools:
        pool.runs.discard(run)
        pool.hosts_prepared -= {each for each in pool.hosts_prepared if each[0] == uid}
        for worker in pool.workers.values():
            assignments.forget_dispatch(state, worker, uid)


def _drop_nodes(state: State, run: Run) -> slices.Slices:
    yield from slices.each(run.tasks, partial(_drop, state), slices.SIZE)
    yield from building.dismantle(run)


def _drop(state: State, node: Node) -> None:
    """Let workers forget the outcomes that will never be recorded."""
    if node.run.control.deleted:
        _stop(state, node)
    outcomes = list(node.progress.items.unacknowledged) if node.progress.items else []
    for write in filter(None, (node.writes.in_flight, node.writes.next)):
        outcomes += write.outcomes
    for worker, assignment in outcomes:
        assignments.acknowledge(state, worker, assignment)


def _stop(state: State, node: Node) -> None:
    progress.stop(state, node, Record(phase=NodePhase.CANCELLED), tear_down=False)
    recording.cancel_show_later(state, node)
    throttles.leave(state, node)
