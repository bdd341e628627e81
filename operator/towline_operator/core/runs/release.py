"""What happens to a node once its dependencies are met."""

from towline.data import encoded
from towline.protocol import limits
from towline.protocol.references import BadReference
from towline.resources.node import NodePhase, Record
from towline_operator.core.inputs import cache_keys, definitions, results
from towline_operator.core.jobs import progress, recovery
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import approvals, item_streams, notifications, reuse, sleeps
from towline_operator.core.telemetry import timeline


def release(state: State, node: Node) -> None:
    """Skip a node whose dependencies are met, give it an earlier outcome, or queue its jobs."""
    if node.vertex.notification:
        notifications.join(state, node)
        return
    stored, node.flow.stored = node.flow.stored, None
    if node.run.control.halted and node.task.run_if == "succeeded":
        progress.stop(state, node, Record(phase=NodePhase.CANCELLED))
        return
    if not _evaluate(state, node):
        return
    if node.task.only_waits:
        start = approvals.release if node.task.approval else sleeps.release
        start(state, node, stored.status.started_at if stored else None)
        if stored:
            approvals.restore_decision(state, node, stored)
        return
    if stored and stored.status.phase is not NodePhase.WAITING:
        unfinished = recovery.restore_jobs(state, node, stored)
    else:
        unfinished = []
        timeline.note_queued(state, node)
    reuse.take_earlier_outcomes(state, node)
    item_streams.catch_up(state, node)
    progress.add_jobs(state, node)
    recovery.resume_jobs(state, node, unfinished)
    progress.check_failures(state, node)


def _why_skipped(node: Node) -> str | None:
    if node.task.run_if == "failed" and not node.flow.upstream_failed:
        return "it runs only after a failure, and there was none"
    if (
        node.task.if_skipped == "skip"
        and node.task.run_if == "succeeded"
        and (parent := node.skipped_parent())
    ):
        return limits.head(f"it depends on {parent.task.name!r}, which was skipped")
    if source := results.skipped_source(node):
        return limits.head(f"it goes over the items of {source.task.name!r}, which has none")
    return None if results.condition_holds(node) else "its condition is false"


def _evaluate(state: State, node: Node) -> bool:
    """Evaluate a node's condition, inputs and items. Return False if that has ended the node."""
    task, field = node.task, "when"
    try:
        if reason := _why_skipped(node):
            progress.set_message(node, reason)
            progress.end(state, node, Record(phase=NodePhase.SKIPPED, result=encoded.NULL))
            return False
        if task.approval:
            field = "approval.message"
            approvals.prepare(node)
        field = "forEach"
        values, files = definitions.values_for(node), definitions.files_for(node)
        definitions.find_stored_inputs(node, [*values.values(), *files.values()])
        cache_keys.prepare(state, node, values, files)
        if node.followed and node.followed.progress.items:
            progress.set_items(node, results.blank_items(node, len(node.followed.progress.items.results)))
        elif task.for_each is not None:
            progress.set_items(node, results.items_of(node))
        elif task.gang:
            progress.set_items(node, results.blank_items(node, task.gang.size))
        if definitions.measure(node) > limits.INPUT_BYTES:
            field = "its inputs"
            raise BadReference(
                f"they are over the limit of {limits.INPUT_BYTES >> 20} MiB; merge them in steps"
            )
    except Exception as error:  # one user's bad data must fail only that task
        text = f"{field}: {error}" if isinstance(error, BadReference) else f"it cannot be read: {error!r}"
        progress.fail(state, node, "BadInput", text)
        return False
    node.set_phase(NodePhase.PENDING)
    recording.show_later(state, node, active=False)
    return True
