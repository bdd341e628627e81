"""Compiles a spec into a graph, and extends a graph with the task of a Node that is applied later."""

import graphlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from towline.errors import NewerFormat
from towline.graph.linker import Linker
from towline.graph.model import ALL_TASKS, Graph, Vertex, is_named
from towline.graph.notifications import add_notifications
from towline.graph.packing import check_size, unpack_tasks
from towline.protocol import formats, limits, references
from towline.protocol.source_index import SourceIndex
from towline.resources.dispatch import DispatchSpec
from towline.resources.problems import MOST_PROBLEMS, Invalid, Location, validate
from towline.resources.task import Resources, Task

_RUN_TEMPLATE = "towline.authoring.templates:as_child"


def compile_graph(
    raw_spec: Any, stored_tasks: bytes | None = None, template_versions: Mapping[str, str] | None = None
) -> Graph:
    """Check a spec as it stands in a manifest. Raises `Invalid` with every problem found.

    A spec that names a template has no tasks until `templates.expand` has filled them in.
    """
    _check_edges_early(raw_spec.get("tasks") if isinstance(raw_spec, dict) else None)
    _check_depth(raw_spec, ("spec",))
    spec = validate(DispatchSpec, raw_spec, ("spec",))
    _check_formats(spec)
    vertices = [Vertex(position, task) for position, task in enumerate(_tasks(spec, raw_spec, stored_tasks))]
    graph = Graph(spec, SourceIndex(spec.source), vertices, raw_spec.get("defaults") or {})
    graph.template_versions = template_versions or {}
    linker = Linker(graph)
    _index_names(graph, linker)
    _check_setup(graph, linker)
    for vertex in vertices:
        _enter(linker, vertex)
        _call_template(graph, vertex)
        linker.link(vertex)
    _check_spec_fields(graph, linker)
    _link_children(graph, [*vertices, *graph.others.values()])
    _add_epilogue(graph)
    if not linker.problems:
        add_notifications(graph)
    _sort(graph, linker)
    if linker.problems:
        raise Invalid(linker.problems)
    return graph


def _check_depth(tree: Any, at: Location) -> None:
    if limits.is_too_deep(tree):
        raise Invalid([(at, f"values are nested more than {limits.NESTING} deep, which is the limit")])


def _check_formats(spec: DispatchSpec) -> None:
    for field, payload, kind in (
        ("bundle", spec.bundle, formats.BUNDLE),
        ("packedTasks", spec.packed_tasks, formats.PACKED_TASKS),
    ):
        try:
            kind.check(payload.version if payload else kind.version)
        except NewerFormat as error:
            raise Invalid([(("spec", field), str(error))]) from None


def _tasks(spec: DispatchSpec, raw_spec: dict[str, Any], stored: bytes | None) -> list[Task]:
    if not spec.packed_tasks and not spec.defaults:
        return spec.tasks
    raw_tasks = unpack_tasks(spec.packed_tasks, stored) if spec.packed_tasks else raw_spec.get("tasks", [])
    _check_edges_early(raw_tasks)
    _check_depth(raw_tasks, ("spec", "tasks"))
    try:
        check_size(json.dumps(raw_spec.get("defaults")).encode(), copies=len(raw_tasks))
    except ValueError as error:
        raise Invalid([(("spec", "defaults"), f"defaults, once given to every task: {error}")]) from None
    tasks, problems = [], []
    for position, raw in enumerate(raw_tasks):
        try:
            tasks.append(_task(raw, raw_spec.get("defaults") or {}, ("spec", "tasks", position)))
        except Invalid as invalid:
            problems += invalid.problems
            if len(problems) > MOST_PROBLEMS:
                break
    if problems:
        raise Invalid(problems)
    return tasks


def _task(raw: Any, defaults: dict[str, Any], at: Location) -> Task:
    name = raw.get("name", at[-1]) if isinstance(raw, dict) else at[-1]
    if "inputs" in defaults and isinstance(raw, dict) and raw.keys() & {"sleep", "approval"}:
        defaults = defaults | {"inputs": {}}  # it has no working directory
    return validate(Task, _merge(defaults, raw) if defaults else raw, at, f"task {name!r}")


def _merge(default: Any, given: Any) -> Any:
    if not (isinstance(default, dict) and isinstance(given, dict)):
        return given
    if references.key_of(default) or references.key_of(given):
        return given
    if given.get("use", default.get("use")) != default.get("use"):
        return given  # one executor's options mean nothing to another
    return default | {key: _merge(default.get(key), value) for key, value in given.items()}


def _call_template(graph: Graph, vertex: Vertex) -> None:
    """Turn a task with `template` into a call that returns that template as its child workflow."""
    if (name := vertex.task.template) is None:
        return
    version = vertex.task.version or graph.template_versions.get(name)
    call = {"call": _RUN_TEMPLATE, "args": [name], "version": version}
    # The call only passes parameters on, so what `spec.defaults` sets up for real work does not apply.
    light: dict[str, Any] = {
        "executor": None,
        "image": None,
        "isolation": None,
        "resources": Resources(),
        "inputs": {},
    }
    vertex.task = vertex.task.model_copy(update=call | light | {"cache": vertex.task.cache and bool(version)})


def _enter(linker: Linker, vertex: Vertex) -> None:
    linker.enter(("spec", "tasks", vertex.id), f"task {vertex.task.name!r}")


def _add_group(graph: Graph, name: str, members: list[int]) -> Vertex:
    group = Vertex(-1 - len(graph.groups), Task.model_construct(name=name), tuple(members))
    graph.groups[name], graph.others[group.id] = group.id, group
    return group


def _index_names(graph: Graph, linker: Linker) -> None:
    members: dict[str, list[int]] = {}
    for vertex in graph.vertices:
        if graph.ids.setdefault(vertex.task.name, vertex.id) != vertex.id:
            _enter(linker, vertex)
            linker.report("name", "another task has the same name")
        if vertex.task.group:
            members.setdefault(vertex.task.group, []).append(vertex.id)
    for name, ids in members.items():
        if name in graph.ids or name == ALL_TASKS:
            _enter(linker, graph.vertices[ids[0]])
            linker.report("group", f"the name of its group, {name!r}, is taken")
        _add_group(graph, name, ids)


def _check_setup(graph: Graph, linker: Linker) -> None:
    for position, step in enumerate(graph.spec.setup):
        linker.enter(("spec", "setup", position), f"setup[{position}]")
        linker.invocation(step, "$param")
        graph.setup_parameters += linker.parameters_used()


def _check_spec_fields(graph: Graph, linker: Linker) -> None:
    linker.enter(("spec",), "spec")
    if linker.parameter_bytes > limits.UNPACKED_BYTES:
        text = f"counted for each task, they are over the limit of {limits.UNPACKED_BYTES >> 20} MiB"
        linker.report("parameters", f"parameters: {text}; pass large data as a file")
    linker.references("parameters", list(graph.spec.parameters.values()))
    linker.evaluated("result", graph.spec.result)
    for pattern in graph.spec.refresh if graph.spec.open is None and not graph.spec.template else ():
        if not any(is_named(vertex.task, pattern) for vertex in graph.vertices):
            hint = (
                references.suggest(pattern, graph.ids)
                or "; for a child workflow, name the task that returns it"
            )
            linker.report("refresh", f"refresh names the unknown task {pattern!r}{hint}")
    if (edges := sum(len(vertex.parents) for vertex in graph.vertices)) > limits.EDGES:
        linker.report("tasks", too_many_edges(edges))


def too_many_edges(edges: int) -> str:
    return f"the graph has at least {edges:,} edges; the limit is {limits.EDGES:,}; use groups"


def _check_edges_early(raw_tasks: Any) -> None:
    """Check the limit on edges before the tasks are validated and linked, which is most of the work."""
    edges = 0
    for task in raw_tasks if isinstance(raw_tasks, list) else ():
        if isinstance(task, dict) and isinstance(after := task.get("dependsOn"), list):
            with suppress(TypeError):  # validation reports a name that is a list or a map
                edges += len(set(after))
    if edges > limits.EDGES:
        raise Invalid([(("spec", "tasks"), f"spec: {too_many_edges(edges)}")])


def _link_children(graph: Graph, vertices: list[Vertex]) -> None:
    for vertex in vertices:
        for parent in vertex.parents:
            graph.vertex(parent).children.append(vertex.id)


def _follows_all(vertex: Vertex) -> bool:
    return vertex.task.run_if != "succeeded" and not vertex.parents


def _add_epilogue(graph: Graph) -> None:
    """Make the `runIf` tasks that have no parents follow all other tasks, except their own descendants."""
    handlers = [vertex for vertex in graph.vertices if _follows_all(vertex)]
    stack = list(handlers)
    while stack:
        if not (vertex := stack.pop()).epilogue:
            vertex.epilogue = True
            stack += map(graph.vertex, vertex.children)
    if handlers:
        members = [each.id for each in graph.vertices if not (each.epilogue or each.task.service)]
        group = _add_group(graph, ALL_TASKS, members)
        for handler in handlers:
            handler.parents = (group.id,)
        _link_children(graph, [group, *handlers])


def _sort(graph: Graph, linker: Linker) -> None:
    parents = {vertex.id: vertex.parents for vertex in (*graph.vertices, *graph.others.values())}
    try:
        graph.order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = [graph.vertex(each) for each in reversed(error.args[1])]
        names = [f"{'the group ' * vertex.is_group}{vertex.task.name!r}" for vertex in cycle]
        shown = names if len(names) <= 12 else [*names[:10], "…", names[-1]]
        _enter(linker, next(vertex for vertex in cycle if not vertex.is_group))
        linker.report("dependsOn", f"its dependencies form a cycle: {' needs '.join(shown)}")


def names_needed(definition: dict[str, Any]) -> set[str]:
    """The tasks and groups that must be in a graph before an applied Node can join it."""

    def walk(tree: Any) -> Iterator[Any]:
        if isinstance(tree, dict) and "$literal" not in tree:
            yield tree.get("$from")
            yield from walk(list(tree.values()))
        elif isinstance(tree, list):
            for child in tree:
                yield from walk(child)

    after = definition.get("dependsOn")
    return {
        name for name in (*walk(definition), *(after if isinstance(after, list) else ())) if type(name) is str
    }


def extend(graph: Graph, node_id: int, name: str, definition: dict[str, Any]) -> tuple[Vertex, str | None]:
    """Add the task of an applied Node.

    An invalid one is added with no parents, and its problem is returned.
    """
    problem = None
    try:
        vertex = _linked(graph, node_id, name, definition)
    except Invalid as invalid:
        vertex, problem = Vertex(node_id, Task.model_construct(name=name)), str(invalid)
    graph.ids[name], graph.others[node_id] = node_id, vertex
    graph.order.append(node_id)
    _link_children(graph, [vertex])
    vertex.epilogue = any(graph.vertex(parent).epilogue for parent in vertex.parents)
    if ALL_TASKS in graph.groups and not (vertex.epilogue or vertex.task.service):
        vertex.children.append(graph.groups[ALL_TASKS])
    return vertex, problem


def _linked(graph: Graph, node_id: int, name: str, definition: dict[str, Any]) -> Vertex:
    at = ("spec", "definition")
    _check_depth(definition, at)
    vertex, linker = Vertex(node_id, _task(definition | {"name": name}, graph.defaults, at)), Linker(graph)
    linker.enter(at, f"task {name!r}")
    _call_template(graph, vertex)
    linker.link(vertex)
    task, rules = vertex.task, (vertex.task.placement.required, vertex.task.placement.preferred)
    for field, used in (
        ("group", task.group),
        ("$each", vertex.each is not None),
        ("runIf without dependsOn", _follows_all(vertex)),
        (
            "withTasks or awayFromTasks",
            any(rule and rule.with_tasks + rule.away_from_tasks for rule in rules),
        ),
    ):
        if used:
            linker.report(field, f"{field} works only in spec.tasks, where the whole graph is known")
    if any(graph.vertex(parent).notification for parent in vertex.parents):
        linker.report("dependsOn", "no task can depend on a notification")
    if linker.problems:
        raise Invalid(linker.problems)
    return vertex
