"""Tasks with `sleep`. They have no job, so no pool sees any demand from them."""

import heapq

from towline.data import encoded
from towline.resources.node import NodePhase, Record
from towline_operator.core.inputs import retry_keys
from towline_operator.core.jobs import progress
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import reuse
from towline_operator.core.telemetry import timeline


def release(state: State, node: Node, started_at: float | None) -> None:
    """`started_at` is from the task's Node, if an earlier operator started the sleep."""
    if started_at is not None:
        recording.cancel_show_later(state, node)
        progress.set_message(node, None)  # each status derives it, until the sleep ends
        _sleep_from(node, started_at)
        return
    timeline.note_queued(state, node)
    if not reuse.take(state, node, None):
        node.run.control.unstarted_sleeps.append(node)
        _start(state, node.run)


def tick(state: State, run: Run) -> None:
    """Start the sleeps that a suspension held back, and end those whose time is up."""
    _start(state, run)
    sleeping = run.control.sleeping
    while sleeping and sleeping[0][0] <= state.now:
        node = run.nodes[heapq.heappop(sleeping)[1]]
        if not node.progress.outcome:
            key = retry_keys.of_job(node, None)
            progress.end(state, node, Record(phase=NodePhase.SUCCEEDED, result=encoded.NULL, key=key))


def _start(state: State, run: Run) -> None:
    while run.control.unstarted_sleeps and not run.control.paused:
        node = run.control.unstarted_sleeps.pop()
        if not node.progress.outcome:
            _sleep_from(node, state.now)
            recording.cancel_show_later(state, node)
            recording.request_write(state, node)  # at once, so that a restart does not move its end


def _sleep_from(node: Node, started_at: float) -> None:
    timeline.note_first_start(node, started_at)
    node.set_phase(NodePhase.RUNNING)
    assert node.wakes_at is not None
    heapq.heappush(node.run.control.sleeping, (node.wakes_at, node.id))
