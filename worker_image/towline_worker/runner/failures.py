"""Turns an exception into a failure report, without Towline's own frames and without secrets."""

import base64
import json
import os
import reprlib
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path

import towline
import towline_worker
from towline.data import encoded, exceptions, values
from towline.executors import CommandFailed, ExecutorNotFound, TaskCancelled
from towline.protocol import limits
from towline.protocol.references import BadReference
from towline_worker.runner.code import NotFound
from towline_worker.runner.files import NOT_SENT, MissingOutput
from towline_worker.runner.protocol import Failure
from towline_worker.runner.redaction import Redactor

OUR_FILES = tuple(os.path.dirname(package.__file__ or "") + os.sep for package in (towline, towline_worker))
_SELF_EXPLAINING = (values.BadValue, BadReference, NotFound, ExecutorNotFound, MissingOutput)
_LARGEST_BYTES = 16 * limits.MIB


def describe(
    reason: str, error: BaseException, outbox: str | None, bundle: str | None, redactor: Redactor
) -> tuple[Failure, list[str]]:
    """The failure, and the objects in `outbox` that its exception needs.

    `reason` is what an error means at the stage that was reached. `bundle` is where the code lies.
    """

    def tidy(text: str) -> str:
        return redactor.text(text.replace(bundle + os.sep, "") if bundle else text)

    if isinstance(error, CommandFailed) or (reason != "Exception" and isinstance(error, _SELF_EXPLAINING)):
        reason = "CommandFailed" if reason == "Exception" else reason
        reason = "MissingOutput" if isinstance(error, MissingOutput) else reason
        # An excerpt may end in the middle of a secret, which would then not be recognised.
        message = error.without_excerpt if redactor and isinstance(error, CommandFailed) else str(error)
        message = tidy("; ".join([message, *getattr(error, "__notes__", ())]))
        return Failure(reason=reason, message=limits.head(message), traceback=None, exception=None), []

    text = tidy(_format(error))
    if len(text) > limits.TRACEBACK_CHARS:
        with open(2, "w", errors="backslashreplace", closefd=False) as log:
            log.write(text)  # the log gets the whole traceback, since the Node holds only its end
    if isinstance(error, TaskCancelled):  # the agent substitutes its own reason if it sent the signal
        message = "the task's process got SIGTERM"
        return Failure(reason="Crashed", message=message, traceback=limits.tail(text), exception=None), []
    message = limits.head(tidy(_summary(error)))
    failure = Failure(reason=reason, message=message, traceback=limits.tail(text), exception=None)
    if outbox and (pickled := _pickled(error, Path(outbox), redactor)):
        failure["exception"] = pickled.text
        return failure, list(pickled.objects)
    return failure, []


def describe_item(value: object, redactor: Redactor) -> str:
    """An item's value, briefly. Secrets are masked before anything is cut, which could hide one in part."""
    if isinstance(value, bytes | bytearray):
        return f"{len(value):,} bytes"
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxdict = 3, 8
    shortener.maxstring, shortener.maxother = (
        (sys.maxsize, sys.maxsize) if redactor else (80, limits.ITEM_CHARS)
    )
    return limits.head(" ".join(redactor.text(shortener.repr(value)).split("\n")), limits.ITEM_CHARS)


def _summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "(its message cannot be printed)"
    if isinstance(error, ModuleNotFoundError):
        text += (
            "; list it in the pool's requirements, use an image that has it, "
            "or send it with the workflow's code"
        )
    text += "".join(f"; {note}" for note in getattr(error, "__notes__", ()) if str(note).startswith(NOT_SENT))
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
    """The stack without Towline's frames, or the library frames through which Towline calls user code."""
    library = sysconfig.get_path("stdlib")
    machinery = ("<frozen ", *(f"{library}/{name}" for name in ("asyncio/", "importlib/", "concurrent/")))
    frames, ours = [], False
    for frame in stack:
        ours = frame.filename.startswith(OUR_FILES) or (ours and frame.filename.startswith(machinery))
        if not ours:
            frames.append(frame)
    return frames


def _pickled(error: BaseException, outbox: Path, redactor: Redactor) -> values.Encoded | None:
    """The pickled exception, or None if it cannot be pickled or contains a secret."""
    try:
        if (pickled := _encode(error, outbox)) is None:
            _replace_unpicklable(error, outbox, set())
            str(error)  # raises if the message needs a replaced value; then no pickle is sent
            pickled = values.encode(error, outbox)
    except Exception:
        return None
    if redactor:
        inline = json.loads(pickled.text).get(encoded.PICKLE)
        data = (
            [base64.b64decode(inline["data"])] if inline else map(Path.read_bytes, pickled.objects.values())
        )
        if any(map(redactor.finds, data)):
            return None
    return pickled


def _encode(value: object, outbox: Path) -> values.Encoded | None:
    try:
        found = values.encode(value, outbox)
    except Exception:
        return None
    size = sum(path.stat().st_size for path in found.objects.values())
    return found if size <= _LARGEST_BYTES else None


def _replace_unpicklable(error: BaseException, outbox: Path, seen: set[int]) -> None:
    """Replace arguments and attributes that are unpicklable or too large, such as a lock, with their text."""

    def portable(value: object, as_text: Callable[[object], str] = repr) -> object:
        if isinstance(value, BaseException):
            _replace_unpicklable(value, outbox, seen)
            return value
        return value if _encode(value, outbox) else limits.head(as_text(value), _LARGEST_BYTES // 16)

    if id(error) in seen:
        return
    seen.add(id(error))
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        portable(member)
    for name, value in exceptions.state_of(error).items():
        if name == "args":
            value = tuple(portable(each, str if len(value) == 1 else repr) for each in value)
        object.__setattr__(error, name, portable(value))
