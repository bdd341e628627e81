"""The engine of a local run, as a child process."""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from typing import IO

from towline import limits
from towline.home import Home

_LOG = "engine.log"
_EXIT_SECONDS = 30

# An engine cancels its run when its standard input closes, so dropping a handle must not drop the pipe.
_started: dict[str, subprocess.Popen[bytes]] = {}


def start(home: Home, uid: str, lock: IO[bytes], workers: int | None, slots: int | None) -> None:
    # -P: a file such as random.py in the user's directory must not shadow what the engine imports.
    command = [sys.executable, "-P", "-m", "towline_operator.local", uid]
    for flag, count in (("--workers", workers), ("--slots", slots)):
        if count is not None:
            command += [flag, str(count)]
    with (home.run_directory(uid) / _LOG).open("ab") as log:
        _started[uid] = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | {"TOWLINE_HOME": str(home.path)},
            pass_fds=[lock.fileno()],
            start_new_session=True,  # Ctrl-C comes to us alone, and we cancel in good order
        )


def stop(home: Home, uid: str) -> None:
    """Cancel the run if it goes on, and wait for the engine. Does nothing if another process started it."""
    if (process := _started.pop(uid, None)) is None:
        return
    assert process.stdin
    process.stdin.close()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_SECONDS)
    finally:
        if process.poll() is None:  # it hangs, or the user is out of patience; its workers notice and exit
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode == 0:
        shutil.rmtree(home.run_directory(uid), ignore_errors=True)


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


atexit.register(_close_pipes)
os.register_at_fork(after_in_child=_close_pipes)  # or a forked child would keep the run alive
