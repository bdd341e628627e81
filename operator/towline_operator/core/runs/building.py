"""Turns a graph, and what is on record of it, into nodes."""

from towline.graph import ALL_TASKS, Graph, Vertex
from towline.protocol import names
from towline.resources.node import NodePhase
from towline_operator.core.jobs import progress
from towline_operator.core.model.events import Key, StoredNode
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.queue import eligibility, estimates, throttles
from towline_operator.core.runs import dependencies, reuse

_NUDGE = 1e-6


def build(state: State, run: Run, graph: Graph, stored: dict[int, StoredNode]) -> None:
    """Make a node of each vertex.

    `stored` has the Nodes of an earlier operator, and is empty for a new run.
    """
    run.graph, run.added.open = graph, graph.spec.open is not None
    for vertex in (*graph.vertices, *graph.others.values()):
        add_node(state, run, vertex)
    for node in run.tasks:
        node.followed = None if node.vertex.each is None else run.nodes[node.vertex.each]
    for node in (run.nodes[each] for each in reversed(graph.order)):
        _set_critical_path(node)
    eligibility.link_affinities(run)
    reuse.find_refreshed(run)
    if run.added.open and ALL_TASKS in graph.groups:
        run.nodes[graph.groups[ALL_TASKS]].flow.unmet += 1
    for each in sorted(stored.values(), key=lambda each: each.status.finished_at or 0.0):
        dependencies.restore(run.nodes[each.node_id], each)
    for node_id in graph.order:
        join(state, run.nodes[node_id], stored.get(node_id))


def join(state: State, node: Node, stored: StoredNode | None) -> None:
    """Connect a node to its parents, and have the pool check early whether its needs can be met."""
    if node.task.throttle and not node.flow.recorded:
        node.throttle = throttles.join(state, node)
        progress.set_message(node, None)  # an earlier operator's would say that it still waits
    dependencies.join(state, node, stored)
    task = node.task
    demanding = (
        task.resources.amounts() or task.placement.required or task.gang or task.image or node.vertex.secrets
    ) or node.vertex.uses_urls
    sure_to_run = task.when is None and task.run_if != "failed" and task.if_skipped == "run"
    if node.flow.unmet and demanding and sure_to_run and not task.only_waits:
        node.pool.unchecked.append(node)


def add_node(state: State, run: Run, vertex: Vertex) -> Node:
    assert run.definition
    task = vertex.task
    called = task.call or (task.command or [])[:2]
    function = f"{run.ref.namespace}/{run.definition.code.id}/{called}"
    function = run.functions.setdefault(function, function)
    pool = _pool(state, run, task.pool)
    node = run.nodes[vertex.id] = Node(run, vertex, task, pool, function, task.priority)
    if not vertex.is_group:
        run.tasks.append(node)
        run.unrecorded += 1
        run.unrecorded_notifications += vertex.notification is not None
        run.phases[NodePhase.WAITING] += 1
        pool.needs_resize |= pool.implied and bool(task.resources.amounts() or task.gang)
        if run not in pool.runs:
            if pool.missing_since is not None and not pool.runs:
                pool.missing_since = state.now
            pool.runs.add(run)
            run.pools.append(pool)
    node.critical_path = (
        0.0 if vertex.is_group or task.service else task.sleep or estimates.duration(state, node)
    )
    return node


def _pool(state: State, run: Run, name: str | None) -> Pool:
    assert run.graph
    if name is None and (workers := run.graph.spec.workers):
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
