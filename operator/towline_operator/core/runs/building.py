"""Turns a graph, and what is on record of it, into nodes."""

from collections import defaultdict

from towline.graph import ALL_TASKS, Graph, Vertex
from towline.protocol import names
from towline.resources.node import NodePhase
from towline_operator.core.jobs import progress
from towline_operator.core.model import slices
from towline_operator.core.model.events import Key, StoredNode
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.queue import eligibility, estimates, throttles
from towline_operator.core.runs import dependencies, reuse

_NUDGE = 1e-6
_SHORT_SECONDS = 0.1  # a few slots end such tasks faster than the API server records them
_SHORT_SHARE = 0.5


def build(state: State, run: Run, graph: Graph, stored: dict[int, StoredNode]) -> slices.Slices:
    """Make a node of each vertex. Only the last slice sets `run.graph`, and releases tasks.

    `stored` has the Nodes of an earlier operator, and is empty for a new run.
    """
    size, ready = slices.SIZE, []
    needs_resources: dict[Pool, bool] = {}
    unchecked: defaultdict[Pool, list[Node]] = defaultdict(list)

    def make(vertex: Vertex) -> None:
        node = _new_node(state, run, graph, vertex)
        if not vertex.is_group:
            needs_resources[node.pool] = needs_resources.get(node.pool) or _needs_resources(node)

    def link(node_id: int) -> None:
        node = run.nodes[node_id]
        node.followed = None if node.vertex.each is None else run.nodes[node.vertex.each]
        _set_critical_path(node)

    def connect(node_id: int) -> None:
        node = run.nodes[node_id]
        reuse.note_refreshed(graph, node)
        _hurry_short_children(state, node)
        _connect(state, node, stored.get(node_id))
        if not node.flow.unmet:
            ready.append(node)
        elif _can_be_checked(node):
            unchecked[node.pool].append(node)

    yield from slices.each((*graph.vertices, *graph.others.values()), make, size)
    yield from slices.each(reversed(graph.order), link, size)
    eligibility.link_affinities(run, graph)
    if graph.spec.open is not None and ALL_TASKS in graph.groups:
        run.nodes[graph.groups[ALL_TASKS]].flow.unmet += 1
    if stored:  # then no other step comes between the slices
        run.graph = graph
    for each in sorted(stored.values(), key=lambda each: each.status.finished_at or 0.0):
        dependencies.restore(run.nodes[each.node_id], each)
    yield from slices.each(graph.order, connect, size)
    run.graph, run.added.open = graph, graph.spec.open is not None
    for pool, needed in needs_resources.items():
        _use_pool(state, run, pool, needed)
        pool.unchecked += unchecked[pool]
    dependencies.advance(state, ready, at_once=bool(stored))


def dismantle(run: Run) -> slices.Slices:
    """Free the nodes of a run that is gone. The garbage collector would take them all in one long pause."""
    size = slices.SIZE
    for parts in (run.tasks, run.graph.vertices if run.graph else []):
        while len(parts) > size:
            del parts[-size:]
            yield
        parts.clear()
    yield from slices.each(list(run.nodes), run.nodes.pop, size)
    yield from slices.each(list(run.previous), run.previous.pop, size)


def add_node(state: State, run: Run, vertex: Vertex) -> Node:
    """Make the node of a task that is added to a built run. It has yet to `join`."""
    assert run.graph
    node = _new_node(state, run, run.graph, vertex)
    _use_pool(state, run, node.pool, _needs_resources(node))
    return node


def join(state: State, node: Node, stored: StoredNode | None) -> None:
    """Connect an added node to its parents, and release it if they have ended."""
    _connect(state, node, stored)
    if not node.flow.unmet:
        dependencies.advance(state, [node])
    elif _can_be_checked(node):
        node.pool.unchecked.append(node)


def _connect(state: State, node: Node, stored: StoredNode | None) -> None:
    if node.task.throttle and not node.flow.recorded:
        node.throttle = throttles.join(state, node)
        progress.set_message(node, None)  # an earlier operator's would say that it still waits
    dependencies.join(state, node, stored)


def _needs_resources(node: Node) -> bool:
    return bool(node.task.resources.amounts() or node.task.gang)


def _can_be_checked(node: Node) -> bool:
    """Whether a task is sure to run, and has needs of which its pool can tell early if they can be met."""
    task, vertex = node.task, node.vertex
    demanding = (
        _needs_resources(node) or task.placement.required or task.image or vertex.secrets or vertex.uses_urls
    )
    sure_to_run = task.when is None and task.run_if != "failed" and task.if_skipped == "run"
    return bool(demanding and sure_to_run and not task.only_waits)


def _new_node(state: State, run: Run, graph: Graph, vertex: Vertex) -> Node:
    assert run.definition
    task = vertex.task
    called = task.call or (task.command or [])[:2]
    function = f"{run.ref.namespace}/{run.definition.code.id}/{called}"
    function = run.functions.setdefault(function, function)
    pool = _pool(state, run, graph, task.pool)
    node = run.nodes[vertex.id] = Node(run, vertex, task, pool, function, task.priority)
    if not vertex.is_group:
        run.tasks.append(node)
        run.unrecorded += 1
        run.unrecorded_notifications += vertex.notification is not None
        run.phases[NodePhase.WAITING] += 1
    node.critical_path = (
        0.0 if vertex.is_group or task.service else task.sleep or estimates.duration(state, node)
    )
    return node


def _use_pool(state: State, run: Run, pool: Pool, needs_resources: bool) -> None:
    pool.needs_resize |= pool.implied and needs_resources
    if run not in pool.runs:
        if pool.missing_since is not None and not pool.runs:
            pool.missing_since = state.now
        pool.runs.add(run)
        run.pools.append(pool)


def _pool(state: State, run: Run, graph: Graph, name: str | None) -> Pool:
    if name is None and (workers := graph.spec.workers):
        pool = state.pool(Key(run.ref.namespace, names.private_pool_name(run.ref.name, run.ref.uid)))
        pool.private = pool.private or (run.ref, workers.to_json())
        pool.metrics = state.metrics.private.setdefault(run.ref.namespace, pool.metrics)
        return pool
    return state.pool(Key(run.ref.namespace, name or (run.parent.pool if run.parent else names.DEFAULT_POOL)))


def _set_critical_path(node: Node) -> None:
    """A task that another follows by `$each` ranks just behind it, so that early items finish first."""
    children = [node.run.nodes[each] for each in node.vertex.children]
    node.critical_path = max(
        (
            child.critical_path - _NUDGE
            if child.followed is node
            else child.critical_path + node.critical_path
            for child in children
        ),
        default=node.critical_path,
    )


def _hurry_short_children(state: State, node: Node) -> None:
    """Short tasks rank with their parent, if together they take much less time than it does.

    By their own paths they would all run last, and what follows them would wait for a burst of writes.
    """
    if node.vertex.is_group or not node.vertex.children:
        return
    left, short = _SHORT_SHARE * estimates.duration(state, node), []
    for child in map(node.run.nodes.__getitem__, node.vertex.children):
        is_single = not (child.vertex.is_group or child.task.has_items)
        if is_single and (seconds := estimates.duration(state, child)) < _SHORT_SECONDS:
            if (left := left - seconds) < 0:
                return
            short.append(child)
    for child in short:
        child.critical_path = max(child.critical_path, node.critical_path + _NUDGE)
