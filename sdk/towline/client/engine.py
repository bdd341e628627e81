"""The engine of a local run, as a child process."""

import atexit
import contextlib
import fcntl
import json
import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


@dataclass
class _Engine:
    id: str  # the UID of its run, unless it serves many
    home: Home
    process: subprocess.Popen[bytes]
    client_lock: IO[bytes]
    suits: object  # what a run must share with it
    ready: IO[bytes] | None  # if it serves many runs: the pipe on which it says that it can take the next
    ready_descriptor: int | None  # the other end of that pipe, until the engine has been told of it

    def close_pipes(self) -> None:
        for file in (self.process.stdin, self.client_lock, self.ready):
            if file:
                file.close()


# An engine cancels its run when its standard input closes, so dropping a handle must not drop the pipe.
_started: dict[str, _Engine] = {}  # by the UID of its run
_waiting: dict[str, _Engine] = {}  # for a run, by their ids


def prestart() -> None:
    """Have an engine load its modules while this process is still reading a workflow."""
    # Errors are ignored here, because starting the run raises them again.
    with contextlib.suppress(OSError, sqlite3.Error, NewerFormat), contextlib.closing(Home()) as home:
        inherited = Inherited.current()  # loading a Python file may change it
        engine = _launch(home, inherited, inherited)
        _waiting[engine.id] = engine


@contextlib.contextmanager
def starting(
    home: Home, workers: int | None, slots: int | None, inherited: Inherited, *, reuse: bool = False
) -> Iterator[str]:
    """Yield the UID of a new run, which the block must add to `home`. The engine then starts that run.

    With `reuse`, it may be the engine of an earlier run, and it stays after `stop`.
    """
    suits = (inherited, home.path, workers, slots) if reuse else inherited
    engine = _take(suits) or _launch(home, inherited, suits, reuse=reuse)
    uid = str(uuid.uuid4()) if reuse else engine.id
    _started[uid] = engine
    try:
        if reuse:
            home.run_directory(uid).symlink_to(engine.id)
        yield uid
    except BaseException:
        _discard(_started.pop(uid), uid)
        raise
    first = {"uid": uid, "workers": workers, "slots": slots, "ready": engine.ready_descriptor}
    line = uid if reuse and engine.ready_descriptor is None else json.dumps(first)
    engine.ready_descriptor = None
    with contextlib.suppress(BrokenPipeError):  # the engine has died, and the run's status will say so
        assert engine.process.stdin
        engine.process.stdin.write(line.encode() + b"\n")


def _take(suits: object) -> _Engine | None:
    for each in list(_waiting.values()):
        if each.suits == suits and _waiting.pop(each.id, None) is each:
            if each.process.poll() is None and each.home.run_directory(each.id).exists():
                return each
            _discard(each)
    return None


def _launch(home: Home, inherited: Inherited, suits: object, *, reuse: bool = False) -> _Engine:
    id = str(uuid.uuid4())
    with contextlib.ExitStack() as stack:
        # Take the lock first, because other processes treat a run without it as dead.
        passed = [stack.enter_context(home.lock_run(id)).fileno()]
        log = stack.enter_context((home.run_directory(id) / _LOG).open("ab"))
        home.reserve_stop_reason(id)
        client_lock = (home.run_directory(id) / _CLIENT).open("wb")
        fcntl.flock(client_lock, fcntl.LOCK_EX)
        ready = theirs = None
        if reuse:
            ours, theirs = os.pipe()
            stack.callback(os.close, theirs)
            passed.append(theirs)
            ready = os.fdopen(ours, "rb", buffering=0)
        process = subprocess.Popen(
            # -P: a file such as random.py in the user's directory must not shadow what the engine imports.
            [sys.executable, "-P", "-m", "towline_operator.local", id],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=inherited.directory,
            env=inherited.variables | {"TOWLINE_HOME": str(home.path), orphans.RUN_VARIABLE: id},
            pass_fds=passed,
            start_new_session=True,  # only the client gets Ctrl-C, and it cancels the run cleanly
        )
    return _Engine(id, home, process, client_lock, suits, ready, theirs)


def _discard(engine: _Engine, uid: str | None = None) -> None:
    if engine.process.poll() is None:
        os.killpg(engine.process.pid, signal.SIGKILL)
        engine.process.wait()
    else:
        orphans.end(engine.id)
    engine.close_pipes()
    with contextlib.suppress(OSError):
        engine.home.remove_run_directory(uid or engine.id)


def stop(uid: str, has_ended: Callable[[], bool]) -> None:
    """Cancel the run if it goes on, and wait for the engine. Does nothing if another process started it.

    Tasks with `runIf` get all the time that they need. An interrupt ends them too.
    """
    if (engine := _started.get(uid)) is None:
        return
    assert engine.process.stdin
    try:
        if engine.ready and has_ended() and engine.ready.read(1):
            _keep(uid)
            return
        engine.process.stdin.close()
        while not _wait_for_exit(engine.process, 0.5) and not has_ended():
            pass
        _wait_for_exit(engine.process, _EXIT_SECONDS)
    finally:
        terminate(uid)


def _keep(uid: str) -> None:
    """Keep a run's engine for the next run, in place of any other."""
    engine = _started.pop(uid)
    engine.home.run_directory(uid).unlink(missing_ok=True)
    _discard_waiting()
    _waiting[engine.id] = engine


def terminate(uid: str) -> None:
    """End the run at once, with all its processes. Does nothing if another process started it."""
    if (engine := _started.pop(uid, None)) is None:
        return
    process = engine.process
    try:
        process.terminate()
        _wait_for_exit(process, _TERMINATE_SECONDS)
    finally:
        if process.poll() is None:  # the engine hangs, or the user pressed Ctrl-C again
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        engine.close_pipes()
        if process.returncode == 0:
            with contextlib.suppress(OSError):
                engine.home.remove_run_directory(uid)
        else:
            orphans.end(engine.id)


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
    engine = _started.get(uid)
    if engine and _wait_for_exit(engine.process, 1) and engine.process.returncode == os.EX_IOERR:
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


def _discard_waiting() -> None:
    for id in list(_waiting):
        if engine := _waiting.pop(id, None):
            _discard(engine)


def _close_pipes() -> None:
    for engines in (_waiting, _started):
        while engines:
            engines.popitem()[1].close_pipes()


atexit.register(_close_pipes)
atexit.register(_discard_waiting)
os.register_at_fork(after_in_child=_close_pipes)  # or a forked child would keep the run alive
