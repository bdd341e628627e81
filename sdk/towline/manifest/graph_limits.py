"""Checks the limits on a whole graph early: edges before it is parsed, and items before it runs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.graph import too_many_edges, unpack_tasks
from towline.manifest.decoding import Unreadable
from towline.protocol import combinations, limits, references
from towline.resources.dispatch import Payload
from towline.resources.problems import Invalid

_TASK = ["spec", "tasks", None]  # the keys that lead to a task; a list's item has none


def check_edges(data: bytes, loader: Any) -> None:
    """Raise `Unreadable` for too many edges.

    This counts parser events, because building the document takes several times longer.
    """
    if sum(map(data.count, (b",", b"- ", b"[", b"$from"))) <= limits.EDGES:
        return
    with suppress(yaml.YAMLError):  # the full parse reports the error
        edges = 0
        for line, parents in _parents_of_tasks(loader(data)):
            edges = edges + parents if line else 0
            if edges > limits.EDGES:
                raise Unreadable(line, f"spec: {too_many_edges(edges)}")


def _parents_of_tasks(parser: Any) -> Iterator[tuple[int, int]]:
    """The line of each task, and how many others it names. A line of 0 begins another document."""
    keys: list[str | None] = []  # for each open collection, the key whose value is being read
    is_map: list[bool] = []
    names: set[str] = set()
    for event in iter(parser.get_event, None):
        kind = type(event)
        if kind is yaml.ScalarEvent or kind is yaml.AliasEvent:
            if not keys:
                continue
            if is_map[-1] and keys[-1] is None:
                keys[-1] = getattr(event, "value", "")
                continue
            is_parent = keys[-1] == "$from" and "$literal" not in keys and "options" not in keys
            if kind is yaml.ScalarEvent and (is_parent or (len(keys) == 5 and keys[3] == "dependsOn")):
                names.add(event.value)
            keys[-1] = None
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if keys == _TASK:
                names.clear()
            keys.append(None)
            is_map.append(kind is yaml.MappingStartEvent)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            del keys[-1], is_map[-1]
            if keys == _TASK:
                yield event.start_mark.line + 1, len(names)
            if keys:
                keys[-1] = None
        elif kind is yaml.DocumentStartEvent:
            yield 0, 0


def check_items(spec: dict[str, Any]) -> None:
    """Raise `InvalidWorkflow` if a spec, with its parameters set, is sure to have too many items."""
    # The retry of an invalid Dispatch has not been compiled. The operator says what is wrong with it.
    with suppress(Invalid, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        _check_items(spec)


def _check_items(spec: dict[str, Any]) -> None:
    packed = spec.get("packedTasks")
    listed = unpack_tasks(Payload.model_validate(packed)) if packed else spec.get("tasks", ())
    if_skipped = spec.get("defaults", {}).get("ifSkipped", "run")
    tasks = {
        task["name"]: task
        for task in listed
        if task.get("when") in (None, True)
        and task.get("runIf", "succeeded") == "succeeded"
        and task.get("ifSkipped", if_skipped) == "run"
    }
    counts: dict[str, int] = {}
    for name in tasks:
        followers, items = [], None
        while name in tasks and name not in counts:
            followers.append(name)
            counts[name] = 0  # marks it as visited, in case of a cycle
            items = tasks[name].get("forEach")
            name = items.get("$each") if isinstance(items, dict) else None
        count = counts[name] if name in counts else _count(items, spec.get("parameters", {}))
        if count > limits.ITEMS:
            raise InvalidWorkflow(
                f"task {followers[-1]!r} has {count:,} items; the limit is {limits.ITEMS:,}"
            )
        counts |= dict.fromkeys(followers, count)
    if (total := sum(counts.values())) > limits.ITEMS_IN_ALL:
        raise InvalidWorkflow(
            f"the tasks have {total:,} items in all, which is over the limit of {limits.ITEMS_IN_ALL:,}; "
            "split the work among several runs or child workflows"
        )


def _count(items: Any, parameters: dict[str, Any]) -> int:
    if kind := combinations.kind_of(items):
        return combinations.count(kind, [_count(each, parameters) for each in items[kind]])
    if isinstance(items, dict) and items.keys() == {"range"}:
        count = encoded.scalar_of(_known(items["range"], parameters))
        return max(count, 0) if type(count) is int else 0
    return encoded.length_of(_known(items, parameters)) or 0


def _known(template: Any, parameters: dict[str, Any]) -> Any:
    """The parsed value of a template, or None if it depends on a task's result."""
    key = references.key_of(template)
    if key == "$literal":
        return template[key]
    if key in ("$param", "$value"):
        whole = (
            _known(parameters[template[key]], parameters) if key == "$param" else json.loads(template[key])
        )
        with suppress(references.BadReference):
            return references.pick(whole, tuple(template.get("path", ())))
    return None if key else template
