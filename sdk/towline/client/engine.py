"""The engine of a local run, as a child process."""

import atexit
import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO

from towline import limits
from towline.client import orphans
from towline.home import Home

_LOG = "engine.log"
_CLIENT = "client"  # locked for as long as the process that started the run is there
_EXIT_SECONDS = 30
_TERMINATE_SECONDS = 15

# An engine cancels its run when its standard input closes, so dropping a handle must not drop the pipe.
_started: dict[str, subprocess.Popen[bytes]] = {}
_presence: dict[str, IO[bytes]] = {}


def start(home: Home, uid: str, lock: IO[bytes], workers: int | None, slots: int | None) -> None:
    # -P: a file such as random.py in the user's directory must not shadow what the engine imports.
    command = [sys.executable, "-P", "-m", "towline_operator.local", uid]
    for flag, count in (("--workers", workers), ("--slots", slots)):
        if count is not None:
            command += [flag, str(count)]
    _presence[uid] = (home.run_directory(uid) / _CLIENT).open("wb")
    fcntl.flock(_presence[uid], fcntl.LOCK_EX)
    with (home.run_directory(uid) / _LOG).open("ab") as log:
        _started[uid] = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | {"TOWLINE_HOME": str(home.path), orphans.MARK: uid},
            pass_fds=[lock.fileno()],
            start_new_session=True,  # Ctrl-C comes to us alone, and we cancel in good order
        )


def stop(home: Home, uid: str, has_ended: Callable[[], bool]) -> None:
    """Cancel the run if it goes on, and wait for the engine. Does nothing if another process started it.

    Tasks with `runIf` get all the time that they need. An interrupt ends them too.
    """
    if (process := _started.get(uid)) is None:
        return
    assert process.stdin
    try:
        process.stdin.close()
        while not _exits(process, 0.5) and not has_ended():
            pass
        _exits(process, _EXIT_SECONDS)
    finally:
        terminate(home, uid)


def terminate(home: Home, uid: str) -> None:
    """End the run at once, with all its processes. Does nothing if another process started it."""
    if (process := _started.pop(uid, None)) is None:
        return
    assert process.stdin
    try:
        process.terminate()
        _exits(process, _TERMINATE_SECONDS)
    finally:
        if process.poll() is None:  # it hangs, or the user is out of patience
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        process.stdin.close()
        _presence.pop(uid).close()
        if process.returncode == 0:
            shutil.rmtree(home.run_directory(uid), ignore_errors=True)
        else:
            orphans.end(uid)


def _exits(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def is_abandoned(home: Home, uid: str) -> bool:
    """Whether the process that started the run has gone, at which the engine cancels it."""
    with contextlib.suppress(OSError), (home.run_directory(uid) / _CLIENT).open("rb") as presence:
        fcntl.flock(presence, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def last_words(home: Home, uid: str) -> str | None:
    """The end of the engine's log."""
    try:
        with (home.run_directory(uid) / _LOG).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - limits.TRACEBACK_CHARS))
            return limits.tail(log.read().decode(errors="replace")) or None
    except OSError:
        return None


def _close_pipes() -> None:
    while _started:
        _, process = _started.popitem()
        assert process.stdin
        process.stdin.close()
    while _presence:
        _presence.popitem()[1].close()


atexit.register(_close_pipes)
os.register_at_fork(after_in_child=_close_pipes)  # or a forked child would keep the run alive
