"""Fetches the files that tasks have left: their outputs, and the kept directories of failed attempts."""

import json
import logging
import os
import shutil
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from towline.client import item_records
from towline.data import archives, encoded
from towline.errors import DamagedData, NotFound, TowlineError
from towline.resources.node import Record
from towline.store import files

if TYPE_CHECKING:
    from towline.client.run import Run

KEPT_WORKDIR = "failed-workdir"
_BIDI_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


class _File(NamedTuple):
    run: "Run[Any]"
    marker: dict[str, Any]
    target: Path
    own_name: Path | None  # a second name for it: the one that it had in the task's directory


def download(run: "Run[Any]", directory: Path, task: str | None, force: bool) -> list[Path]:
    if task is not None:
        run.vertex(task)
    damage: list[str] = []
    found = list(_files(run, directory, task, damage.append))
    if twice := [target for target, count in Counter(each.target for each in found).items() if count > 1]:
        raise TowlineError(f"two tasks have files that would be {twice[0]}; download each task by itself")
    for target in filter(None, (path for each in found for path in (each.target, each.own_name))):
        if os.path.lexists(target) and not force:
            raise TowlineError(f"{target} exists; choose another directory, or use --force to replace it")
    for each in found:
        try:
            _write(each, directory)
        except (DamagedData, NotFound) as error:
            damage.append(f"{each.target}: {error}")
        except (OSError, archives.BadArchive) as error:
            reason = getattr(error, "strerror", None) or error
            raise TowlineError(f"{each.target} cannot be written: {reason}") from None
    if damage:
        more = f" (and {len(damage) - 1:,} more)" if len(damage) > 1 else ""
        raise DamagedData(f"{damage[0]}{more}; all that could be read is in {directory}")
    return [each.target for each in found]


def _files(
    run: "Run[Any]", directory: Path, task: str | None, on_damage: item_records.OnDamage
) -> Iterator[_File]:
    """Yield each file with its target, DIRECTORY/TASK[/INDEX]/NAME.

    A child run's files go below the task that returned it.
    """
    pending = [(run, directory, task)]
    while pending:
        run, directory, task = pending.pop()
        with run.fetching(verify=False) as fetch:
            run.status()
            graph, states = run.graph_and_states()
            for state in (each for each in states if task in (None, each.name)):
                own = (
                    _own_names(graph.vertex(graph.ids[state.name]).task.outputs)
                    if state.name in graph.ids
                    else {}
                )
                for index, record in item_records.records(state.status, fetch, on_damage):
                    folder = directory / _safe_path(state.name) / ("" if index is None else str(index))
                    for name, marker in files_of(record):
                        is_renamed = name in own and marker["format"] == archives.FILE
                        yield _File(
                            run, marker, folder / _safe_path(name), folder / own[name] if is_renamed else None
                        )
                    if record.child:
                        try:
                            pending.append(
                                (type(run)(run.backend, run.backend.find(record.child.name)), folder, None)
                            )
                        except NotFound:
                            if record.phase.terminal and record.is_good:
                                _warn_deleted(record.child.name, state.name)


def _own_names(outputs: dict[str, str]) -> dict[str, Path]:
    """The name that each output has in its task's directory, where no other output is in the way of it."""
    own = {name: _safe_path(Path(path).name) for name, path in outputs.items()}
    taken = Counter(
        [*own.values(), Path(KEPT_WORKDIR), *(Path(_safe_path(name).parts[0]) for name in outputs)]
    )
    return {name: path for name, path in own.items() if taken[path] == 1}


def _warn_deleted(child: str, task: str) -> None:
    logging.getLogger("towline").warning(
        "the child run %s of task %r was deleted, with its files", child, task
    )


def files_of(record: Record) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the marker of each file of a plain task or an item."""
    texts = dict(record.files or {})
    if record.error and record.error.workdir and not record.is_good:
        texts[KEPT_WORKDIR] = record.error.workdir
    return ((name, json.loads(text)[encoded.STORED]) for name, text in texts.items())


def _safe_path(name: str) -> Path:
    """A relative path for any name. Slashes make folders, but the path never leads upwards."""
    parts = ["".join(map(_escape_control, part)) for part in name.split("/")]
    return Path(quote(name, safe="").replace(".", "%2E")) if {"", ".", ".."} & set(parts) else Path(*parts)


def _escape_control(character: str) -> str:
    """Percent-encode a character that could control a terminal or break a line of a listing."""
    is_control = unicodedata.category(character) in ("Cc", "Zl", "Zp") or character in _BIDI_CONTROLS
    return quote(character) if is_control else character


def _write(file: _File, directory: Path) -> None:
    if not file.target.parent.resolve().is_relative_to(directory.resolve()):
        raise archives.LeadsOut("a link on the way leads out of the directory")
    file.target.parent.mkdir(parents=True, exist_ok=True)
    with file.run.fetching() as fetch, tempfile.TemporaryDirectory(dir=file.target.parent) as scratch:
        draft, marker = Path(scratch, "draft"), file.marker
        executable = bool(marker.get("executable"))
        archives.unpack(fetch(marker["digest"]), marker["format"], draft, executable=executable)
        if file.target.is_dir() and not file.target.is_symlink():
            shutil.rmtree(file.target)
        file.target.unlink(missing_ok=True)
        draft.replace(file.target)
        if file.own_name:
            files.link_or_copy(file.target, file.own_name)
