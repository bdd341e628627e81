"""The engine of a local run, as a child process."""

import atexit
import contextlib
import fcntl
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import IO

from towline.client import orphans
from towline.errors import NewerFormat
from towline.local.home import WRITE_ADVICE, Home
from towline.local.launches import Inherited
from towline.protocol import limits

_LOG = "engine.log"
_CLIENT = "client"  # locked for as long as the process that started the run is there
_EXIT_SECONDS = 30
_TERMINATE_SECONDS = 15

# An engine cancels its run when its standard input closes, so dropping a handle must not drop the pipe.
_started: dict[str, subprocess.Popen[bytes]] = {}
_client_locks: dict[str, IO[bytes]] = {}
_prestarted: dict[str, tuple[Home, Inherited]] = {}  # engines that have no run yet


def prestart() -> None:
    """Have an engine load its modules while this process is still reading a workflow."""
    # Errors are ignored here, because starting the run raises them again.
    with contextlib.suppress(OSError, sqlite3.Error, NewerFormat), contextlib.closing(Home()) as home:
        inherited = Inherited.current()  # loading a Python file may change it
        _prestarted[_launch(home, inherited)] = home, inherited


@contextlib.contextmanager
def starting(home: Home, workers: int | None, slots: int | None, inherited: Inherited) -> Iterator[str]:
    """Yield the UID of a new run, which the block must add to `home`. The engine then starts that run."""
    uid = next((uid for uid, (_, given) in _prestarted.items() if given == inherited), None)
    _prestarted.pop(uid := uid or _launch(home, inherited), None)
    try:
        yield uid
    except BaseException:
        _discard(home, uid)
        raise
    with contextlib.suppress(BrokenPipeError):  # the engine has died, and the run's status will say so
        stdin = _started[uid].stdin
        assert stdin
        stdin.write(json.dumps({"workers": workers, "slots": slots}).encode() + b"\n")


def _launch(home: Home, inherited: Inherited) -> str:
    uid = str(uuid.uuid4())
    # Take the lock first, because other processes treat a run without it as dead.
    with home.lock_run(uid) as lock, (home.run_directory(uid) / _LOG).open("ab") as log:
        home.reserve_stop_reason(uid)
        _client_locks[uid] = (home.run_directory(uid) / _CLIENT).open("wb")
        fcntl.flock(_client_locks[uid], fcntl.LOCK_EX)
        _started[uid] = subprocess.Popen(
            # -P: a file such as random.py in the user's directory must not shadow what the engine imports.
            [sys.executable, "-P", "-m", "towline_operator.local", uid],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=inherited.directory,
            env=inherited.variables | {"TOWLINE_HOME": str(home.path), orphans.RUN_VARIABLE: uid},
            pass_fds=[lock.fileno()],
            start_new_session=True,  # only the client gets Ctrl-C, and it cancels the run cleanly
        )
    return uid


def _discard(home: Home, uid: str) -> None:
    with _started.pop(uid) as process, contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    _client_locks.pop(uid).close()
    shutil.rmtree(home.run_directory(uid), ignore_errors=True)


def stop(home: Home, uid: str, has_ended: Callable[[], bool]) -> None:
    """Cancel the run if it goes on, and wait for the engine. Does nothing if another process started it.

    Tasks with `runIf` get all the time that they need. An interrupt ends them too.
    """
    if (process := _started.get(uid)) is None:
        return
    assert process.stdin
    try:
        process.stdin.close()
        while not _wait_for_exit(process, 0.5) and not has_ended():
            pass
        _wait_for_exit(process, _EXIT_SECONDS)
    finally:
        terminate(home, uid)


def terminate(home: Home, uid: str) -> None:
    """End the run at once, with all its processes. Does nothing if another process started it."""
    if (process := _started.pop(uid, None)) is None:
        return
    assert process.stdin
    try:
        process.terminate()
        _wait_for_exit(process, _TERMINATE_SECONDS)
    finally:
        if process.poll() is None:  # the engine hangs, or the user pressed Ctrl-C again
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        process.stdin.close()
        _client_locks.pop(uid).close()
        if process.returncode == 0:
            shutil.rmtree(home.run_directory(uid), ignore_errors=True)
        else:
            orphans.end(uid)


def _wait_for_exit(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Return whether the process exits within `seconds`."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def is_abandoned(home: Home, uid: str) -> bool:
    """Whether the process that started the run has exited, which makes the engine cancel the run."""
    with contextlib.suppress(OSError), (home.run_directory(uid) / _CLIENT).open("rb") as client_lock:
        fcntl.flock(client_lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def stop_reason(home: Home, uid: str) -> str:
    """Why the engine exited before its run had ended."""
    if reason := home.stop_reason(uid):
        return reason
    if (process := _started.get(uid)) and _wait_for_exit(process, 1) and process.returncode == os.EX_IOERR:
        return limits.head(f"{home.path} cannot be written; {WRITE_ADVICE}")
    return "its engine stopped before the run had ended"


def log_tail(home: Home, uid: str) -> str | None:
    """The end of the engine's log."""
    try:
        with (home.run_directory(uid) / _LOG).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - limits.TRACEBACK_CHARS))
            return limits.tail(log.read().decode(errors="replace")) or None
    except OSError:
        return None


def _discard_unused() -> None:
    while _prestarted:
        uid, (home, _) = _prestarted.popitem()
        _discard(home, uid)


def _close_pipes() -> None:
    _prestarted.clear()
    while _started:
        _, process = _started.popitem()
        assert process.stdin
        process.stdin.close()
    while _client_locks:
        _client_locks.popitem()[1].close()


atexit.register(_close_pipes)
atexit.register(_discard_unused)
os.register_at_fork(after_in_child=_close_pipes)  # or a forked child would keep the run alive
