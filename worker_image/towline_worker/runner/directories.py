"""Creates, reuses and removes the working directories of attempts."""

import os
import shutil
import stat
from contextlib import suppress


class WorkingDirectories:
    """Reuses an empty directory by renaming it, since on some disks removing one takes longer than a short
    task.
    """

    def __init__(self) -> None:
        self._spare: str | None = None
        self._mode = 0

    def enter(self, path: str) -> None:
        if not self._rename_spare(path):
            os.makedirs(path, exist_ok=True)
            self._mode = self._mode or os.lstat(path).st_mode
        os.chdir(path)

    def leave(self, path: str, next_path: str | None) -> None:
        try:
            if os.lstat(path).st_mode == self._mode and not os.listdir(path):
                spare = next_path or spare_directory(path.rpartition("/")[0], os.getpid())
                os.rename(path, spare)
                self._spare = spare
                return
        except OSError:
            pass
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
