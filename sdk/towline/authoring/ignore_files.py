"""Lists the files of a project, less those that its ignore files name and those that never belong to it."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

_IGNORE_FILES = (".gitignore", ".towlineignore")  # the later one wins
_NEVER = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Project:
    """The files at and below `root`, which is a directory that Python imports from."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._rules_in = cache(_read_rules)
        # Rules in directories above the root apply too, unless they would ignore the root itself.
        self._above = [each for each in _repository_above(root) if not self._rules_ignore(each, root, True)]

    def files(self, path: Path) -> Iterator[Path]:
        """`path` itself if it is a file, else the files below it."""
        if self._is_ignored(path):
            return
        if path.is_file():
            yield path
        elif path.is_dir():
            for name in sorted(os.listdir(path)):
                child = path / name
                if not name.startswith(".") and not (child.is_symlink() and child.is_dir()):
                    yield from self.files(child)

    def matched(self, path: Path, pattern: str) -> Iterator[Path]:
        """The files at a path that `pattern` matched. A hidden one counts only if the pattern names it."""
        steps = [each for each in (path, *path.parents) if self.root in each.parents]
        hidden = any(step.name.startswith(".") and step.name not in Path(pattern).parts for step in steps)
        if not hidden and not any(map(self._is_ignored, steps)):
            yield from self.files(path)

    def _is_ignored(self, path: Path) -> bool:
        is_directory = path.is_dir()
        if path.name in (*_NEVER, ".git") or any((path / mark).exists() for mark in _ENVIRONMENT_MARKS):
            return path != self.root
        below = [each for each in path.parents if each.is_relative_to(self.root)]
        verdicts = (self._rules_ignore(directory, path, is_directory) for directory in (*below, *self._above))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _rules_ignore(self, directory: Path, path: Path, is_directory: bool) -> bool | None:
        """Whether the rules in `directory` ignore `path`; None if they do not mention it."""
        relative = path.relative_to(directory).as_posix() + "/" * is_directory
        return self._rules_in(directory).check_file(relative).include


def _read_rules(directory: Path) -> GitIgnoreSpec:
    patterns = []
    for file in (directory / name for name in _IGNORE_FILES):
        for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
            try:
                GitIgnoreSpec.from_lines([line])
            except ValueError:
                continue  # as git passes over a pattern that it cannot read
            patterns.append(line)
    return GitIgnoreSpec.from_lines(patterns)


def _repository_above(root: Path) -> list[Path]:
    """The directories from `root`'s parent up to the top of its repository, nearest first."""
    chain = [root, *root.parents]
    top = next((position for position, each in enumerate(chain) if (each / ".git").exists()), 0)
    return chain[1 : top + 1]
