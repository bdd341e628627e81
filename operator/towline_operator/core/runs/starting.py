"""From a loaded Dispatch to a run whose first tasks are released."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from towline.errors import NewerFormat
from towline.graph import Graph
from towline.graph.notifications import only_notifications
from towline.protocol import wire, yaml_hints
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import NodePhase
from towline.resources.problems import Invalid
from towline_operator.core.inputs import definitions
from towline_operator.core.jobs import services
from towline_operator.core.model import slices
from towline_operator.core.model.commands import CompileGraph, ListApplied
from towline_operator.core.model.events import CompiledSpec, DispatchLoaded, GraphCompiled
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import counters
from towline_operator.core.runs import added_nodes, building, templates, termination
from towline_operator.core.telemetry import notices, spans

_READ_LATER = ("open", "concurrencyKey", "workers", "archiveAfter", "ttlAfterFinished")


def start(state: State, run: Run) -> None:
    """Compile the graph, or have the engine compile a large one, and go on to build it."""
    event, run.loaded = run.loaded, None
    assert event
    if run.status.notify:
        make_graph = partial(only_notifications, run.status.notify, run.spec.get("workers"))
        _begin(state, run, event, _compile(make_graph, {}))
        return
    run.spec = templates.expand(run.spec, event)
    work = partial(_compile, partial(templates.compile_spec, run.spec, event), run.spec)
    is_large = "packedTasks" in run.spec or len(run.spec.get("tasks") or ()) > slices.COMPILED_TASKS
    if is_large and not _may_be_running(state, event):
        run.compiling = event
        state.commands.append(CompileGraph(run.ref.uid, work))
    else:
        _begin(state, run, event, work())


def compiled(state: State, event: GraphCompiled) -> None:
    if (run := state.runs.get(event.uid)) and run.compiling and not run.status.phase.terminal:
        loaded, run.compiling = run.compiling, None
        run.spec = templates.expand(run.spec, loaded)
        _begin(state, run, loaded, event.result)


def _may_be_running(state: State, event: DispatchLoaded) -> bool:
    """Whether workers may hold jobs of the run. It must then be whole before any of them is heard."""
    return bool(event.nodes) or not state.opened


def _compile(make_graph: Callable[[], Graph], spec: dict[str, Any]) -> CompiledSpec | str:
    """All the work that reads each task of the spec. A text says what is wrong with it."""
    try:
        return CompiledSpec(make_graph(), next(yaml_hints.in_spec(spec), None))
    except Exception as error:  # one user's bad spec must fail only that Dispatch
        return _describe(error)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, Invalid | NewerFormat) else f"it cannot be read: {error!r}"


def _begin(state: State, run: Run, event: DispatchLoaded, result: CompiledSpec | str) -> None:
    if isinstance(result, str):
        termination.reject(state, run, "Invalid", result)
        return
    graph = result.graph
    try:
        run.definition = definitions.of_dispatch(run.ref, graph)
        run.definition.trace, run.definition.sampled = run.trace.id, run.trace.sampled
        run.definition.otel = dict(state.config.otel_variables)
        wire.encode(run.definition)
        if run.status.counters:
            counters.restore(run, event.objects[run.status.counters])
    except Exception as error:
        termination.reject(state, run, "Invalid", _describe(error))
        return
    if result.yaml_warning and not (run.parent or run.status.started_at):
        notices.suspicious_yaml(state, run, result.yaml_warning)
    if run.status.notify:
        event.nodes = [each for each in event.nodes if each.spec.get("task") in graph.ids]
    run.status.phase, run.status.started_at = DispatchPhase.RUNNING, run.status.started_at or state.now
    if _may_be_running(state, event):
        deque(_build(state, run, event, graph), maxlen=0)
    else:
        state.in_slices(run, _build(state, run, event, graph))


def _build(state: State, run: Run, event: DispatchLoaded, graph: Graph) -> slices.Slices:
    """Make the nodes, restore what is on record, and release the first tasks."""
    for count, (source, earlier) in enumerate(event.previous, 1):
        run.previous.setdefault(earlier.spec["task"], []).append((source, earlier))
        if count % slices.SIZE == 0:
            yield
    own = {each.node_id: each for each in event.nodes if 0 <= each.node_id < len(graph.vertices)}
    yield from building.build(state, run, graph, own)
    run.spec = {name: run.spec.get(name) for name in _READ_LATER}
    added = [
        each for each in event.nodes if each.node_id >= len(graph.vertices) and each.spec.get("definition")
    ]
    added_nodes.restore(state, run, added)
    if state.config.after_crash:
        spans.replay(state, run, event.nodes)
    for each in own.values():
        added_nodes.edit(state, run.nodes[each.node_id], each.spec)
    for node in (*run.added.seen_early.values(), *(event.applied or ())):
        added_nodes.seen(state, node)
    run.added.seen_early.clear()
    failed = (n for n in run.tasks if n.flow.recorded and n.phase is NodePhase.FAILED) if event.nodes else ()
    if run.control.cancel or (graph.spec.fail_fast and any(not n.vertex.notification for n in failed)):
        termination.halt(state, run)
    termination.check_deadline(state, run)
    if run.control.halted or event.applied is not None:
        added_nodes.close(state, run)  # at once: a worker may hold a task that follows all others
    elif run.added.open:
        state.commands.append(ListApplied(run.ref, closing=not run.spec["open"]))
    services.stop_unneeded(state, run)
    termination.finish_if_done(state, run)
    state.urgent_runs[run] = None
