"""Reads a manifest file and checks it, giving each problem its file and line."""

import ast
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from towline.graph import compile_graph, templates
from towline.manifest import documents, inputs, object_meta, reference_typos, template_uses
from towline.manifest.contents import Manifest
from towline.manifest.decoding import Unreadable
from towline.manifest.documents import Document, Location, Place, Remark
from towline.manifest.submission import Submission
from towline.protocol import limits
from towline.resources.node import NodeSpec
from towline.resources.pool import WorkerPoolSpec
from towline.resources.problems import Invalid, validate
from towline.resources.template import DispatchTemplateSpec

# Fields that take any JSON. In the others the schema gives the type, so `stealable: no` needs no warning.
_FREE_FORM = frozenset(
    ("parameters", "args", "kwargs", "command", "env", "when", "forEach", "result", "options")
)
_DURATIONS: tuple[str, ...] = (
    "timeout",
    "backoff",
    "maxBackoff",
    "expectedDuration",
    "idleTimeout",
    "pendingTimeout",
)
_DURATIONS += ("maxLifetime", "cacheTtl", "archiveAfter", "ttlAfterFinished", "sleep")


def read(file: str, *, syntax: str = "warning", dispatch: str | None = None) -> Manifest:
    """Read a path, or standard input for "-".

    `syntax` is the severity of a syntax error in `spec.source`: the workers' Python may be newer than this.
    `dispatch` is for the Nodes that name none.
    """
    manifest = Manifest("<stdin>" if file == "-" else file)
    try:
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as stream:
            data = stream.read(limits.UNPACKED_BYTES + 1)
        if len(data) > limits.UNPACKED_BYTES:
            raise Unreadable(0, f"it is larger than the limit of {limits.UNPACKED_BYTES >> 20} MiB")
        found = [item for document in documents.parse(data) for item in _list_items(document)]
    except OSError as error:
        manifest.add(0, f"it cannot be read: {error.strerror}")
    except Unreadable as error:
        manifest.add(error.line, str(error))
    else:
        for document in found:
            if dispatch:
                _name_dispatch(document.data, dispatch)
            _check(manifest, document, syntax)
        if manifest.is_valid:
            _check_nodes(manifest)
            _check_names(manifest)
            manifest.check_uses(template_uses.by_name(manifest.templates))
        if not found:
            manifest.add(0, "it is empty; it needs a Dispatch")
    return manifest


def _name_dispatch(data: Any, dispatch: str) -> None:
    is_node = isinstance(data, dict) and data.get("kind") == "Node"
    if is_node and isinstance(spec := data.get("spec"), dict) and spec.get("dispatch") is None:
        spec["dispatch"] = dispatch


def _list_items(document: Document) -> list[Document]:
    """The items of a `kind: List`, which `kubectl get -o yaml` prints."""
    data = document.data
    if not (isinstance(data, dict) and data.get("kind") == "List" and isinstance(data.get("items"), list)):
        return [document]
    return [
        Document(
            item,
            document.place(("items", position)),
            [r._replace(location=r.location[2:]) for r in document.remarks if r.location[1:2] == (position,)],
        )
        for position, item in enumerate(data["items"])
    ]


def _check(manifest: Manifest, document: Document, syntax: str) -> None:
    if not isinstance(document.data, dict):
        manifest.add(document.root.line, "this is not a resource: it needs apiVersion, kind, metadata, spec")
        return
    document.data = data = _without_nulls(document.data)
    problems = object_meta.problems(data)
    if data.get("kind") == "DispatchSchedule":
        manifest.schedules.append(document)
        spec = data.get("spec", {})
        problems += _spec_problems(data["kind"], spec) or list(_fractional_durations(spec, ("spec",)))
        _check_source(manifest, document, syntax, ("spec", "dispatch"))
    elif data.get("kind") in object_meta.KINDS:
        kinds = {"Dispatch": manifest.dispatches, "WorkerPool": manifest.pools, "Node": manifest.nodes}
        kinds |= {"DispatchTemplate": manifest.templates}
        kinds[data["kind"]].append(document)
        spec, missing = inputs.with_placeholders(data.get("spec", {}), manifest.folder)
        problems += missing
        problems += _spec_problems(data["kind"], spec) or list(_fractional_durations(spec, ("spec",)))
        _check_source(manifest, document, syntax)
        if data["kind"] in ("Dispatch", "DispatchTemplate") and not problems:
            for location, text in reference_typos.find(spec):
                manifest.add(document.place(location).line, text, "warning")
    for location, text in problems:
        manifest.add(document.place(location).line, text)
    faulty = {location for location, _ in problems}
    for remark in document.remarks:
        if remark.loses_data:
            manifest.add(remark.line, remark.text)
        elif _is_worth_a_warning(remark, faulty):
            manifest.add(remark.line, remark.text, "warning")


def _is_worth_a_warning(remark: Remark, faulty: set[Location]) -> bool:
    if remark.is_null:
        return bool(_FREE_FORM.intersection(remark.location[:-1]))
    return remark.location in faulty or bool(_FREE_FORM.intersection(remark.location))


def _check_nodes(manifest: Manifest) -> None:
    """Check that the file's Nodes can be added to the Dispatch in the same file, if it has one."""
    dispatches = {each.data["metadata"].get("name"): each.data["spec"] for each in manifest.dispatches}
    taken = {(name, task["name"]) for name, spec in dispatches.items() for task in spec.get("tasks", ())}
    for node in manifest.nodes:
        spec = node.data["spec"]
        name, task, line = spec["dispatch"], spec["task"], node.place(("spec", "task")).line
        if "definition" not in spec:
            manifest.add(line, f"the Node of task {task!r} needs spec.definition, which says what to run")
        elif (name, task) in taken:
            manifest.add(line, f"task {task!r}: another task has the same name")
        elif dispatches and name not in dispatches:
            manifest.add(line, f"task {task!r} is for the Dispatch {name!r}, which is not in this file")
        elif dispatches and not dispatches[name].get("open"):
            manifest.add(line, f"task {task!r} is a Node, so the Dispatch {name!r} needs `open: true`")
        taken.add((name, task))


def _check_names(manifest: Manifest) -> None:
    for documents_of_kind in (manifest.templates, manifest.schedules):
        seen = set()
        for each in documents_of_kind:
            if (name := each.data["metadata"]["name"]) in seen:
                text = f"another {each.data['kind']} in this file is named {name!r}"
                manifest.add(each.place(("metadata", "name")).line, text)
            seen.add(name)


def _without_nulls(data: Any) -> Any:
    """The API server drops a field of the schema that is null, such as an `args:` with nothing under it."""
    if isinstance(data, list):
        return [_without_nulls(item) for item in data]
    if not isinstance(data, dict):
        return data
    kept = {key: value for key, value in data.items() if value is not None}
    return {key: value if key in _FREE_FORM else _without_nulls(value) for key, value in kept.items()}


def _spec_problems(kind: str, spec: Any) -> list[tuple[Location, str]]:
    try:
        if kind == "Node":
            validate(NodeSpec, spec, ("spec",), "spec")
            if problem := limits.oversized(limits.stored_size(spec), limits.NODE_SPEC_BYTES):
                return [(("spec",), problem)]
        elif kind == "DispatchSchedule":
            from towline.manifest import schedules  # a plain run need not load its model

            schedules.check(spec)
        elif kind == "WorkerPool":
            validate(WorkerPoolSpec, spec, ("spec",), "spec")
        else:
            if kind == "DispatchTemplate":
                validate(DispatchTemplateSpec, Submission({"spec": spec}).checkable()[0], ("spec",))
                spec = templates.as_dispatch(spec)
            submission = Submission({"spec": spec})
            compile_graph(*submission.checkable())
            submission.check_size()
    except Invalid as invalid:
        return invalid.problems
    return []


def _fractional_durations(data: Any, at: Location) -> Iterator[tuple[Location, str]]:
    """The API server takes a duration as text or as whole seconds."""
    for key, value in (
        data.items() if isinstance(data, dict) else enumerate(data if isinstance(data, list) else ())
    ):
        if key in _DURATIONS and isinstance(value, float):
            yield (*at, key), f"{key}: a fraction needs its unit; write {value}s"
        elif key not in _FREE_FORM and key not in ("template", "custom", "capacity"):
            yield from _fractional_durations(value, (*at, key))


def _check_source(manifest: Manifest, document: Document, severity: str, at: Location = ("spec",)) -> None:
    spec = document.data
    for key in at:
        spec = spec.get(key) if isinstance(spec, dict) else None
    if not isinstance(spec, dict) or not isinstance(source := spec.get("source"), str):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(ast.parse(source), "spec.source", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        number = getattr(error, "lineno", None) or 1
        place: Place = document.place((*at, "source"))
        text = f"spec.source, line {number}: {type(error).__name__}: {getattr(error, 'msg', error)}"
        manifest.add(place.line + number if place.is_block else place.line, text, severity)
