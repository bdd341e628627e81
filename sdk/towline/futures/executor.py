"""`towline.WorkerPoolExecutor`."""

import copy
import re
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from contextvars import ContextVar
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from towline.authoring.options import Defaults, TaskOptions, as_fields, check_names, merge, updated
from towline.authoring.tasks import Task
from towline.client.run import Run
from towline.cpus import cpu_count
from towline.futures import runs, tasks
from towline.futures.future import CallFuture, cancel_all
from towline.futures.session import Session
from towline.futures.stream import Stream
from towline.manifest.submission import Json, Submission

P = ParamSpec("P")
T = TypeVar("T")

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,54}[a-z0-9])?")
_entered: ContextVar[tuple["WorkerPoolExecutor", ...]] = ContextVar("entered", default=())


def current_executor() -> "WorkerPoolExecutor | None":
    """The executor of the innermost `with` block that this thread or asyncio task is in."""
    return next(reversed(_entered.get()), None)


class WorkerPoolExecutor(Executor):
    """Runs calls on a cluster's workers or, with `local`, on this machine. `options` are those of a task.

    With a `name`, the run outlives the program, and a program that is started again goes on where it was.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        local: bool = False,
        name: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        **options: Unpack[Defaults],
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if name is not None and not _NAME.fullmatch(name):
            raise ValueError(f"name takes up to 56 lower-case letters, digits and dashes, not {name!r}")
        check_names(options, TaskOptions, "an executor")
        self._fields = as_fields(options)
        with closing(Submission({"spec": {}})) as trial:  # a wrong option must not leave a run behind
            tasks.define(self._fields, trial)
        self.name = name
        self.max_workers = max_workers or (cpu_count() if local else None)
        """The most calls that run at once. None on a cluster means as many as the pool has slots."""
        backend = runs.backend_for(local, namespace, context, max_workers)
        self._session = Session(
            lambda: runs.attach(backend, name, max_workers), name, initializer, (*initargs,)
        )
        self._owner: WorkerPoolExecutor | None = None  # a view keeps its original executor alive
        self._streams: dict[str, Stream] = {}  # by the options of the task that is called, if it is one
        weakref.finalize(self, self._session.shutdown, wait=False).atexit = False
        self._stream_for({})  # its requests also serve as this program's heartbeat

    @property
    def run(self) -> Run[Any]:
        """The run that has the calls, for its name, logs and status."""
        return self._session.run

    def with_options(self, **options: Unpack[TaskOptions]) -> Self:
        """A view whose calls have other task options. It shares this executor's run, and its shutdown."""
        check_names(options, TaskOptions, "an executor")
        view = copy.copy(self)
        view._fields = updated(self._fields, options)
        view._owner, view._streams = self._owner or self, {}
        view._stream_for({})
        return view

    def _stream_for(self, own: Json) -> Stream:
        if (key := repr(own)) not in self._streams:
            self._streams[key] = self._session.stream_for(merge(self._fields, own))
        return self._streams[key]

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule a call. This waits while too many are outstanding.

        A future of this executor among the arguments, at any depth, stands for its result.
        """
        return self._submit(fn, args, kwargs)

    def _submit(self, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallFuture[T]:
        if isinstance(fn, Task):
            return self._session.submit(self._stream_for(fn.fields), fn.fn, args, kwargs)
        return self._session.submit(self._stream_for({}), fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """As `Executor.map`. Calls are batched by themselves, so `chunksize` has no effect."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        futures = deque(self._submit(fn, args, {}) for args in zip(*iterables, strict=False))
        return _results(futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # As with `ProcessPoolExecutor`, a call counts as started once a local process is free for it.
        spared = self.max_workers if self.run.backend.is_local else None
        self._session.shutdown(wait=wait, cancel_futures=cancel_futures, spared=spared or 0)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Leaving the block of a view leaves its executor open."""
        _entered.set(tuple(each for each in _entered.get() if each is not self))
        if self._owner is None:
            if isinstance(error, KeyboardInterrupt):
                self._session.interrupt()
            self.shutdown()


def _results(futures: deque[CallFuture[T]], deadline: float | None) -> Iterator[T]:
    try:
        while futures:
            futures[0].result(None if deadline is None else deadline - time.monotonic())
            yield futures.popleft().result()  # keeps no reference to the yielded result
    finally:
        cancel_all(futures)
        futures.clear()
