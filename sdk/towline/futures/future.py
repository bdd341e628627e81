"""The future of one call."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pickle import PicklingError
from typing import TYPE_CHECKING, Any, TypeVar

from towline.capture import call_inputs
from towline.client.run import Run
from towline.data import encoded, values
from towline.errors import RemoteTraceback, RunFailed
from towline.protocol.open_items import Outcome
from towline.resources.node import Error

if TYPE_CHECKING:
    from towline.futures.stream import Stream

T = TypeVar("T")

_UNFETCHED: Any = object()
_PROCESS_DIED = ("Crashed", "OutOfMemory", "WorkerLost")


class _Encoding(threading.local):
    inputs: "dict[CallFuture[Any], int] | None" = None  # while a call's arguments are encoded: by position


encoding = _Encoding()


class CallFuture(Future[T]):
    """A large result stays in the store until `result` is called."""

    key = ""  # only under a name
    index: int | None = None  # once it is sent
    encoded_result = ""
    source: Run[Any]  # whose store has the result
    _settler: int | None = None  # the thread that gives it its outcome

    def __init__(self, stream: "Stream") -> None:
        super().__init__()
        self.stream = stream

    def result(self, timeout: float | None = None) -> T:
        try:
            if (value := super().result(timeout)) is _UNFETCHED:
                value = self._result = self.source.decode(self.encoded_result)
            return value
        finally:
            del self  # the exception's traceback holds this frame, and this future holds the exception

    def cancel(self) -> bool:
        """Cancel the call unless it has started. For one that has been sent, this asks the operator."""
        if not (self.done() or self.running()):
            self.stream.cancel([self])
        return self.cancelled()

    def __reduce__(self) -> Any:
        if encoding.inputs is None:
            raise TypeError("a future can be sent only as an argument of a call, or inside one")
        return call_inputs.result_at, (encoding.inputs.setdefault(self, len(encoding.inputs)),)

    @property
    def is_claimed(self) -> bool:
        return self._settler is not None

    def claim(self) -> bool:
        """True for the one caller who is to give it its outcome."""
        with self._condition:
            if self._settler is not None:
                return False
            self._settler = threading.get_ident()
            return True

    def wait_if_claimed(self) -> None:
        """Wait for an outcome that another thread is just giving it."""
        with self._condition:
            if self._settler not in (None, threading.get_ident()):
                self._condition.wait_for(self.done)

    def mark_running(self) -> None:
        with self._condition:
            if not (self._settler or self.running()):
                self.set_running_or_notify_cancel()

    def mark_cancelled(self) -> None:
        if super().cancel():
            self.set_running_or_notify_cancel()  # only this wakes `wait` and `as_completed`
        else:  # an earlier program had cancelled it, or it was seen to start on a worker that was lost
            self.set_exception(RunFailed("the call was cancelled", None))

    def settle(self, outcome: Outcome, source: Run[Any]) -> None:
        if outcome.phase == "Cancelled":
            self.mark_cancelled()
        elif outcome.error is not None and outcome.phase == "Failed":
            failure = Error.model_validate(outcome.error)
            failure.traceback = failure.traceback and self.stream.session.sources.restore(failure.traceback)
            self.set_exception(_exception_for(failure, source))
        else:
            self.source, self.encoded_result = source, outcome.result or encoded.NULL
            try:
                value = _decode_unless_stored(self.encoded_result)
            except (Exception, SystemExit) as error:  # unpickling runs the user's code
                self.set_exception(error)
            else:
                self.set_result(value)


def cancel_all(futures: Iterable[Future[Any]]) -> None:
    """Cancel the calls that have not started, with one request for those of a stream."""
    by_stream: dict[Stream, list[CallFuture[Any]]] = {}
    for each in futures:
        if isinstance(each, CallFuture) and not (each.done() or each.running()):
            by_stream.setdefault(each.stream, []).append(each)
    for stream, waiting in by_stream.items():
        stream.cancel(waiting)


def _decode_unless_stored(text: str) -> Any:
    if text.isdecimal():
        return int(text)
    return _UNFETCHED if encoded.stored_objects(text) else values.decode(text, _no_objects)


def _no_objects(digest: str) -> Any:
    raise AssertionError(f"the value names no stored object, but needs {digest}")


def is_from_initializer(outcome: Outcome) -> bool:
    message = str(outcome.error and outcome.error.get("message"))
    return outcome.phase == "Failed" and message.startswith(f"RuntimeError: {call_inputs.INITIALIZER_FAILED}")


def _exception_for(error: Error, source: Run[Any]) -> BaseException:
    message = f"call {error.index} of {source.name} failed: {error.message}"
    exception: BaseException = RunFailed(message, error)
    if error.reason in _PROCESS_DIED:
        exception = BrokenProcessPool(message)
    elif error.reason == "BadResult" and not error.exception:
        exception = PicklingError(message)
    elif error.exception:
        with suppress(Exception):  # its class may exist only on the worker
            if isinstance(original := source.decode(error.exception), BaseException):
                exception = original
    if error.traceback:
        object.__setattr__(exception, "__cause__", RemoteTraceback(f"\n{error.traceback.rstrip()}"))
    return exception
