"""Works out the state of each task of a run from its graph and from the Nodes that exist so far."""

from collections import defaultdict
from dataclasses import dataclass

from towline.client.backend import Json
from towline.data import encoded
from towline.graph import Graph, Vertex, extend, names_needed
from towline.resources.node import NodePhase, NodeStatus
from towline.resources.task import Task


@dataclass(frozen=True)
class TaskState:
    """A task of a run, and how far it has come. `parents` names tasks and groups."""

    name: str
    parents: tuple[str, ...]
    status: NodeStatus
    group: str | None = None


def applied_definitions(nodes: list[Json]) -> dict[str, Json]:
    return {spec["task"]: spec["definition"] for node in nodes if "definition" in (spec := node["spec"])}


def join(graph: Graph, definitions: dict[str, Json]) -> dict[str, str]:
    """Add the tasks of applied Nodes to a graph, parents first.

    Returns the problem of each that cannot run.
    """
    known = graph.ids.keys() | graph.groups.keys()
    missing = {name: names_needed(each) - known for name, each in definitions.items() if name not in known}
    waiting: dict[str, list[str]] = defaultdict(list)
    for name, needed in missing.items():
        for parent in needed:
            waiting[parent].append(name)
    problems, ready = {}, [name for name, needed in missing.items() if not needed]
    for name in ready:
        if problem := extend(graph, len(graph.ids), name, definitions[name])[1]:
            problems[name] = problem
        for child in waiting[name]:
            missing[child].remove(name)
            ready += [] if missing[child] else [child]
    for name, needed in missing.items():
        if needed:
            vertex = Vertex(len(graph.ids), Task.model_construct(name=name))
            graph.ids[name], graph.others[vertex.id] = vertex.id, vertex
            graph.order.append(vertex.id)
            problems[name] = f"task {name!r} needs {min(needed)!r}, which has not joined the run"
    return problems


def states(graph: Graph, nodes: list[Json], problems: dict[str, str], ended: bool) -> list[TaskState]:
    """The state of each task, from its Node or else from its parents. `ended` says that the run is over."""
    written = {node["spec"]["task"]: node["status"] for node in nodes if node.get("status")}
    statuses: dict[int, NodeStatus] = {}
    for vertex in map(graph.vertex, graph.order):
        name = vertex.task.name
        if name in written and not vertex.is_group:
            status = NodeStatus.model_validate(written[name])
        elif name in problems:
            status = NodeStatus(phase=NodePhase.WAITING, message=problems[name])
        else:
            status = NodeStatus(phase=_implied_phase(graph, vertex, statuses))
        if ended and not status.phase.terminal:
            status.phase = NodePhase.CANCELLED
        statuses[vertex.id] = status
    return [
        TaskState(
            vertex.task.name,
            tuple(graph.vertex(parent).task.name for parent in vertex.parents),
            statuses[vertex.id],
            vertex.task.group,
        )
        for vertex in graph.tasks
    ]


def _implied_phase(graph: Graph, vertex: Vertex, statuses: dict[int, NodeStatus]) -> NodePhase:
    """Work out the phase of a group, or of a task whose Node is not written yet, from its parents."""
    parents = [statuses[each] for each in vertex.parents if not _is_serving(graph, each, statuses[each])]
    ended = all(each.phase.terminal for each in parents)
    bad = any(each.phase in (NodePhase.FAILED, NodePhase.SKIPPED) and not each.is_good for each in parents)
    if vertex.is_group:
        return NodePhase.WAITING if not ended else NodePhase.FAILED if bad else NodePhase.SUCCEEDED
    if vertex.notification:
        return NodePhase.WAITING
    if vertex.task.run_if != "succeeded":
        return NodePhase.PENDING if ended else NodePhase.WAITING
    if bad and not vertex.streams:
        return NodePhase.SKIPPED
    return NodePhase.PENDING if all(each.is_good for each in parents) else NodePhase.WAITING


def _is_serving(graph: Graph, node_id: int, status: NodeStatus) -> bool:
    has_address = status.phase is NodePhase.RUNNING and status.result not in (None, encoded.NULL)
    return has_address and graph.vertex(node_id).task.service is not None
