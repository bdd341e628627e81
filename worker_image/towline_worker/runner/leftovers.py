"""Finds the processes that a task or a setup step has left running."""

import os
from contextlib import suppress
from pathlib import Path

from towline_worker.runner import process_tree

_LIBRARY_PROCESSES = (b"multiprocessing.resource_tracker", b"multiprocessing.forkserver", b"loky.backend")


def has_children() -> bool:
    if not hasattr(os, "waitid"):
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_left_processes() -> bool:
    """Whether the task left processes running, apart from helpers that libraries keep for reuse."""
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
