"""Keeps track of writes as the API server answers them, and schedules another try after a failure."""

from towline.resources.dispatch import DispatchStatus
from towline_operator.core.model.commands import Notice
from towline_operator.core.model.node import Node, NodeWrite
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording

_LONGEST_BACKOFF = 5.0
_QUIET_FAILURES = 2  # before users are told


def node_written(node: Node, version: str) -> NodeWrite:
    """Returns the write that has succeeded."""
    write = _answered(node)
    node.writes.version, node.writes.inherited, node.writes.failures = version, None, 0
    node.run.blockers.pop(node, None)
    return write


def _answered(node: Node) -> NodeWrite:
    write, node.writes.in_flight = node.writes.in_flight, None
    assert write
    node.run.writes.nodes_in_flight -= 1
    return write


def node_conflict(node: Node) -> None:
    _requeue(node)
    node.writes.failures = 0
    node.run.blockers.pop(node, None)


def node_failed(state: State, node: Node, reason: str) -> None:
    _requeue(node)
    node.writes.failures += 1
    if node.writes.failures > _QUIET_FAILURES:
        node.run.blockers[node] = f"task {node.task.name!r} cannot be recorded yet: {reason}"
    recording.write_later(state, node, state.now + _backoff(node.writes.failures))


def abandon_next_write(node: Node) -> NodeWrite:
    write, node.writes.next = node.writes.next, None
    assert write
    return write


def _requeue(node: Node) -> None:
    """Merge the write that was in flight into the next one."""
    write = _answered(node)
    if later := node.writes.next:
        write.items |= later.items
        write.jobs += later.jobs
        write.outcomes += later.outcomes
        write.spans += later.spans
        write.cached += later.cached
        write.added += later.added
    node.writes.next = write


def run_written(run: Run) -> DispatchStatus:
    """Returns the status that is now on record."""
    written, run.writes.in_flight = run.writes.in_flight, None
    assert written
    run.writes.written, run.writes.failures = written, 0
    if not run.status.phase.terminal:  # else they are the result's, and the final status is still to come
        run.writes.objects.clear()
    return written


def run_failed(state: State, run: Run, reason: str) -> None:
    run.writes.in_flight = run.writes.written = None
    run.writes.failures += 1
    run.writes.due = state.now + _backoff(run.writes.failures)
    if run.writes.failures > _QUIET_FAILURES:  # an Event is the only way left to say so
        text = f"the operator cannot write its status: {reason}"
        state.commands.append(Notice(run.ref, "RequestFailed", text, warning=True))


def _backoff(failures: int) -> float:
    return min(0.1 * 2.0 ** min(failures, 10), _LONGEST_BACKOFF)
