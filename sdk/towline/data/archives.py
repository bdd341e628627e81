"""Turns a file or a directory into one object for the store, and back.

A file is its own bytes. A directory is a tar archive that depends only on names, contents, links and
executable bits, so the same directory always has the same digest.
"""

import hashlib
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from towline.data import encoded
from towline.protocol import limits

FILE = "file"
DIRECTORY = "directory"


class BadArchive(ValueError):
    """Something cannot be packed or unpacked. The message says why."""


class LeadsOut(BadArchive):
    """A path or a link leads out of its directory."""


class Packed(NamedTuple):
    digest: str
    size: int
    path: Path
    format: str


def pack(path: Path, directory: Path, *, lenient: bool = False, only: Iterable[Path] | None = None) -> Packed:
    """Write the object for `path` into `directory`, named by its digest. It is a copy.

    A link that leads out of a directory is refused, as is a socket or a pipe. If `lenient`, they are left
    out, and so is what cannot be read. `only` names the parts of a directory to take, relative to it.
    Raises `BadArchive` and `OSError`.
    """
    root = Path(os.path.realpath(path))
    mode = root.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise BadArchive("it is neither a file nor a directory")
    directory.mkdir(parents=True, exist_ok=True)
    draft = Path(os.path.realpath(directory), f"{os.urandom(16).hex()}.partial")
    try:
        if stat.S_ISREG(mode):
            _check_size(root.stat().st_size)
            shutil.copyfile(root, draft)
        else:
            _write_tar(root, draft, lenient, None if only is None else {root / each for each in only})
        with draft.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        size = draft.stat().st_size
        _check_size(size)
        return Packed(
            digest, size, draft.replace(directory / digest), FILE if stat.S_ISREG(mode) else DIRECTORY
        )
    finally:
        draft.unlink(missing_ok=True)


def marker(packed: Packed, source: Path) -> dict[str, Any]:
    """The `$stored` marker for what was packed from `source`."""
    body: dict[str, Any] = {"digest": packed.digest, "size": packed.size, "format": packed.format}
    if packed.format == FILE and source.stat().st_mode & stat.S_IXUSR:
        body["executable"] = True
    return {encoded.STORED: body}


def unpack(object_path: Path, format: str, target: Path, *, executable: bool = False) -> None:
    """Make `target`, which must not exist, as a copy. Raises `BadArchive` and `OSError`."""
    if format not in (FILE, DIRECTORY):
        later = "; if a later Towline wrote it, upgrade" * (format not in ("json", "pickle"))
        raise BadArchive(f"it is a value in the format {format!r}, not a file or a directory{later}")
    target.parent.mkdir(parents=True, exist_ok=True)
    if format == FILE:
        _create(target, executable).close()
        shutil.copyfile(object_path, target)
        return
    target.mkdir()
    try:
        with tarfile.open(object_path, "r:", encoding="utf-8") as archive:
            _extract(archive, target)
    except BaseException as error:
        shutil.rmtree(target, ignore_errors=True)
        if isinstance(error, tarfile.TarError | FileExistsError):
            raise BadArchive(f"the archive is damaged: {error}") from None
        raise


def _check_size(size: int) -> None:
    if size > limits.OBJECT_BYTES:
        raise BadArchive(
            f"it is larger than {limits.OBJECT_BYTES / limits.GIB:g} GiB, which is the limit; "
            "split it, or write it to a volume and pass its path"
        )


def _check_count(entries: int) -> None:
    if entries > limits.ENTRIES:
        raise BadArchive(f"it holds more than {limits.ENTRIES:,} entries, which is the limit")


def _write_tar(root: Path, draft: Path, lenient: bool, only: set[Path] | None) -> None:
    paths = _walk(root, draft.parent, lenient)
    on_the_way = {folder for each in only or () for folder in each.parents}

    def is_taken(path: Path) -> bool:
        return only is None or not only.isdisjoint((path, *path.parents))

    paths = (each for each in paths if is_taken(each) or each in on_the_way)
    with tarfile.open(draft, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for count, path in enumerate(paths, start=1):
            _check_count(count)
            try:
                member = _describe(path, root, is_taken)
                content = path.open("rb") if member.isreg() else None
            except (BadArchive, OSError):
                if lenient:
                    continue
                raise
            try:
                _check_size(archive.offset + member.size)
                archive.addfile(member, content)
            finally:
                if content:
                    content.close()


def _walk(root: Path, excluded: Path, lenient: bool) -> Iterator[Path]:
    """Yield paths in a fixed order, with each directory before its contents."""
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            paths = sorted(folder.iterdir(), key=os.fsencode)
        except OSError:
            if lenient:
                continue
            raise
        for path in paths:
            if path != excluded:
                yield path
                if not path.is_symlink() and path.is_dir():
                    pending.append(path)


def _describe(path: Path, root: Path, is_taken: Callable[[Path], bool]) -> tarfile.TarInfo:
    """A link to a file that is left out of the archive becomes a copy of that file."""
    member, found = tarfile.TarInfo(path.relative_to(root).as_posix()), path.lstat()
    if stat.S_ISLNK(found.st_mode):
        end = Path(os.path.realpath(path))
        if not end.is_relative_to(root):
            raise LeadsOut(f"the link {member.name!r} leads out of the directory; put a copy in its place")
        if is_taken(end):
            member.type, member.linkname = tarfile.SYMTYPE, os.path.relpath(end, path.parent)
            return member
        if not stat.S_ISREG((found := end.stat()).st_mode):
            raise BadArchive(f"the link {member.name!r} leads to what is left out; put a copy in its place")
    if stat.S_ISDIR(found.st_mode):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    elif stat.S_ISREG(found.st_mode):
        member.size, member.mode = found.st_size, 0o755 if found.st_mode & stat.S_IXUSR else 0o644
    else:
        raise BadArchive(f"{member.name!r} is neither a file, a directory nor a link")
    return member


def _extract(archive: tarfile.TarFile, target: Path) -> None:
    folders = {PurePosixPath()}  # only these are written to, so no write follows a link
    for count, member in enumerate(archive, start=1):
        _check_count(count)
        name = PurePosixPath(member.name)
        if name.parent not in folders or name.name in ("", ".."):
            raise LeadsOut(f"{member.name!r} lies in no directory of the archive")
        if member.isdir():
            (target / name).mkdir()
            folders.add(name)
        elif member.issym():
            _check_link(name, PurePosixPath(member.linkname))
            (target / name).symlink_to(member.linkname)
        elif member.isreg() and not member.issparse() and (content := archive.extractfile(member)):
            with content, _create(target / name, bool(member.mode & stat.S_IXUSR)) as file:
                shutil.copyfileobj(content, file, limits.MIB)
        else:
            raise BadArchive(f"{member.name!r} is neither a file, a directory nor a link")


def _check_link(name: PurePosixPath, link: PurePosixPath) -> None:
    """Refuse a link that could leave the directory.

    `..` may come only first, where no other link can redirect it.
    """
    climbs = link.parts.count("..")
    if link.is_absolute() or ".." in link.parts[climbs:] or climbs > len(name.parent.parts):
        raise LeadsOut(f"the link {str(name)!r} leads out of the directory")


def _create(path: Path, executable: bool) -> IO[bytes]:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666), "wb")
