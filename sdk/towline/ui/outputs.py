"""A run's results and files, for the page. Nothing is unpickled: a note stands for each pickle."""

import json
import tempfile
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

from towline.client import previews
from towline.client.backend import Backend, Json, Snapshot, read_object
from towline.client.downloads import files_of
from towline.client.run_parameters import ParameterReader
from towline.data import archives, encoded
from towline.errors import DamagedData, NotFound, TowlineError
from towline.profile.history import History, TaskHistory
from towline.profile.jobs import JobSummary
from towline.protocol import limits
from towline.resources.node import Record, Segment
from towline.text import byte_size
from towline.ui.cache import LruCache

DOWNLOAD_BYTES = 256 * limits.MIB  # the browser holds the file in memory
_FETCHED_BYTES = limits.MIB
_SHOWN_CHARS = 20_000
_ONE_LINE = 80


def shown(value: Any) -> str:
    """Text as it is, and other plain data as JSON."""
    if not isinstance(value, str):
        line = json.dumps(value, ensure_ascii=False)
        value = line if len(line) <= _ONE_LINE else json.dumps(value, ensure_ascii=False, indent=2)
    return limits.head(value, _SHOWN_CHARS)


class Outputs:
    def __init__(self, backend: Backend, history: History) -> None:
        self._backend, self._history = backend, history
        self._segments = LruCache[Segment](4)

    def _value(self, owner: Snapshot, text: str) -> Json:
        tree = json.loads(text)
        stored = tree[encoded.STORED] if encoded.marker_of(tree) == encoded.STORED else {}
        if stored.get("format") == "json" and stored["size"] <= _FETCHED_BYTES:
            try:
                tree = json.loads(read_object(self._backend, owner, stored["digest"]))
            except (TowlineError, ValueError) as error:
                return {"text": f"It cannot be read from the store: {error}", "isWhole": False}
        text = shown(previews.of_tree(tree))
        is_plain = all(marker == encoded.LITERAL for marker, _ in encoded.markers(tree))
        return {"text": text, "isWhole": is_plain and len(text) < _SHOWN_CHARS}

    def _record(self, task: TaskHistory, job: JobSummary | None) -> Record:
        if job is None or job.index is None:
            return task.state.status
        if (digest := job.segment) is None:  # it is still running
            return Record(phase=job.phase)

        def read() -> Segment:
            try:
                return Segment.model_validate_json(read_object(self._backend, task.snapshot, digest))
            except ValueError:
                raise DamagedData(f"the object {digest}, which holds records of items, is damaged") from None

        return self._segments.get_or_create(digest, read).records[job.index]

    def _files(self, jobs: list[tuple[TaskHistory, JobSummary]], limit: int) -> Json:
        def each_file() -> Iterator[Json]:
            for task, job in jobs:
                for name, marker in files_of(self._record(task, job)) if job.files else ():
                    is_directory = marker["format"] == archives.DIRECTORY
                    own_name = Path(task.vertex.task.outputs.get(name, name)).name or name
                    yield self._address(task, job) | {
                        "name": name,
                        "savedAs": f"{own_name}.tar" if is_directory else own_name,
                        "size": byte_size(marker["size"]),
                        "isTooLarge": marker["size"] > DOWNLOAD_BYTES,
                    }

        return {"files": list(islice(each_file(), limit)), "fileCount": sum(job.files for _, job in jobs)}

    def _address(self, task: TaskHistory, job: JobSummary) -> Json:
        child = None if task.dispatch == self._history.snapshot.name else task.dispatch
        return {"task": task.state.name, "index": job.index, "child": child}

    @cached_property
    def _parameters(self) -> dict[str, str]:
        found = ParameterReader(self._backend).read(self._history.snapshot)
        return {name: shown(value) for name, value in found.items()}

    def of_run(self, limit: int) -> Json:
        """Its files include those of its child runs."""
        history, run = self._history, self._history.snapshot
        jobs = [(task, job) for task in history.tasks for job in task.jobs if job.files or job.child]
        children = [(task, job) for task, job in jobs if job.child and task.dispatch == run.name]
        return self._files(jobs, limit) | {
            "parameters": self._parameters,
            "result": run.status.result and self._value(run, run.status.result),
            "children": [
                self._address(task, job) | {"name": job.child, "phase": job.phase.value}
                for task, job in children[:limit]
            ],
            "childCount": len(children),
        }

    def of_task(self, task: TaskHistory, item: JobSummary | None, limit: int) -> Json:
        record = self._record(task, item)
        result = record.result if record.is_good else None
        files = self._files([(task, job) for job in ([item] if item else task.jobs)], limit)
        return files | {"result": result and self._value(task.snapshot, result)}

    def open_file(self, task: TaskHistory, item: JobSummary | None, name: str) -> IO[bytes]:
        has_files = item or not task.state.status.items
        if not has_files or (marker := dict(files_of(self._record(task, item))).get(name)) is None:
            raise NotFound(f"{task.label} has no file {name!r}")
        if marker["size"] > DOWNLOAD_BYTES:
            raise TowlineError(
                f"the page gives files of up to {byte_size(DOWNLOAD_BYTES)}; use towline download"
            )
        with tempfile.TemporaryDirectory(prefix="towline-") as directory:
            return self._backend.fetch(task.snapshot, marker["digest"], Path(directory)).open("rb")
