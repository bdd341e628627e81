"""The edges of the graph: what follows when a node's outcome is on record.

A node *settles* when its outcome is recorded and all its parents have settled. Only then does it count for
its children, so a clean-up task never starts while something above it still runs. A service, and a task that
another follows through `$each`, *announce* themselves earlier.
"""

from towline import limits, wire
from towline.resources.node import NodePhase, Record
from towline_operator.core import endings, keys, progress, recording, release, services, spans, streams
from towline_operator.core.events import StoredNode
from towline_operator.core.state import Node, State


def _is_early(parent: Node, child: Node) -> bool:
    streaming = child.vertex.streams and child.vertex.each == parent.id
    return parent.announced and (streaming or parent.task.service is not None)


def join(state: State, node: Node, stored: StoredNode | None = None) -> None:
    """Take a node into the flow. Its parents have joined, and `stored` is what is on record of it."""
    node.joined, node.stored = True, None if node.recorded else stored
    parents = [node.run.nodes[parent] for parent in node.vertex.parents]
    for parent in parents:
        if not _is_early(parent, node):
            node.unmet += not parent.settled
            node.tainted |= parent.settled and not parent.is_good
    services.note_user(node, parents)
    for parent in parents:
        if parent.recorded and not parent.is_good and not _is_early(parent, node):
            _skip(state, parent, [node])
    if not node.unmet:
        _advance(state, [node])
    elif not (stored or node.vertex.is_group):
        recording.touch(state, node, active=False)


def unblock(state: State, node: Node) -> None:
    """Something other than a parent, for which `unmet` was raised, has come."""
    node.unmet -= 1
    if not node.unmet:
        _advance(state, [node])


def _advance(state: State, ready: list[Node]) -> None:
    """Each of these nodes has nothing unmet. So may their children then."""
    for node in ready:
        if node.vertex.is_group:
            phase = NodePhase.SKIPPED if node.tainted else NodePhase.SUCCEEDED
            node.outcome, node.recorded = Record(phase=phase, key=keys.of_group(node)), True
        if node.recorded:
            ready += _settle(node)
        elif not (node.outcome or node.stopping):
            release.release(state, node)
            if node.address or (node.items and node.items.committed is not None):
                ready += _announce(node)


def _meet(children: list[Node], good: bool) -> list[Node]:
    for child in children:
        child.unmet -= 1
        child.tainted |= not good
    return [child for child in children if not child.unmet]


def _settle(node: Node) -> list[Node]:
    if node.settled:
        return []
    node.settled = True
    return _meet([child for child in node.children if not _is_early(node, child)], node.is_good)


def _announce(node: Node) -> list[Node]:
    if node.announced:
        return []
    node.announced = True
    return _meet([child for child in node.children if _is_early(node, child)], True)


def announce(state: State, service: Node) -> None:
    """A service's address is on record."""
    _advance(state, _announce(service))


def recorded(state: State, node: Node) -> None:
    """A node's outcome is on record: only now may anything follow from it."""
    run = node.run
    node.recorded = True
    run.unrecorded -= 1
    spans.node_ended(state, node)
    for worker in node.pool.workers.values() if node.items else ():
        if node.id in (defined := worker.defined.get(run.ref.uid, set())):
            defined.remove(node.id)
            state.send(worker, wire.Forget(run.ref.uid, node.id))
    streams.close(state, node)
    if node.items and node.items.committed is None:
        node.items = None
    node.definition = node.inputs = node.objects = node.story = node.steals = node.reuse = None
    node.key_parts = ()
    if node.phase is NodePhase.FAILED and run.graph and run.graph.spec.fail_fast:
        endings.halt(state, run)
    if not node.is_good:
        _skip(
            state, node, [child for child in node.children if node.task.service or not _is_early(node, child)]
        )
    if not node.unmet:
        _advance(state, [node])
    services.drop_user(state, node)
    endings.finish_if_done(state, run)


def _skip(state: State, cause: Node, children: list[Node]) -> None:
    """Skip what needs `cause` to succeed, all the way down, without waiting for a write at each level."""
    inherited = cause.message if cause.phase is NodePhase.SKIPPED or cause.vertex.is_group else None
    reason = inherited or limits.head(f"it depends on {cause.task.name!r}, which did not succeed")
    phase = NodePhase.CANCELLED if cause.run.cancel else NodePhase.SKIPPED
    while children:
        child = children.pop()
        if child.outcome or child.stopping or child.task.run_if != "succeeded":
            continue
        child.message = reason
        if child.vertex.is_group:
            child.outcome, child.recorded = Record(phase=NodePhase.SKIPPED), True
        else:
            progress.stop(state, child, Record(phase=phase))
        children += [each for each in child.children if not _is_early(child, each)]
