"""Local files that an input names through references, such as `{$concat: ["file:data/", {$item: value}]}`."""

import glob
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from towline.data import encoded, globs
from towline.errors import InvalidWorkflow
from towline.manifest import graph_limits
from towline.manifest.submission import Json, Submission
from towline.protocol import combinations, references, urls
from towline.protocol.references import BadReference, Reference

_UNKNOWN = {"$from": "-"}


class _Unknown(Exception):
    """The value depends on a task's result."""


def upload(submission: Submission, folder: Path, users: Iterable[Json] = ()) -> None:
    """Send each such file along, and list it in its task's `localFiles`.

    `users` are the specs of Dispatches and templates, which may give a template other parameters.
    """
    spec = submission.spec
    own = spec.get("parameters", {}) | dict.fromkeys(spec.get("requiredParameters", ()), _UNKNOWN)
    uses = [each for user in users for each in _uses(user, submission.dispatch["metadata"].get("name"))]
    for given in uses or [{}]:
        _upload(spec | {"parameters": own | given}, folder, submission)
    upload_for_nodes(
        submission.nodes, spec | {"parameters": submission.inherited_parameters | own}, folder, submission
    )


def upload_for_nodes(nodes: dict[str, Json], spec: Json, folder: Path, submission: Submission) -> None:
    """As `upload`, for the Nodes of a run with this spec."""
    definitions = {name: each["definition"] for name, each in nodes.items() if "definition" in each}
    tasks = [each | {"name": name} for name, each in definitions.items()]
    _upload(spec | {"tasks": tasks}, folder, submission)
    for task in (each for each in tasks if "localFiles" in each):
        definitions[task["name"]]["localFiles"] = task["localFiles"]


def _upload(spec: Json, folder: Path, submission: Submission) -> None:
    for task, url, path in find(spec, folder):
        task.setdefault("localFiles", {})[url] = submission.upload(path)


def _uses(spec: Json, template: str | None) -> Iterator[Json]:
    """The parameters that each use of a template in `spec` gives it."""
    if template and spec.get("template") == template:
        yield spec.get("parameters", {})
    for task in spec.get("tasks", ()):
        if template and task.get("template") == template:
            yield {
                name: _UNKNOWN if any(references.find(value)) else value
                for name, value in task.get("kwargs", {}).items()
            }


def find(spec: Json, folder: Path) -> Iterator[tuple[Json, str, Path]]:
    """Yield each task, a URL that it may need, and its file. A missing one raises `InvalidWorkflow`."""
    parameters, common = spec.get("parameters", {}), spec.get("defaults", {}).get("inputs", {})
    for task in spec.get("tasks", ()):
        for name, source in (common | task.get("inputs", {})).items():
            if references.key_of(source) and "file" not in source:
                graph_limits.check_items({"tasks": [task], "parameters": parameters})
                for url in _urls(source, task.get("forEach"), parameters, folder):
                    if not os.path.exists(path := folder / urls.local_path(url)):
                        raise InvalidWorkflow(
                            f"task {task['name']!r}: input {name!r}: there is no file {path}"
                        )
                    yield task, url, path


def _urls(source: Any, for_each: Any, parameters: Json, folder: Path) -> list[str]:
    parts = source.get("$concat", [source])
    if (first := _text(parts[0], parameters) if parts else "") is not None and not urls.FILE.startswith(
        first[:5]
    ):
        return []  # a bucket's URL, for any item
    try:
        uses_item = any(each.kind == "$item" for each in references.find(source))
        items = enumerate(_items(for_each, parameters)) if uses_item else [None]
        found = [references.as_text(_value(source, parameters, item)) for item in items]
    except _Unknown:
        found = _matching([_text(part, parameters) for part in parts], folder)
    except BadReference:  # the task will fail, and say so
        return []
    return [url for url in dict.fromkeys(found) if url.startswith(urls.FILE)]


def _matching(parts: list[str | None], folder: Path) -> list[str]:
    """The URL of each file that the unknown parts, None, could select."""
    pattern = "".join("*" if part is None else glob.escape(part) for part in parts)
    if not pattern.startswith(urls.FILE):
        return []
    path = urls.local_path(pattern)
    return [
        pattern.removesuffix(path) + each for each in globs.spelt_matches(path.replace("**", "*"), folder)
    ]


def _text(template: Any, parameters: Json) -> str | None:
    try:
        return references.as_text(_value(template, parameters))
    except (_Unknown, BadReference):
        return None


def _items(for_each: Any, parameters: Json) -> list[Any]:
    if kind := combinations.kind_of(for_each):
        lists = [_items(each, parameters) for each in for_each[kind]]
        lengths = list(map(len, lists))
        indexes = range(combinations.count(kind, lengths))
        return [
            list(map(list.__getitem__, lists, combinations.positions(kind, lengths, each)))
            for each in indexes
        ]
    if isinstance(for_each, dict) and for_each.keys() == {"range"}:
        count = _value(for_each["range"], parameters)
        return list(range(count)) if type(count) is int else []
    if isinstance(for_each, dict) and "$each" in for_each:
        raise _Unknown
    return found if isinstance(found := _value(for_each, parameters), list) else []


def _value(template: Any, parameters: Json, item: tuple[int, Any] | None = None) -> Any:
    def resolve(reference: Reference) -> Any:
        if reference.kind == "$param":
            whole = _value(parameters.get(reference.target, _UNKNOWN), parameters)
        elif reference.kind == "$item" and item:
            whole = item[reference.target == "value"]
        elif reference.kind != "$value" or next(encoded.markers(whole := json.loads(reference.target)), None):
            raise _Unknown
        return references.pick(whole, reference.path)

    return references.substitute(template, resolve)
