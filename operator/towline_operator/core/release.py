"""A node has all that it waited for: it is left out, takes an earlier outcome, or gets its jobs."""

from towline import encoded, limits, wire
from towline.references import BadReference
from towline.resources.node import NodePhase, Record
from towline_operator.core import (
    cache_keys,
    definitions,
    progress,
    recording,
    recovery,
    results,
    reuse,
    streams,
)
from towline_operator.core.state import Node, State


def release(state: State, node: Node) -> None:
    stored, node.stored = node.stored, None
    if node.run.halted and node.task.run_if == "succeeded":
        progress.stop(state, node, Record(phase=NodePhase.CANCELLED))
        return
    if not _open(state, node):
        return
    if stored and stored.status.phase is not NodePhase.WAITING:
        unfinished = recovery.restore_jobs(state, node, stored)
    else:
        unfinished, node.queued_at, node.story = [], state.now, [(state.now, "Queued", None, None)]
    reuse.take_earlier_outcomes(state, node)
    streams.catch_up(state, node)
    progress.add_jobs(state, node)
    recovery.resume_jobs(state, node, unfinished)
    progress.check_failures(state, node)


def _why_left_out(node: Node) -> str | None:
    if node.task.run_if == "failed" and not node.tainted:
        return "it runs only after a failure, and there was none"
    if source := results.left_out_source(node):
        return limits.head(f"it goes over the items of {source.task.name!r}, which has none")
    return None if results.condition_holds(node) else "its condition is false"


def _open(state: State, node: Node) -> bool:
    """Work out a node's condition, inputs and items. False if that has ended it."""
    task, field = node.task, "when"
    try:
        if reason := _why_left_out(node):
            node.message = reason
            progress.end(state, node, Record(phase=NodePhase.SKIPPED, result=encoded.NULL))
            return False
        field = "forEach"
        values, files = definitions.values_for(node), definitions.files_for(node)
        node.inputs = definitions.stored_inputs(node, [*values.values(), *files.values()]) or None
        cache_keys.prepare(state, node, values, files)
        if node.followed and node.followed.items:
            progress.set_items(node, results.blank_items(node, len(node.followed.items.results)))
        elif task.for_each is not None:
            progress.set_items(node, results.items_of(node))
        elif task.gang:
            progress.set_items(node, results.blank_items(node, task.gang.size))
        if len(wire.encode([definitions.of_task(node), node.vertex.parts])) > limits.INPUT_BYTES:
            field = "its inputs"
            raise BadReference(
                f"they are over the limit of {limits.INPUT_BYTES >> 20} MiB; merge them in steps"
            )
    except Exception as error:  # all of this is worked out from one user's data, which must harm no other
        text = f"{field}: {error}" if isinstance(error, BadReference) else f"it cannot be read: {error!r}"
        progress.fail(state, node, "BadInput", text)
        return False
    node.set_phase(NodePhase.PENDING)
    recording.touch(state, node, active=False)
    return True
