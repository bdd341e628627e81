"""Finds and ends a process together with all that it started.

Run as a program, it kills the trees of the processes named on its command line.
"""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_KILL_ROUNDS = 50


def adopt_orphans() -> None:
    """Become a subreaper, so that orphaned descendants such as daemons stay in this process's tree."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def living_children() -> dict[int, list[int]]:
    """The children of each process, by PID. Empty without /proc, where callers rely on process groups."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                state, parent, _ = file.read(512).rpartition(b") ")[2].split(b" ", 2)
                if state != b"Z":
                    children.setdefault(int(parent), []).append(int(name))
    return children


def descendants(root: int) -> list[int]:
    children = living_children()
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def has_thread(pid: int, thread: int) -> bool:
    return thread == pid or os.path.exists(f"/proc/{pid}/task/{thread}")


def send(pids: Iterable[int], number: signal.Signals) -> None:
    """Signal each process, ignoring those that are gone. A negative id names a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def terminate_descendants(root: int) -> None:
    send(descendants(root) if sys.platform == "linux" else [-root], signal.SIGTERM)


def kill(root: int) -> None:
    """Kill a process tree.

    The root is killed last, so that processes forked meanwhile stay under it and are found.
    """
    if root != os.getpid():
        send([-root, root], signal.SIGSTOP)
    killed: set[int] = set()
    for _ in range(_KILL_ROUNDS):
        if not (found := set(descendants(root)) - killed):
            break
        send(found, signal.SIGKILL)
        killed |= found
    send([-root, root], signal.SIGKILL)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        kill(int(argument))
