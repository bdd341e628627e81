"""Makes tasks of a run's `notify`. They have no edges: the scheduler releases each when its event happens."""

from contextlib import suppress
from typing import Any

from towline.graph.model import Graph, Vertex
from towline.protocol.source_index import SourceIndex
from towline.resources.dispatch import DispatchSpec
from towline.resources.notification import Notification
from towline.resources.pool import WorkerPoolSpec
from towline.resources.problems import Invalid, validate
from towline.resources.task import Retries, Task

_ERROR_RETRIES = 4
_TIMEOUT = 30.0
_NAME_CHARS = 200


def add_notifications(graph: Graph) -> None:
    """Add, for each entry, a task for the run's end and one for each approval. Raises `Invalid`."""
    approvals = [vertex for vertex in graph.vertices if vertex.task.approval]
    for position, entry in enumerate(graph.spec.notify):
        name = f"notify-{position + 1}"
        wanted: list[tuple[str, Vertex | None]] = [(name, None)] if set(entry.on) - {"approval"} else []
        for each in approvals if "approval" in entry.on else ():
            suffix = each.task.name if len(each.task.name) <= _NAME_CHARS else each.id
            wanted.append((f"{name}-{suffix}", each))
        for name, approval in wanted:
            if name in graph.ids or name in graph.groups:
                text = f"notify needs the name {name!r} for a task of its own; rename yours"
                raise Invalid([(("spec", "notify", position), text)])
            _add(graph, name, entry, approval)


def _add(graph: Graph, name: str, entry: Notification, approval: Vertex | None) -> None:
    source = entry.url_from
    task = Task.model_construct(
        name=name,
        run_if="always",  # so a timeout or `failFast` does not cancel it, and a retry does not reuse it
        env={"urlFrom": {"$secret": {"name": source.secret, "key": source.key}}} if source.secret else {},
        retries=validate(
            Retries, {"onError": _ERROR_RETRIES} | (entry.retries.to_json() if entry.retries else {})
        ),
        timeout=_TIMEOUT,
        pool=pool_of(graph, entry),
    )
    vertex = Vertex(len(graph.vertices), task, epilogue=True, notification=entry)
    vertex.secrets = (source.secret,) if source.secret else ()
    vertex.announces = approval.id if approval else None
    graph.ids[name] = vertex.id
    graph.vertices.append(vertex)
    graph.notifications.setdefault(vertex.announces, []).append(vertex.id)


def pool_of(graph: Graph, entry: Notification) -> str | None:
    return entry.pool or graph.defaults.get("pool")


def failure_entries(raw_spec: dict[str, Any]) -> list[Notification]:
    """Of a spec that may be invalid, the entries that can tell of its failure, each with its pool."""
    defaults = raw_spec.get("defaults")
    fields = {"open": True, "notify": raw_spec.get("notify") or []}
    fields["defaults"] = {"pool": defaults.get("pool") if isinstance(defaults, dict) else None}
    try:
        spec = validate(DispatchSpec, fields)
    except Invalid:
        return []
    pool = spec.defaults and spec.defaults.pool
    return [
        each.model_copy(update={"pool": each.pool or pool}) for each in spec.notify if "failed" in each.on
    ]


def only_notifications(entries: list[Notification], raw_workers: Any) -> Graph:
    """The graph of a run that could not start."""
    spec = DispatchSpec.model_construct(notify=entries)
    with suppress(Invalid):  # that may be why, and then the default pool has to do
        spec.workers = None if raw_workers is None else validate(WorkerPoolSpec, raw_workers)
    graph = Graph(spec, SourceIndex(None), [], {})
    add_notifications(graph)
    graph.order = [vertex.id for vertex in graph.vertices]
    return graph
