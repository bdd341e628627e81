"""Finds references that lack their `$`. They are valid as plain data, so a task would fail only later."""

from collections.abc import Container, Iterator
from typing import Any

from towline.manifest.documents import Location

_FIELDS_WITH_REFERENCES = ("args", "kwargs", "command", "env", "when")


def find(spec: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    """Yield a warning for each in a valid spec.

    Only a map that names an existing task or parameter counts.
    """
    tasks = spec.get("tasks", ())
    targets: dict[str, Container[str]] = {
        "from": {task["name"] for task in tasks},
        "param": spec.get("parameters", {}),
        "item": ("value", "index"),
    }
    yield from _below(spec.get("result"), ("spec", "result"), targets)
    for position, task in enumerate(tasks):
        for field in task.keys() & _FIELDS_WITH_REFERENCES:
            yield from _below(task[field], ("spec", "tasks", position, field), targets)


def _below(data: Any, at: Location, targets: dict[str, Container[str]]) -> Iterator[tuple[Location, str]]:
    if isinstance(data, list):
        for position, part in enumerate(data):
            yield from _below(part, (*at, position), targets)
    elif isinstance(data, dict) and "$literal" not in data:
        for key, part in data.items():
            is_whole = at[-1] not in ("kwargs", "env") and data.keys() <= {key, "path"}
            if is_whole and isinstance(part, str) and part in targets.get(key, ()):
                yield at, f"{{{key}: {part}}} is plain data; for a reference, write ${key}"
            yield from _below(part, (*at, key), targets)
