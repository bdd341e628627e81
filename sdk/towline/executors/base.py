"""The executor base class, and the lifecycle that it takes every attempt through."""

import contextvars
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, final

from towline.context import TaskContext, TaskMetadata
from towline.executors.calling import prepare_call

if TYPE_CHECKING:
    import asyncio

_CANCEL_HEAD_START_SECONDS = 1.0


class TaskCancelled(KeyboardInterrupt):
    """Raised in a task that is cancelled or out of time. Libraries let a KeyboardInterrupt pass."""


class Executor:
    """Runs tasks. This class calls the function in the worker's process; subclass it to do otherwise.

    Each of `setup`, `run`, `teardown` and `cancel` may be a plain method or an `async` one. One instance
    serves many tasks, so keep what belongs to an attempt in its `task_metadata`, never on `self`.
    """

    def setup(self, task_metadata: TaskMetadata) -> Any:
        """Prepare for one attempt."""

    def run(
        self,
        function: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
        task_metadata: TaskMetadata,
    ) -> Any:
        """Return the task's result. `function` is a plain callable, even for an `async def` task."""
        return function(*args, **kwargs)

    def teardown(self, task_metadata: TaskMetadata) -> Any:
        """Free what the attempt holds, however it ended.

        After a crash or a lost worker this is called in another process, so it may be called twice, or for
        an attempt whose `setup` never ran.
        """

    def cancel(self, task_metadata: TaskMetadata) -> Any:
        """Stop the attempt's work. Called on cancellation or timeout, while `run` still waits."""

    @final
    def execute(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        task_metadata: TaskMetadata,
        spent: dict[str, float] | None = None,
    ) -> Any:
        """Run one attempt through `setup`, `run` and `teardown`.

        The seconds that `setup` and `teardown` take are written to `spent`.
        """
        call = prepare_call(function, args, kwargs, task_metadata)
        with TaskContext(task_metadata):
            return _Lifecycle(self, task_metadata, spent).run(*call)

    @final
    def clean_up(self, task_metadata: TaskMetadata, *, cancel: bool = False) -> None:
        """End the lifecycle of an attempt whose own process is gone."""
        with TaskContext(task_metadata):
            lifecycle = _Lifecycle(self, task_metadata)
            if cancel:
                lifecycle.cancel()
            lifecycle.wait(self.teardown(task_metadata))


def interrupt() -> None:
    """Cancel what this thread is doing, by raising `TaskCancelled`. For use in a signal handler.

    An attempt that has reached `cancel` or `teardown` is left to finish.
    """
    if _thread.lifecycle is None:
        raise TaskCancelled
    _thread.lifecycle.interrupt()


class _ThreadState(threading.local):
    lifecycle: "_Lifecycle | None" = None
    # Kept from one attempt to the next, because an executor may hold connections that belong to it.
    loop: "asyncio.AbstractEventLoop | None" = None


_thread = _ThreadState()


class _Lifecycle:
    def __init__(
        self, executor: Executor, metadata: TaskMetadata, spent: dict[str, float] | None = None
    ) -> None:
        self._executor = executor
        self._spent = spent
        self._metadata = metadata
        self._ending = False
        self._canceller: threading.Thread | None = None
        self._awaited: asyncio.Future[Any] | None = None

    def run(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        executor, metadata = self._executor, self._metadata
        outer, _thread.lifecycle = _thread.lifecycle, self
        try:
            try:
                self._stage("setup", executor.setup)
                result = self.wait(executor.run(function, args, kwargs, metadata))
                self._ending = True
            except BaseException as error:
                self._end_after(error)
                raise
            if self._canceller:  # `run` swallowed the interruption
                self._canceller.join()
            self._stage("teardown", executor.teardown)
            return result
        finally:
            _thread.lifecycle = outer

    def _stage(self, name: str, method: Callable[[TaskMetadata], Any]) -> None:
        if type(self._executor) is Executor:  # its stages do nothing
            return
        began = time.monotonic()
        try:
            self.wait(method(self._metadata))
        finally:
            if self._spent is not None:
                self._spent[name] = time.monotonic() - began

    def _end_after(self, error: BaseException) -> None:
        interrupted, self._ending = self._ending, True
        if interrupted or isinstance(error, KeyboardInterrupt):
            self.cancel()
        try:
            self._stage("teardown", self._executor.teardown)
        except Exception as second:
            error.add_note(f"The executor's teardown failed too: {type(second).__name__}: {second}")

    def interrupt(self) -> None:
        if self._ending:
            return
        self._ending = True
        if not inspect.iscoroutinefunction(self._executor.cancel):
            # On a thread of its own, in case it needs a lock that the interrupted code holds.
            context = contextvars.copy_context()
            self._canceller = threading.Thread(target=context.run, args=[self._call_cancel], daemon=True)
            self._canceller.start()
            self._canceller.join(_CANCEL_HEAD_START_SECONDS)
        raise TaskCancelled

    def cancel(self) -> None:
        interrupted = self._awaited
        if self._canceller:
            self._canceller.join()
        else:
            self._call_cancel()
        if interrupted and not interrupted.done():
            import asyncio

            interrupted.cancel()
            self.wait(asyncio.wait([interrupted]))

    def _call_cancel(self) -> None:
        try:
            self.wait(self._executor.cancel(self._metadata))
        except Exception:
            traceback.print_exc()  # into the attempt's output; `teardown` is still to run

    def wait(self, returned: Any) -> Any:
        """Return what an executor's method returned, after awaiting it if it is a coroutine."""
        return self._await(returned) if inspect.iscoroutine(returned) else returned

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio  # most processes never need it, and it is slow to import

        loop = _thread.loop = _thread.loop or asyncio.new_event_loop()
        self._awaited = asyncio.ensure_future(awaitable, loop=loop)
        return loop.run_until_complete(self._awaited)
