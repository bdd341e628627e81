"""`inputs: {PATH: "file:..."}`: files of this machine, which become uploads. `publish` may name some too."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from towline.graph import store_url
from towline.manifest.documents import Location
from towline.manifest.submission import Submission
from towline.protocol import urls

_PLACEHOLDER = store_url("0" * 64, 0)


def local_files(task: Any) -> Iterator[tuple[str, Path]]:
    """Yield (path in the working directory, local file) for each `file:` input of a task."""
    inputs = task.get("inputs") if isinstance(task, dict) else None
    for path, source in inputs.items() if isinstance(inputs, dict) else ():
        if isinstance(source, str) and source.startswith(urls.FILE):
            yield path, Path(urls.local_path(source))


def with_placeholders(spec: Any, folder: Path) -> tuple[Any, list[tuple[Location, str]]]:
    """Copy a spec with placeholder URLs for its local files, so that it can be checked.

    Also returns a problem for each missing file.
    """
    missing: list[tuple[Location, str]] = []

    def replaced(task: Any, at: Location) -> Any:
        files = dict(local_files(task))
        for path, file in files.items():
            if not os.path.exists(folder / file):
                missing.append(((*at, "inputs", path), f"input {path!r}: there is no file {folder / file}"))
        return task | {"inputs": task["inputs"] | dict.fromkeys(files, _PLACEHOLDER)} if files else task

    if isinstance(spec, dict) and isinstance(spec.get("tasks"), list):
        spec = spec | {
            "tasks": [replaced(each, ("spec", "tasks", at)) for at, each in enumerate(spec["tasks"])]
        }
    for field in ("definition", "defaults"):
        if isinstance(spec, dict) and field in spec:
            spec = spec | {field: replaced(spec[field], ("spec", field))}
    return spec, missing


def upload(tasks: Iterable[Any], folder: Path, submission: Submission) -> None:
    """Add the tasks' local files to the submission, and replace each `file:` input with its URL."""
    for task in tasks:
        for path, file in list(local_files(task)):
            task["inputs"][path] = submission.upload(folder / file)
        anchor_targets(task, folder)


def anchor_targets(task: Any, folder: Path) -> None:
    """Make the paths in `publish` absolute, since a worker has a working directory of its own."""
    if isinstance(task, dict) and isinstance(targets := task.get("publish"), dict):
        task["publish"] = {name: anchored(target, folder) for name, target in targets.items()}


def anchored(target: Any, folder: Path) -> Any:
    """A `file:` URL, or a `$concat` that begins with one, with its path made absolute."""
    if isinstance(target, dict) and isinstance(parts := target.get("$concat"), list) and parts:
        return target | {"$concat": [anchored(parts[0], folder), *parts[1:]]}
    if isinstance(target, str) and target.startswith(urls.FILE) and (path := urls.local_path(target)):
        return urls.FILE + os.path.join(folder.absolute(), path)
    return target
