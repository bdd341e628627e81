"""Tells the agent where this process's threads are, without disturbing them.

A thread waits for a byte on a socket, and answers with a line of JSON. If C code holds the GIL, it cannot.
The agent then sends it `STACK_SIGNAL`, and `faulthandler` writes the stacks to the same socket. The signal
goes to that thread, so it interrupts no system call of the task.
"""

import _thread
import faulthandler
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from towline_worker.runner.protocol import STACK_SIGNAL, Frames

_MOST_THREADS = 200
_MOST_FRAMES = 200


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    faulthandler.register(STACK_SIGNAL, descriptor, all_threads=True)
    # The thread inherits this mask, so that it takes no signal that is meant for the task.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {STACK_SIGNAL})
    _thread.start_new_thread(_answer, (descriptor,))  # `threading` does not list it, so no task joins it
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _answer(descriptor: int) -> None:
    with suppress(OSError), open(descriptor, "wb", closefd=False) as answers:
        answers.write(b"%d\n" % (threading.get_native_id() if sys.platform == "linux" else os.getpid()))
        answers.flush()
        while os.read(descriptor, 64):
            answers.write(f"{json.dumps(_stacks()[:_MOST_THREADS])}\n".encode())
            answers.flush()


def _stacks() -> list[tuple[str, Frames]]:
    names = {each.ident: each.name for each in threading.enumerate()}
    found, coroutines = [], list[tuple[str, Frames]]()
    for ident, innermost in sys._current_frames().items():
        if ident != threading.get_ident():
            frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
            found.append((f"thread {names.get(ident, ident)}", _describe(frames)))
            with suppress(Exception):  # the loop goes on while it is looked at
                coroutines += _coroutines(frames)
    return sorted(found, key=lambda each: each[0] != "thread MainThread") + sorted(coroutines)


def _describe(frames: list[FrameType]) -> Frames:
    return [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames[-_MOST_FRAMES:]]


def _coroutines(frames: list[FrameType]) -> Iterator[tuple[str, Frames]]:
    """Where the asyncio tasks of a thread wait, which its own stack does not show."""
    if not (asyncio := sys.modules.get("asyncio")):
        return
    for frame in frames:
        if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:
            for task in asyncio.all_tasks(frame.f_locals["self"]):
                yield f"asyncio task {task.get_name()}", _describe(list(_awaited(task.get_coro())))


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
