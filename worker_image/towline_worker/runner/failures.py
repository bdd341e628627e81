"""Describes an exception the way its author would want to read it."""

import os
import sysconfig
import traceback
from pathlib import Path

import towline
import towline_worker
from towline import limits, values
from towline.executors import CommandFailed, ExecutorNotFound, TaskCancelled
from towline.references import BadReference
from towline_worker.runner.code import NotFound
from towline_worker.runner.protocol import Failure

_OUR_FILES = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (towline, towline_worker))
_SELF_EXPLAINING = (values.BadValue, BadReference, NotFound, ExecutorNotFound, CommandFailed)


def describe(reason: str, error: BaseException, directory: str) -> Failure:
    """`reason` is what an error means at the stage that was reached."""
    if isinstance(error, CommandFailed) or (reason != "Exception" and isinstance(error, _SELF_EXPLAINING)):
        reason = "CommandFailed" if reason == "Exception" else reason
        message = "; ".join([str(error), *getattr(error, "__notes__", ())])
        return Failure(reason=reason, message=limits.head(message), traceback=None, exception=None)

    text = _format(error)
    if len(text) > limits.TRACEBACK_CHARS:
        with open(2, "w", errors="backslashreplace", closefd=False) as log:
            log.write(text)  # only its end fits on the Node
    if isinstance(error, TaskCancelled):  # the agent replaces this, if it was the one that sent the signal
        message = "the task's process got SIGTERM"
        return Failure(reason="Crashed", message=message, traceback=limits.tail(text), exception=None)
    return Failure(
        reason=reason,
        message=limits.head(_summary(error)),
        traceback=limits.tail(text),
        exception=_pickled(error, directory),
    )


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "(its message cannot be printed)"
    if isinstance(error, ModuleNotFoundError):
        text += "; install it in the worker's image, or send it with the workflow's code"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _format(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        each = pending.pop()
        each.stack[:] = _users_frames(each.stack)
        pending += filter(None, (each.__cause__, each.__context__, *(each.exceptions or ())))
    return "".join(report.format())


def _users_frames(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    """Without our own frames, nor those of the machinery through which we call user code."""
    library = sysconfig.get_path("stdlib")
    machinery = ("<frozen ", *(f"{library}/{name}" for name in ("asyncio/", "importlib/", "concurrent/")))
    frames, ours = [], False
    for frame in stack:
        ours = frame.filename.startswith(_OUR_FILES) or (ours and frame.filename.startswith(machinery))
        if not ours:
            frames.append(frame)
    return frames


def _pickled(error: BaseException, directory: str) -> str | None:
    try:
        pickled = values.encode(error, Path(directory))
    except Exception:
        return None
    for path in pickled.objects.values():
        path.unlink()
    return None if pickled.objects else pickled.text
