"""What differs between two runs: their parameters, their code, and the outcomes of their tasks.

Values are compared in their encoded form, so nothing is unpickled.
"""

import difflib
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from towline.client import item_records, previews
from towline.client.backend import Json
from towline.client.run import Run
from towline.data import encoded
from towline.errors import DamagedData
from towline.graph import Graph
from towline.protocol import limits
from towline.resources.node import NodeStatus, Record

T = TypeVar("T")

ITEMS_LISTED = 100
_SOURCE = "spec.source"
_DIFFED_BYTES = limits.MIB


def between(first: Run[Any], second: Run[Any]) -> Json:
    """Each difference has `a` and `b`, less the one whose run lacks the thing."""
    (graph_a, states_a), (graph_b, states_b) = first.graph_and_states(), second.graph_and_states()
    statuses = [{each.name: each.status for each in states} for states in (states_a, states_b)]
    with first.fetching(verify=False) as fetch_a, second.fetching(verify=False) as fetch_b:
        outcomes = [
            found
            for name, a, b in _paired(*statuses)
            if (found := _outcomes(name, (a, fetch_a), (b, fetch_b)))
        ]
    return {
        "a": first.name,
        "b": second.name,
        "parameters": list(_changed(first.parameters(), second.parameters())),
        "code": list(_code(first, second)),
        "definitions": list(_definitions(graph_a, graph_b)),
        "tasks": outcomes,
    }


def _paired(a: dict[str, T], b: dict[str, T]) -> Iterator[tuple[str, T | None, T | None]]:
    return ((name, a.get(name), b.get(name)) for name in a | b)


def _changed(a: Json, b: Json) -> Iterator[Json]:
    for name in a | b:
        sides = {side: values[name] for side, values in (("a", a), ("b", b)) if name in values}
        # As text, since 1, 1.0 and True are equal in Python.
        if len(sides) == 1 or len({json.dumps(each, sort_keys=True) for each in sides.values()}) > 1:
            yield {"name": name} | sides


def _files(run: Run[Any]) -> dict[str, bytes]:
    spec = run.graph.spec
    files = {_SOURCE: spec.source.encode()} if spec.source else {}
    if spec.bundle:
        try:
            with zipfile.ZipFile(io.BytesIO(run.bytes_of(spec.bundle.digest, spec.bundle.data))) as bundle:
                if sum(each.file_size for each in bundle.infolist()) > limits.UNPACKED_BYTES:
                    raise zipfile.BadZipFile("it is over the limit of its size")
                files |= {each.filename: bundle.read(each) for each in bundle.infolist() if not each.is_dir()}
        except zipfile.BadZipFile as error:
            raise DamagedData(f"the code bundle of {run.name} cannot be read: {error}") from None
    return files


def _code(first: Run[Any], second: Run[Any]) -> Iterator[Json]:
    for name, a, b in _paired(_files(first), _files(second)):
        if a != b:
            paths = (f"{run.name}/{name}" for run in (first, second))
            yield {"file": name, "diff": _unified(a or b"", b or b"", *paths)}
    functions = first.graph.spec.functions, second.graph.spec.functions
    for name, pickled_a, pickled_b in _paired(*functions):
        if encoded.canonical(pickled_a or "") != encoded.canonical(pickled_b or ""):
            yield {"file": f"the pickled function {name}", "diff": None}


def _unified(a: bytes, b: bytes, path_a: str, path_b: str) -> str | None:
    """None unless both are text of a moderate size."""
    if max(len(a), len(b)) > _DIFFED_BYTES or b"\0" in a or b"\0" in b:
        return None
    lines_a, lines_b = (each.decode(errors="replace").splitlines() for each in (a, b))
    return "\n".join(difflib.unified_diff(lines_a, lines_b, path_a, path_b, lineterm="")) or None


def _definitions(a: Graph, b: Graph) -> Iterator[Json]:
    """The fields that differ, of the setup and of the tasks that both runs have."""
    setups = ({"setup": [step.to_json() for step in each.spec.setup]} for each in (a, b))
    yield from ({"task": None} | _previewed(each) for each in _changed(*setups))
    for name in (name for name in a.ids if name in b.ids):
        task_a, task_b = a.vertex(a.ids[name]).task, b.vertex(b.ids[name]).task
        for each in _changed(task_a.to_json(), task_b.to_json()):
            shown = _previewed(each)
            # Equal values may have different pickles.
            if list(_changed({"": shown.get("a")}, {"": shown.get("b")})):
                yield {"task": name} | shown


def _previewed(change: Json) -> Json:
    return {key: value if key == "name" else previews.of_parameter(value) for key, value in change.items()}


_Side = tuple[NodeStatus | None, Callable[[str], Path]]


def _outcomes(name: str, first: _Side, second: _Side) -> Json | None:
    a, b = first[0], second[0]
    is_same = a and b and _identity(a) == _identity(b)
    found: Json = {"name": name} | _sides(a, b)
    if not (a and b and a.items and b.items) or (is_same and a.is_good):
        return None if is_same else found
    items_a, items_b = (
        dict(item_records.records(status, fetch, item_records.warn))
        for status, fetch in ((a, first[1]), (b, second[1]))
    )
    differing = [
        index
        for index in range(max(a.items.total, b.items.total))
        if _identity(items_a.get(index)) != _identity(items_b.get(index))
    ]
    listed = [{"index": at} | _sides(items_a.get(at), items_b.get(at)) for at in differing[:ITEMS_LISTED]]
    return found | {"itemCount": len(differing), "items": listed} if differing or not is_same else None


def _identity(record: Record | None) -> object:
    if record is None:
        return None
    error = record.error.message if record.error and record.phase == "Failed" else None
    return record.phase, encoded.canonical(record.result or ""), record.files, error


def _sides(a: Record | None, b: Record | None) -> Json:
    return {side: _outcome(record) for side, record in (("a", a), ("b", b)) if record}


def _outcome(record: Record) -> Json:
    found: Json = {"phase": record.phase.value}
    if record.phase == "Succeeded":
        found["result"] = previews.of_value(record.result or encoded.NULL)
    elif record.error:
        found["error"] = record.error.message
    if record.files:
        found["files"] = {name: previews.of_value(each) for name, each in record.files.items()}
    return found
