"""Restores the environment, standard streams and umask between tasks, so that none affects the next."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class ProcessState:
    def __init__(self) -> None:
        self._output = os.dup(1)
        self.save_baseline()

    def save_baseline(self) -> None:
        """Make the present state the one that every task starts from."""
        self._environment = dict(os.environ)
        self._raw_environment = dict(_raw_environment())
        self._streams = sys.stdout, sys.stderr
        self._umask = os.umask(0o022)
        os.umask(self._umask)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Add variables that are set in this block to the baseline, since a module sets them only on first
        import.
        """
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


def _raw_environment() -> dict[bytes, bytes]:
    """The dict behind `os.environ`, which is a hundred times faster to compare."""
    return getattr(os.environ, "_data", None) or dict(os.environb)
