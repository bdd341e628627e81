"""The state of the process that one task must not hand on to the next."""

import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from towline_worker.runner import process_tree

_LIBRARY_PROCESSES = (b"multiprocessing.resource_tracker", b"multiprocessing.forkserver", b"loky.backend")


class Workspace:
    def __init__(self) -> None:
        self._output = os.dup(1)
        self.keep()

    def keep(self) -> None:
        """Make the present state the one that every task starts from."""
        self._environment = dict(os.environ)
        self._raw_environment = dict(_raw_environment())
        self._streams = sys.stdout, sys.stderr
        self._umask = os.umask(0o022)
        os.umask(self._umask)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """A module is imported only once, so the variables that it sets must stay for later tasks."""
        before = dict(os.environ)
        try:
            yield
        finally:
            self._environment.update(os.environ.items() - before.items())
            self._raw_environment = {}

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self._streams):
            try:  # noqa: SIM105 (this is on every task's path, and `suppress` is slower)
                stream.flush()
            except Exception:
                pass

    def is_usable(self) -> bool:
        return not any(getattr(stream, "closed", False) for stream in self._streams)

    def reset(self) -> None:
        sys.stdout, sys.stderr = self._streams
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        os.umask(self._umask)
        if _raw_environment() != self._raw_environment:
            for name in os.environ.keys() - self._environment.keys():
                del os.environ[name]
            os.environ.update(self._environment.items() - os.environ.items())
            time.tzset()  # the C library remembers the zone that TZ named
            self._raw_environment = dict(_raw_environment())


class WorkingDirectories:
    """One that is left empty is renamed for the next attempt: on some disks, freeing it takes far longer
    than a short task does."""

    def __init__(self) -> None:
        self._spare: str | None = None
        self._mode = 0

    def enter(self, path: str) -> None:
        if not self._rename_spare(path):
            os.makedirs(path, exist_ok=True)
            self._mode = self._mode or os.lstat(path).st_mode
        os.chdir(path)

    def leave(self, path: str, next_path: str | None) -> None:
        with suppress(OSError):
            if os.lstat(path).st_mode == self._mode and not os.listdir(path):
                spare = next_path or spare_directory(path.rpartition("/")[0], os.getpid())
                os.rename(path, spare)
                self._spare = spare
                return
        remove_directory(path)

    def _rename_spare(self, path: str) -> bool:
        spare, self._spare = self._spare, None
        try:
            if spare and spare != path:
                os.rename(spare, path)
        except OSError:
            return False
        return bool(spare)


def spare_directory(parent: str, pid: int) -> str:
    return f"{parent}/spare-{pid}"


def _raw_environment() -> dict[bytes, bytes]:
    """Comparing this takes a hundredth of the time that comparing `os.environ` does."""
    return getattr(os.environ, "_data", None) or dict(os.environb)


def has_children() -> bool:
    if not hasattr(os, "waitid"):
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_left_processes() -> bool:
    """Whether the task left any running, other than those that libraries keep for their next use."""
    if not has_children():
        return False
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return not all(map(_is_kept_by_library, process_tree.descendants(os.getpid())))


def _is_kept_by_library(pid: int) -> bool:
    try:
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return True  # it has ended
    return any(name in command for name in _LIBRARY_PROCESSES)


def remove_directory(path: str | os.PathLike[str]) -> None:
    """Remove whatever a task has left at `path`, read-only directories too."""
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except NotADirectoryError:  # a file or a link has taken its place
        with suppress(OSError):
            os.unlink(path)
    except OSError:
        _make_writable(os.fspath(path))
        for folder, names, _ in os.walk(path):
            for name in names:
                _make_writable(os.path.join(folder, name))
        shutil.rmtree(path, ignore_errors=True)


def _make_writable(path: str) -> None:
    with suppress(OSError):
        if not os.path.islink(path):
            os.chmod(path, stat.S_IRWXU)
