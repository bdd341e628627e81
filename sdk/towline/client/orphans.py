"""Finds the processes of a local run, to end those that a killed engine has left behind."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

RUN_VARIABLE = "TOWLINE_LOCAL_RUN"  # set for the engine, and inherited by every process that it starts

_GRACE_SECONDS = 5.0


def end(uid: str) -> None:
    """Send SIGTERM, and later SIGKILL, to a run's processes.

    Without /proc this does nothing, and workers exit when they notice that the engine has gone.
    """
    started, signalled = time.monotonic(), set[int]()
    while (found := _processes_of(uid)) and (waited := time.monotonic() - started) < 2 * _GRACE_SECONDS:
        for pid in found if waited > _GRACE_SECONDS else found - signalled:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if waited > _GRACE_SECONDS else signal.SIGTERM)
        signalled |= found
        time.sleep(0.05)


def interrupt_engine(uid: str) -> bool:
    """Cancel a run without writing to the disk. False if its engine is not found."""
    command_end = f"towline_operator.local\0{uid}\0".encode()
    for pid in _processes_of(uid):
        with suppress(OSError):
            # The first worker is a fork of the engine, and has its command line.
            if os.getsid(pid) == pid and Path(f"/proc/{pid}/cmdline").read_bytes().endswith(command_end):
                os.kill(pid, signal.SIGINT)
                return True
    return False


def _processes_of(uid: str) -> set[int]:
    mark, found = f"{RUN_VARIABLE}={uid}".encode(), set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has gone, or is somebody else's
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                found.add(int(folder.name))
    return found - {os.getpid()}
