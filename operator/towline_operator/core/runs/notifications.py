"""The tasks of `spec.notify`. Each stays Waiting until its event, and is then a job like any other.

A run ends only after its notifications, so a restarted operator finds those that are still to be sent.
"""

from towline.data import encoded
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import NodePhase, Record
from towline.resources.notification import Event
from towline_operator.core.jobs import progress, recovery
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.telemetry import timeline

_EVENTS: dict[DispatchPhase, Event] = {DispatchPhase.FAILED: "failed", DispatchPhase.SUCCEEDED: "succeeded"}


def of_run(run: Run) -> list[Node]:
    return [
        run.nodes[each] for ids in (run.graph.notifications.values() if run.graph else ()) for each in ids
    ]


def are_all_that_is_left(run: Run) -> bool:
    """Whether every other task has been recorded."""
    return not run.added.open and run.unrecorded == run.unrecorded_notifications


def join(state: State, node: Node) -> None:
    """An earlier operator may have asked for the approval that it tells of."""
    if node.vertex.announces is not None and node.run.nodes[node.vertex.announces].awaits_decision:
        _send(state, node, "approval")
    elif not node.flow.stored:
        recording.show_later(state, node, active=False)


def approval_asked(state: State, approval: Node) -> None:
    run = approval.run
    assert run.graph
    for node in map(run.nodes.__getitem__, run.graph.notifications.get(approval.id, ())):
        if node.flow.joined:
            _send(state, node, "approval")


def run_ends(state: State, run: Run, phase: DispatchPhase) -> None:
    """Send the notifications of this outcome, and skip all others that still wait."""
    event = None if run.control.cancel else _EVENTS.get(phase)
    for node in of_run(run):
        assert node.vertex.notification
        if event and event in node.vertex.notification.on and node.vertex.announces is None:
            _send(state, node, event)
        elif not (node.flow.event or node.progress.outcome or node.progress.stopping):
            progress.set_message(node, "there was nothing to tell")
            progress.end(state, node, Record(phase=NodePhase.SKIPPED, result=encoded.NULL))


def cancel(state: State, run: Run) -> None:
    for node in of_run(run):
        if node.flow.event and not node.progress.outcome:
            progress.stop(state, node, Record(phase=NodePhase.CANCELLED))


def _send(state: State, node: Node, event: Event) -> None:
    if node.flow.event or node.progress.outcome or node.progress.stopping:
        return
    node.flow.event, stored, node.flow.stored = event, node.flow.stored, None
    node.set_phase(NodePhase.PENDING)
    recording.show_later(state, node, active=False)
    if stored and stored.status.phase is not NodePhase.WAITING:
        recovery.resume_jobs(state, node, recovery.restore_jobs(state, node, stored))
    else:
        timeline.note_queued(state, node)
        progress.add_jobs(state, node)
