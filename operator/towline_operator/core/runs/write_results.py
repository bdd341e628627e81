"""What follows when a write is answered."""

from towline.resources.dispatch import DispatchPhase
from towline.resources.node import NodeStatus
from towline_operator.core.jobs import assignments, progress, recovery, retries
from towline_operator.core.model.commands import StepDown
from towline_operator.core.model.events import StoredNode
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node, NodeWrite
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import counters, recording, responses
from towline_operator.core.runs import dependencies, item_streams, open_items, removal, retention, starting
from towline_operator.core.telemetry import notices, spans


def node_written(state: State, node: Node, version: str) -> None:
    """Act on a successful write: acknowledge outcomes, send reserved jobs, and release children."""
    write = responses.node_written(node, version)
    assert write.status
    if node.progress.items and write.status.items:
        node.progress.items.segment = write.status.items.segment
    _acknowledge(state, node, write)
    if node.vertex.is_open and write.status.items:
        open_items.written(state, node, write)
    if write.status.phase.terminal:
        dependencies.recorded(state, node)
        return
    if node.task.service and write.status.result:
        dependencies.service_is_up(state, node)
    for job, sequence in write.jobs:
        if job.sequence == sequence and job.state is JobState.RESERVED:
            assignments.send(state, job)
        elif job.sequence == sequence and job.state is JobState.RECORDING:
            retries.resume(state, job)
    if node.writes.next:
        only_results = not (node.progress.outcome or node.writes.next.jobs or node.writes.next.added)
        recording.request_write(state, node, soon=only_results)


def _acknowledge(state: State, node: Node, write: NodeWrite) -> None:
    """Let workers forget the outcomes that a write has recorded, and emit their spans."""
    for worker, assignment in write.outcomes:
        assignments.acknowledge(state, worker, assignment)
    state.commands += write.spans
    if node.progress.items and node.progress.items.committed is not None:
        ended = ((index, record) for index, record in write.items.items() if record.phase.terminal)
        item_streams.commit(state, node, [(index, record.is_good) for index, record in ended])
    if node.flow.awaits_first_write:
        node.flow.awaits_first_write = False
        dependencies.unblock(state, node)


def node_conflict(state: State, node: Node, found: StoredNode | None) -> None:
    """Act on a write that met another Node than it expected: adopt that, step down, or write again."""
    responses.node_conflict(node)
    if found and found.status.epoch > state.config.epoch:
        state.commands.append(StepDown("a later operator has written a Node"))
    elif (
        found
        and found.status.phase.terminal
        and (found.status.epoch in (0, state.config.epoch) or not node.progress.items)
    ):
        _adopt(state, node, found.status)
    elif found and 0 < found.status.epoch < state.config.epoch and found.status != node.writes.inherited:
        state.commands.append(StepDown("an earlier operator wrote a Node after this one had read it"))
    else:  # our own unanswered write, an edit of the metadata, or a deletion
        recording.found_on_record(node, found.version if found else None)
        recording.make_due(state, node)


def _adopt(state: State, node: Node, status: NodeStatus) -> None:
    """Take the outcome that is already in the Node in place of this operator's: the first outcome wins."""
    write = responses.abandon_next_write(node)
    if node.progress.items:
        write.outcomes += node.progress.items.unacknowledged
    outcome = recovery.outcome_in(status)
    progress.set_outcome(node, outcome)
    _acknowledge(state, node, write)
    progress.stop(state, node, outcome, tear_down=False)
    recording.cancel_show_later(state, node)
    dependencies.recorded(state, node)


def run_written(state: State, run: Run) -> None:
    """Act on a recorded status: drop a finished run, or start one that waited for this write."""
    written = responses.run_written(run)
    notices.status_written(state, run, written)
    if written.phase.terminal:
        state.metrics.dispatches[written.phase] += 1
        spans.run_ended(state, run)
        retention.track(state, run.ref, run.spec, written)
        removal.forget(state, run)
    elif run.status.phase.terminal:
        state.urgent_runs[run] = None
    else:
        counters.commit(state, run)
        if run.loaded and written.phase is DispatchPhase.RUNNING:
            starting.start(state, run)
