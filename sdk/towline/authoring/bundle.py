"""Gathers the user's own modules and packages into a zip archive whose bytes depend only on their content.

It follows imports, so a file that merely lies beside a task's module never leaves the machine.
"""

import ast
import importlib.util
import io
import os
import sys
import warnings
import zipfile
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path

from towline.authoring.ignore_files import Project
from towline.capture.origins import is_own_file
from towline.errors import InvalidWorkflow
from towline.protocol import limits

_FILES = 20_000
_REMEMBERED_FILES = 4096
_FIX = "list what workers do not need in .towlineignore, and pass large data as an argument or on a volume"


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, Path] = {}  # by name in the archive
        self._bytes = 0
        self._visited: set[str] = set()
        self._unread: list[Path] = []
        self._project = cache(Project)

    def add_modules(self, names: Iterable[str], *, required: bool = False) -> None:
        """Add those that are the user's own, each with its whole package and all that it imports."""
        names = sorted(names)
        for name in names:
            self._add_package(name.partition(".")[0])
        while self._unread:
            for imported in _imports(self._unread.pop().read_bytes()):
                self._add_package(imported)
        for name in names if required else ():
            file = getattr(sys.modules.get(name), "__file__", None)
            stem = name.replace(".", "/")
            present = f"{stem}.py" in self.files or f"{stem}/__init__.py" in self.files
            if file and file.endswith(".py") and is_own_file(name, file) and not present:
                raise InvalidWorkflow(
                    f"workers need {file}, but it is ignored; add !{Path(file).name} to .towlineignore"
                )

    def add_imports_of(self, source: str) -> None:
        self.add_modules(_imports(source))

    def add_paths(self, directory: Path, patterns: Iterable[str]) -> None:
        """Add files that no import leads to. `patterns` are globs below `directory`."""
        for pattern in patterns:
            if not Path(pattern).parts or Path(pattern).is_absolute() or ".." in Path(pattern).parts:
                raise InvalidWorkflow(f"include takes paths below {directory}, not {pattern!r}")
            if Path.home().is_relative_to(directory) and any(
                sign in Path(pattern).parts[0] for sign in "*?["
            ):
                raise InvalidWorkflow(f"include={pattern!r} would search all of {directory}; name a folder")
            project = self._project(directory)
            files = [
                file for path in sorted(directory.glob(pattern)) for file in project.matched(path, pattern)
            ]
            if not files:
                raise InvalidWorkflow(
                    f"include={pattern!r} matches no file in {directory} that is not ignored"
                )
            for file in files:
                self._add_file(file.relative_to(directory).as_posix(), file)
        self.add_modules(())

    def _add_package(self, name: str) -> None:
        if name in self._visited or (spec := _find(name)) is None:
            return
        self._visited.add(name)
        if spec.submodule_search_locations is None:
            if (
                spec.origin
                and spec.origin.endswith(".py")
                and is_own_file(name, str(path := Path(spec.origin).absolute()))
            ):
                for file in self._project(path.parent).files(path):
                    self._add_file(f"{name}.py", file)
            return
        for path in (Path(location).absolute() for location in spec.submodule_search_locations):
            if is_own_file(name, str(path)) and not Path.home().is_relative_to(path):
                for file in self._project(path.parent).files(path):
                    # A folder with no __init__.py can be imported, but may as well be full of data.
                    if spec.origin or file.suffix == ".py":
                        self._add_file(f"{name}/{file.relative_to(path).as_posix()}", file)

    def _add_file(self, name: str, file: Path) -> None:
        if name in self.files:
            return
        self.files[name] = file
        self._bytes += file.stat().st_size
        if len(self.files) > _FILES:
            raise InvalidWorkflow(
                f"the code has more than the limit of {_FILES:,} files, such as {file}; {_FIX}"
            )
        if self._bytes > limits.UNPACKED_BYTES:
            largest = max(self.files.values(), key=lambda each: each.stat().st_size)
            raise InvalidWorkflow(
                f"the code is larger than the limit of {limits.UNPACKED_BYTES >> 20} MiB; "
                f"its largest file is {largest} ({largest.stat().st_size >> 20} MiB); {_FIX}"
            )
        if file.suffix == ".py":
            self._unread.append(file)

    def archive(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, file in sorted(self.files.items()):
                entry = zipfile.ZipInfo(name)  # dated 1980, whenever the file was written
                entry.external_attr = (0o100755 if os.access(file, os.X_OK) else 0o100644) << 16
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def _find(name: str) -> ModuleSpec | None:
    """Find a top-level module without running it."""
    try:
        return importlib.util.find_spec(name) if name.isidentifier() else None
    except (ImportError, ValueError):
        return None


@lru_cache(_REMEMBERED_FILES)  # by content, so a later run still sees each edit
def _imports(source: str | bytes) -> frozenset[str]:
    """The top-level modules that code imports anywhere, inside functions too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return frozenset()  # importing it will say what is wrong
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.add(node.module)
    return frozenset(name.partition(".")[0] for name in found)
