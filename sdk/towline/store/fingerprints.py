"""Tells whether the files and folders that a task's `Path` arguments name are as they were."""

import hashlib
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass

ENTRIES = 100_000


@dataclass(frozen=True, slots=True)
class Uncheckable:
    """The files at a path could not be checked for changes."""

    reason: str


def of_paths(paths: Iterable[str]) -> str | Uncheckable:
    """A digest that changes when anything at or below the paths is written, replaced, added or removed.

    No content is read. A program can set a file's modification time back, but not its change time.
    """
    hashed, folders = hashlib.sha256(), set()
    for given in sorted(paths):
        waiting, count = [os.path.expanduser(given)], 0
        while waiting:
            try:
                found = os.stat(path := waiting.pop())
                if stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) not in folders:
                    folders.add((found.st_dev, found.st_ino))  # symbolic links may form a loop
                    waiting += (os.path.join(path, name) for name in sorted(os.listdir(path)))
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                return Uncheckable(f"its Path {given} cannot be checked: {reason}")
            if not (stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode)):
                return Uncheckable(f"its Path {given} leads to something that is neither a file nor a folder")
            if (count := count + 1) + len(waiting) > ENTRIES:
                return Uncheckable(
                    f"its Path {given} holds over {ENTRIES:,} files, which are too many to check"
                )
            facts = path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
            hashed.update(ascii(facts).encode())
    return hashed.hexdigest()[:32]
