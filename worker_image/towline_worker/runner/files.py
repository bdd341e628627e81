"""Puts a task's input files into its working directory, and collects its outputs from there."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from towline.data import archives, encoded, globs, values

NOT_SENT = "a task starts in an empty directory"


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
    """Stage a file of `towline.files`, which a task may be given more than once."""
    if not os.path.lexists(os.path.join(directory, body["path"])):
        marker = {encoded.STORED: body | {"format": body["kind"]}}
        stage({body["path"]: encoded.dumps(marker)}, {}, directory, fetch)


def explain_missing(error: OSError, arguments: list[Any]) -> None:
    """Add a note to an error that is about a relative `Path` among a task's arguments."""
    for each in arguments:
        for path in each if type(each) in (list, tuple) else [each]:
            is_absent = isinstance(path, Path) and not path.is_absolute() and not os.path.lexists(path)
            if is_absent and os.fspath(path) in str(error):
                error.add_note(f"{NOT_SENT}; to send {path} along, pass it from towline.files(PATTERN)")
                return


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
