"""What follows when a write is answered."""

from towline.resources.dispatch import DispatchPhase
from towline.resources.node import NodeStatus
from towline_operator.core import (
    admission,
    assignments,
    counters,
    flow,
    notices,
    progress,
    recording,
    recovery,
    retention,
    retries,
    spans,
    streams,
)
from towline_operator.core.commands import Abdicate, Notice
from towline_operator.core.events import StoredNode
from towline_operator.core.state import Node, Run, State, Step, Write

_LONGEST_WAIT = 5.0
_QUIET_FAILURES = 2  # before users are told


def _take(node: Node) -> Write:
    write, node.writing = node.writing, None
    assert write
    return write


def _put_back(node: Node, write: Write) -> None:
    if later := node.next_write:
        write.items |= later.items
        write.jobs += later.jobs
        write.outcomes += later.outcomes
        write.spans += later.spans
        write.cached += later.cached
    node.next_write = write


def _wait_after(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 10), _LONGEST_WAIT)


def node_written(state: State, node: Node, version: str) -> None:
    write = _take(node)
    assert write.status
    node.version, node.inherited, node.write_failures = version, None, 0
    node.run.troubles.pop(node, None)
    if node.items and write.status.items:
        node.items.segment = write.status.items.segment
    _settle(state, node, write)
    if write.status.phase.terminal:
        flow.recorded(state, node)
        return
    if node.task.service and write.status.result:
        flow.announce(state, node)
    for job, ticket in write.jobs:
        if job.ticket == ticket and job.step is Step.BOOKED:
            assignments.send(state, job)
        elif job.ticket == ticket and job.step is Step.RECORDING:
            retries.resume(state, job)
    if node.next_write:
        only_results = not node.outcome and not node.next_write.jobs
        recording.must_write(state, node, soon=only_results)


def _settle(state: State, node: Node, write: Write) -> None:
    for worker, assignment in write.outcomes:
        assignments.acknowledge(state, worker, assignment)
    state.commands += write.spans
    if node.items and node.items.committed is not None:
        ended = ((index, record) for index, record in write.items.items() if record.phase.terminal)
        streams.commit(state, node, [(index, record.is_good) for index, record in ended])
    if node.unadopted:
        node.unadopted = False
        flow.unblock(state, node)


def node_conflict(state: State, node: Node, found: StoredNode | None) -> None:
    _put_back(node, _take(node))
    node.write_failures = 0
    node.run.troubles.pop(node, None)
    if found and found.status.epoch > state.config.epoch:
        state.commands.append(Abdicate("a later operator has written a Node"))
    elif (
        found
        and found.status.phase.terminal
        and (found.status.epoch in (0, state.config.epoch) or not node.items)
    ):
        _adopt(state, node, found.status)
    elif found and 0 < found.status.epoch < state.config.epoch and found.status != node.inherited:
        state.commands.append(Abdicate("an earlier operator wrote a Node after this one had read it"))
    else:  # our own unanswered write, an edit of the metadata, or a deletion
        node.version = found.version if found else None
        recording.make_due(state, node)


def _adopt(state: State, node: Node, status: NodeStatus) -> None:
    """The first outcome wins, whatever this operator was about to record."""
    write, node.next_write = node.next_write, None
    assert write
    if node.items:
        write.outcomes += node.items.withheld
    outcome = recovery.outcome_in(status)
    node.run.reused -= bool(node.outcome and node.outcome.reused_from)
    progress.set_outcome(node, outcome)
    _settle(state, node, write)
    progress.stop(state, node, outcome, tear_down=False)
    recording.untouch(state, node)
    flow.recorded(state, node)


def node_failed(state: State, node: Node, reason: str) -> None:
    _put_back(node, _take(node))
    node.write_failures += 1
    if node.write_failures > _QUIET_FAILURES:
        node.run.troubles[node] = f"task {node.task.name!r} cannot be recorded yet: {reason}"
    recording.write_later(state, node, state.now + _wait_after(node.write_failures))


def run_written(state: State, run: Run) -> None:
    written, run.writing = run.writing, None
    assert written
    run.written, run.write_failures = written, 0
    notices.status_written(state, run, written)
    if written.phase.terminal:
        state.meters.dispatches[written.phase] += 1
        spans.run_ended(state, run)
        retention.keep(state, run.ref, run.spec, written)
        admission.forget(state, run)
    elif run.status.phase.terminal:
        state.urgent_runs[run] = None
    else:
        run.objects.clear()
        counters.commit(state, run)
        if run.loaded and written.phase is DispatchPhase.RUNNING:
            admission.begin(state, run)


def run_failed(state: State, run: Run, reason: str) -> None:
    run.writing = run.written = None
    run.write_failures += 1
    run.write_due = state.now + _wait_after(run.write_failures)
    if run.write_failures > _QUIET_FAILURES:  # an Event is the only way left to say so
        text = f"the operator cannot write its status: {reason}"
        state.commands.append(Notice(run.ref, "RequestFailed", text, warning=True))
