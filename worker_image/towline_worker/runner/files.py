"""Puts a task's input files into its working directory, and collects its outputs from there."""

import dataclasses
import json
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from towline.data import archives, encoded, globs, values

NOT_SENT = "a task starts in an empty directory"
_SEARCHED_PARTS = 10_000


class MissingOutput(Exception):
    pass


def inside(directory: str, path: str) -> Path:
    """Resolve `path`, and raise `LeadsOut` if it is outside `directory`, which must be a resolved path."""
    found = Path(os.path.realpath(os.path.join(directory, path)))
    if not found.is_relative_to(directory):
        raise archives.LeadsOut("it leads out of the working directory")
    return found


def stage(files: dict[str, str], fetched: dict[str, str], directory: str, fetch: values.Prefetcher) -> None:
    """Copy the input files from the worker's cache into `directory`, where the task may change them.

    `files` are encoded values, and `fetched` are the paths of what came from URLs.
    """
    fetch.expect([digest for text in files.values() for digest in encoded.stored_objects(text)])
    for path in sorted(
        files | fetched, key=lambda each: Path(each).parts
    ):  # a directory before what goes into it
        try:
            if path in fetched:
                _copy(Path(fetched[path]), inside(directory, path))
            else:
                _place(json.loads(files[path]), inside(directory, path), fetch)
        except FileExistsError:
            raise values.BadValue(f"the input {path!r} cannot be staged: another is in its place") from None
        except (archives.BadArchive, values.BadValue, OSError) as error:
            raise values.BadValue(f"the input {path!r} cannot be staged: {error}") from None


def stage_argument(body: dict[str, Any], directory: str, fetch: values.Prefetcher) -> None:
    """Stage a file of `towline.files`. A task may be given it twice, or be given its directory too."""
    path, marker = body["path"], encoded.dumps({encoded.STORED: body | {"format": body["kind"]}})
    target = Path(directory, path)
    if not os.path.lexists(target):
        stage({path: marker}, {}, directory, fetch)
    elif body["kind"] == archives.DIRECTORY and target.is_dir():  # it may hold only some of its files
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            stage({path: marker}, {}, scratch, fetch)
            _move_missing(Path(scratch, path), target)


def _move_missing(source: Path, target: Path) -> None:
    for each in list(source.iterdir()):
        if not os.path.lexists(there := target / each.name):
            each.rename(there)
        elif each.is_dir() and there.is_dir() and not (each.is_symlink() or there.is_symlink()):
            _move_missing(each, there)


def explain_missing(error: OSError, arguments: list[Any]) -> None:
    """Add a note to an error that is about a relative path among a task's arguments."""
    for each in islice(_parts(arguments), _SEARCHED_PARTS):
        is_named = (
            each == error.filename
            if type(each) is str
            else isinstance(each, Path) and str(each) in str(error)
        )
        if is_named and not (os.path.isabs(each) or os.path.lexists(each)):
            error.add_note(
                f"{NOT_SENT}; to send {each} along, pass it from towline.files(PATTERN), "
                "as it is: alone, or in a list or a dict"
            )
            return


def _parts(arguments: list[Any]) -> Iterator[Any]:
    """The arguments and what they hold, breadth first. This is endless if a value holds itself."""
    pending: deque[Iterable[Any]] = deque([arguments])
    while pending:
        for each in pending.popleft():
            yield each
            if isinstance(each, list | tuple | set | frozenset | dict):
                pending.append(each.values() if isinstance(each, dict) else each)
            elif dataclasses.is_dataclass(each):
                pending.append([getattr(each, field.name, None) for field in dataclasses.fields(each)])


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile)
    else:
        archives.unpack(source, archives.FILE, target)


def _place(tree: Any, target: Path, fetch: values.Prefetcher) -> None:
    if isinstance(tree, list):
        target.mkdir(parents=True)
        for position, item in enumerate(tree):
            _place(item, target / str(position), fetch)
    elif encoded.marker_of(tree) == encoded.STORED:
        body = tree[encoded.STORED]
        source = fetch(body["digest"])
        if body["format"] == "json":
            text = source.read_text("utf-8")
            fetch.expect(list(encoded.stored_objects(text)))
            _place(json.loads(text), target, fetch)
        else:
            archives.unpack(source, body["format"], target, executable=body.get("executable", False))
    elif tree is not None:
        raise archives.BadArchive("it is neither a file, a directory nor a list of them")


def collect(outputs: dict[str, str], directory: str, outbox: Path) -> tuple[dict[str, str], list[str]]:
    """The value of each output, and the digests of the objects that are now in `outbox`."""
    files, digests = {}, []
    for name, path in outputs.items():
        subject = f"the output {name!r} ({path})"
        try:
            source = inside(directory, path)
            matches = None
            if not source.exists():
                source, matches = inside(directory, str(globs.base(path))), _matches(path, directory)
                if not matches:
                    raise MissingOutput(f"{subject} is missing; {_listing(directory)}")
            packed = archives.pack(source, outbox, only=matches)
        except archives.LeadsOut as error:
            raise MissingOutput(f"{subject} is refused: {error}") from None
        except (archives.BadArchive, OSError) as error:
            raise values.BadValue(f"{subject} cannot be stored: {error}") from None
        files[name] = encoded.dumps(archives.marker(packed, source))
        digests.append(packed.digest)
    return files, digests


def _matches(pattern: str, directory: str) -> list[Path]:
    """What an output that is a glob matches, relative to the folder in which the glob begins."""
    return [each.relative_to(globs.base(pattern)) for each in globs.matches(pattern, directory)]


def _listing(directory: str, shown: int = 10) -> str:
    names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return f"the working directory holds {', '.join(names[:shown]) or 'nothing'}{more}"
