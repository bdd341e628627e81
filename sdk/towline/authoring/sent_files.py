"""Remembers the paths that `towline.files` returned, and uploads those that are passed to a task."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.graph import stored_at
from towline.manifest.submission import Json, Submission
from towline.protocol import references

# A path may be found long before it is passed on. It is known by its identity then, since an equal one may
# mean a file on a shared volume. A `Path` takes no weak references, so one object is kept for each file.
_kept: dict[tuple[Path, Path], Path] = {}
_folders: dict[int, Path] = {}


def remember(paths: list[Path], folder: Path) -> list[Path]:
    """Paths that equal these, and that any task will get as copies. They are relative to `folder`."""
    kept = [_kept.setdefault((folder, each), each) for each in paths]
    _folders.update(dict.fromkeys(map(id, kept), folder))
    return kept


class SentFiles:
    def __init__(self) -> None:
        self.of_body: dict[
            Path, Path
        ] = {}  # those that a workflow's body found, for which equal paths do too

    def includes(self, value: Any) -> bool:
        return isinstance(value, Path) and (id(value) in _folders or value in self.of_body)

    def are_in(self, value: Any) -> bool:
        return bool(_folders) and any(map(self.includes, leaves(value)))

    def encode(self, value: Any, submission: Submission, encode_other: Callable[[Any], str]) -> str:
        """Upload the files in a value, and give its encoded form."""
        if self.includes(value):
            return _encode_file(value, _folders.get(id(value)) or self.of_body[value], submission)
        if not self.are_in(value):
            return encode_other(value)
        if type(value) is list:
            return f"[{','.join(self.encode(each, submission, encode_other) for each in value)}]"
        if type(value) is dict and all(type(key) is str and not key.startswith("$") for key in value):
            pairs = (
                f"{encoded.dumps(k)}:{self.encode(v, submission, encode_other)}" for k, v in value.items()
            )
            return f"{{{','.join(pairs)}}}"
        raise InvalidWorkflow(
            f"a path from towline.files cannot travel in this {type(value).__name__}; "
            "pass it alone, in a list, or in a dict whose keys are names"
        )


def has_files(task: Json) -> bool:
    """Whether one of these paths is among a task's keyword arguments or its items."""
    items = task.get("forEach")
    parts = [
        *task.get("kwargs", {}).values(),
        None if isinstance(items, dict) and "$each" in items else items,
    ]
    texts = (each.target for each in references.find(parts, depth=-1) if each.kind == "$value")
    markers = (marker for text in texts for marker in encoded.markers(json.loads(text)))
    return any(kind == encoded.STORED and body["format"] == encoded.INPUT for kind, body in markers)


def _encode_file(path: Path, folder: Path, submission: Submission) -> str:
    source = folder / path
    body = json.loads(str(stored_at(submission.upload(source))))[encoded.STORED]
    if path.is_absolute() or ".." in path.parts or not path.parts:  # no task's directory holds that path
        path = Path(body["digest"][:12], os.path.basename(os.path.abspath(source)))
    return encoded.dumps(
        {encoded.STORED: body | {"format": encoded.INPUT, "kind": body["format"], "path": str(path)}}
    )


def leaves(value: Any) -> Iterator[Any]:
    """All that is in a value's plain lists, tuples and dicts, at any depth."""
    stack, seen = [value], set()
    while stack:
        if type(value := stack.pop()) not in (list, tuple, dict):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            stack.extend(reversed(value.values() if type(value) is dict else value))
