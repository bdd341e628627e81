"""Describes a failed or cancelled run, as a message and as an exception."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from towline.errors import RemoteTraceback, RunCancelled, RunFailed
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import Error


def item_of(error: Error) -> str:
    """The item that failed, with its value: item 37 ('ACME')."""
    if error.item is None:
        return f"item {error.index}"
    return f"item {error.index} " + (error.item if error.item.startswith("(") else f"({error.item})")


def _subject(error: Error) -> str:
    return f"task {error.task!r}{'' if error.index is None else f', {item_of(error)}'}"


def describe_failure(status: DispatchStatus, *, with_value: bool = False) -> str:
    """The value of an item is left out unless it is asked for, since a report holds no arguments."""
    if status.error is None:
        return status.message or "no reason was recorded"
    error = status.error if with_value else status.error.model_copy(update={"item": None})
    return f"{_subject(error)}: {error.message}" if error.task else error.message


def exception_for(name: str, status: DispatchStatus, decode: Callable[[str], Any]) -> BaseException:
    """The task's own exception if it can be unpickled here, and otherwise `RunFailed` or `RunCancelled`."""
    error = status.error
    if status.phase == DispatchPhase.CANCELLED:
        return RunCancelled(f"{name} was cancelled", error)
    exception: BaseException = RunFailed(f"{name} failed: {describe_failure(status, with_value=True)}", error)
    if error and error.exception:
        with suppress(Exception):  # its class may exist only on the worker
            # A task's SystemExit or KeyboardInterrupt must not end the caller's program.
            if isinstance(original := decode(error.exception), Exception):
                note = f"Raised by {_subject(error)} of the Towline run {name}"
                vars(original).setdefault("__notes__", []).append(note)  # a frozen one refuses `add_note`
                exception = original
    if error and error.traceback:
        object.__setattr__(exception, "__cause__", RemoteTraceback(f"\n{error.traceback.rstrip()}"))
    return exception
