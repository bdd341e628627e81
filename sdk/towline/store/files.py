"""Puts files into a store's directory so that each is whole and on disk, or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def draft_for(target: Path) -> Path:
    """A temporary path beside `target`, to write to before `publish`."""
    _make_directory(target.parent)
    return target.with_name(f"{uuid.uuid4().hex}{PARTIAL}")


def publish(draft: Path, target: Path) -> None:
    """Sync `draft` to disk, and rename it to `target` atomically."""
    _sync(draft)
    draft.replace(target)
    _sync(target.parent)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    draft = draft_for(target)
    try:
        yield draft
        publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write(target: Path, data: bytes) -> None:
    with drafting(target) as draft:
        draft.write_bytes(data)


def link_or_copy(source: Path, target: Path) -> None:
    """Publish `source` as `target`. It may be hard-linked, so it must never change afterwards."""
    with drafting(target) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def names_under(directory: Path, prefix: str) -> list[str]:
    """The published files below `directory / prefix`, relative to `directory`."""
    return sorted(
        os.path.relpath(os.path.join(folder, name), directory)
        for folder, _, files in os.walk(directory / prefix, onerror=_raise_unless_absent)
        for name in files
        if not name.endswith(PARTIAL)
    )


def bytes_under(directory: Path) -> int:
    """The size of the published files below `directory`."""
    total = 0
    for folder, _, files in os.walk(directory, onerror=_raise_unless_absent):
        for name in (name for name in files if not name.endswith(PARTIAL)):
            with suppress(FileNotFoundError):
                total += os.stat(os.path.join(folder, name)).st_size
    return total
