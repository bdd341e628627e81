"""What the cache keeps in the store. The operator writes it, and `towline cache` lists and clears it."""

import json

from towline.data import encoded
from towline.protocol import formats
from towline.resources.fields import Status, Time
from towline.resources.node import Record
from towline.store.contents import check_version

ENTRY = "entry"
LATEST = "latest"

_TASK_FOLDER = "task-"


class Entry(Status):
    """One cached outcome. An entry of an earlier release has no task, size or checksum."""

    version: int = formats.CACHE_ENTRY.version
    at: Time
    expires: Time
    objects: list[str]
    record: Record
    task: str | None = None
    size: int | None = None
    checksum: str | None = None


class Latest(Status):
    """The parts of the key under which a task of some name was last cached, to tell why it misses."""

    at: Time
    expires: Time
    run: str
    parts: dict[str, str]


class Summary(Status):
    """A row of `towline cache list`."""

    key: str
    task: str | None = None
    run: str | None = None
    cached_at: Time
    expires_at: Time
    size: int | None = None


def checksum_of(record: Record) -> str:
    return encoded.digest_of(json.dumps([record.result, record.parts, record.files], sort_keys=True).encode())


def parse(data: bytes) -> Entry:
    """Raises `NewerFormat`, and `ValueError` if the entry is damaged."""
    check_version(data, formats.CACHE_ENTRY)
    entry = Entry.model_validate_json(data)
    if entry.checksum not in (None, checksum_of(entry.record)):
        raise ValueError("the entry does not match its checksum")
    return entry


def summary_of(key: str, entry: Entry) -> Summary:
    run = entry.record.reused_from
    return Summary(
        key=key, task=entry.task, run=run, cached_at=entry.at, expires_at=entry.expires, size=entry.size
    )


def task_folder(task: str) -> str:
    """The name of the folder, beside the entries, that holds a task's `Latest`."""
    return _TASK_FOLDER + encoded.digest_of(task.encode(errors="replace"))[:32]


def is_task_folder(folder: str) -> bool:
    return folder.startswith(_TASK_FOLDER)


def is_cleared(folder: str, entry: Entry | None, task: str | None) -> bool:
    """Whether clearing the entries of `task`, or with None all entries, removes this folder."""
    return task is None or folder == task_folder(task) or (entry is not None and entry.task == task)
