"""The edges of the graph: what follows when a node's outcome is on record.

A node *settles* when its outcome is recorded and all its parents have settled. Only then does it count for
its children, so a clean-up task never starts while something above it still runs. A service, and a task that
another follows through `$each`, release those children earlier.
"""

import itertools
import math
from collections import deque
from operator import attrgetter

from towline.protocol import limits
from towline.resources.node import NodePhase, Record
from towline_operator.core.inputs import definitions, retry_keys
from towline_operator.core.jobs import assignments, progress, recovery, services
from towline_operator.core.model import slices
from towline_operator.core.model.events import StoredNode
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import throttles
from towline_operator.core.runs import item_streams, release, termination
from towline_operator.core.telemetry import spans, timeline

_URGENCY = attrgetter("priority", "critical_path")


def _starts_early(parent: Node, child: Node) -> bool:
    """Whether a child needs only a service's address, or only single items of this parent."""
    streaming = child.vertex.streams and child.vertex.each == parent.id
    return parent.flow.released_early and (streaming or parent.task.service is not None)


def restore(node: Node, stored: StoredNode) -> None:
    """Take over what an earlier operator recorded. Call before `join`."""
    recovery.restore_status(node, stored)
    if stored.status.phase.terminal:
        node.flow.recorded, node.flow.released_early = True, node.progress.items is not None
        node.run.unrecorded -= 1
        node.run.unrecorded_notifications -= node.vertex.notification is not None


def join(state: State, node: Node, stored: StoredNode | None = None) -> None:
    """Count a node's unmet parents, which have all joined. `stored` is what is on record of the node."""
    node.flow.joined, node.flow.stored = True, None if node.flow.recorded else stored
    parents = [node.run.nodes[parent] for parent in node.vertex.parents]
    for parent in parents:
        if not _starts_early(parent, node):
            node.flow.unmet += not parent.flow.settled
            node.flow.upstream_failed |= parent.flow.settled and not parent.is_good
    services.add_dependent(node, parents)
    for parent in parents:
        if parent.flow.recorded and not parent.is_good and not _starts_early(parent, node):
            deque(_skip(state, parent, [node]), maxlen=0)
    if node.flow.unmet and not (stored or node.vertex.is_group):
        recording.show_later(state, node, active=False)


def unblock(state: State, node: Node) -> None:
    """Lower `unmet` for a condition other than a parent, such as the first write of an added Node."""
    node.flow.unmet -= 1
    if not node.flow.unmet:
        advance(state, [node])


def advance(state: State, ready: list[Node], *, at_once: bool = False) -> None:
    """Release or settle nodes that have nothing unmet, and go on with the children that this frees.

    Of many, the most urgent are released now and the others in later steps, unless it is done `at_once`.
    """
    if ready:
        state.in_slices(ready[0].run, _advance(state, ready, at_once or not state.opened))


def _advance(state: State, ready: list[Node], at_once: bool) -> slices.Slices:
    size, done = math.inf if at_once else slices.SIZE, 0
    while ready:
        nodes, ready = sorted(ready, key=_URGENCY, reverse=True) if len(ready) > size else ready, []
        for node in nodes:
            if done >= size:
                done = 0
                yield
            done += 1
            ready += _advance_one(state, node)


def _advance_one(state: State, node: Node) -> list[Node]:
    if node.vertex.is_group:
        phase = NodePhase.SKIPPED if node.flow.upstream_failed else NodePhase.SUCCEEDED
        progress.end_group(node, Record(phase=phase, key=retry_keys.of_group(node)))
        node.flow.skipped_member = node.skipped_parent()
        node.flow.recorded = True
    if node.flow.recorded:
        return [] if node.flow.unmet else _settle(node)  # `unmet`: its children are still being skipped
    if not (node.progress.outcome or node.progress.stopping):
        release.release(state, node)
        if node.progress.address or (node.progress.items and node.progress.items.committed is not None):
            return _release_early(node)
    return []


def _count_parent(children: list[Node], good: bool) -> list[Node]:
    """Count one parent as met for each child. Return the children that wait for nothing more."""
    for child in children:
        child.flow.unmet -= 1
        child.flow.upstream_failed |= not good
    return [child for child in children if not child.flow.unmet]


def _settle(node: Node) -> list[Node]:
    if node.flow.settled:
        return []
    node.flow.settled = True
    is_early = node.flow.released_early
    waiting = [child for child in node.children if not (is_early and _starts_early(node, child))]
    return _count_parent(waiting, node.is_good)


def _release_early(node: Node) -> list[Node]:
    if node.flow.released_early:
        return []
    node.flow.released_early = True
    return _count_parent([child for child in node.children if _starts_early(node, child)], True)


def service_is_up(state: State, service: Node) -> None:
    """Release a service's dependents, now that its address is recorded."""
    advance(state, _release_early(service))


def recorded(state: State, node: Node) -> None:
    """Act on a node's recorded outcome: release or skip its children, and perhaps finish the run."""
    run = node.run
    node.flow.recorded = True
    run.unrecorded -= 1
    run.unrecorded_notifications -= node.vertex.notification is not None
    if node.throttle:
        throttles.leave(state, node)
    spans.node_ended(state, node)
    if node.progress.items:
        assignments.forget_task(state, node)
    item_streams.close(state, node)
    progress.free_memory(node)
    definitions.free_memory(node)
    timeline.free_memory(node)
    if (
        node.phase is NodePhase.FAILED
        and run.graph
        and run.graph.spec.fail_fast
        and not node.vertex.notification
    ):
        termination.halt(state, run)
    if not node.is_good:
        state.in_slices(run, _skip_children(state, node))
    elif not node.flow.unmet:
        advance(state, [node])
    services.remove_dependent(state, node)
    termination.finish_if_done(state, run)


def _skip_children(state: State, cause: Node) -> slices.Slices:
    """`cause` settles only after the last slice, so nothing that is yet to be skipped is released."""
    cause.flow.unmet += 1
    children = [each for each in cause.children if cause.task.service or not _starts_early(cause, each)]
    for _ in _skip(state, cause, children):
        if state.opened and not cause.task.service:  # a service's dependents do not wait for it to settle
            yield
    unblock(state, cause)


def _skip(state: State, cause: Node, children: list[Node]) -> slices.Slices:
    """Skip what needs `cause` to succeed, all the way down, without waiting for a write at each level."""
    inherited = cause.progress.message if cause.phase is NodePhase.SKIPPED or cause.vertex.is_group else None
    reason = inherited or limits.head(f"it depends on {cause.task.name!r}, which did not succeed")
    phase = NodePhase.CANCELLED if cause.run.control.cancel else NodePhase.SKIPPED
    for count in itertools.count(1):
        if not children:
            return
        if count % slices.SIZE == 0:
            yield
        child = children.pop()
        if child.progress.outcome or child.progress.stopping or child.task.run_if != "succeeded":
            continue
        progress.set_message(child, reason)
        if child.vertex.is_group:
            progress.end_group(child, Record(phase=NodePhase.SKIPPED))
            child.flow.recorded = True
        else:
            progress.stop(state, child, Record(phase=phase))
        children += [each for each in child.children if not _starts_early(child, each)]
