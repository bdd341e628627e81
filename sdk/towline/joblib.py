"""A joblib back end. After this import, `joblib.parallel_config(backend="towline")` selects it.

Workers load this module, so it imports the executor only when it is used.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import towline

try:
    import joblib
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "towline.joblib needs joblib, both here and on the workers: pip install joblib", name=error.name
    ) from error

from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, ThreadingBackend

__all__ = ["TowlineBackend"]

_JOBS_WITHOUT_MAX_WORKERS = 100


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs on a worker, where a nested `Parallel` gets threads. Stored calls name it, so it cannot move."""
    with joblib.parallel_config(backend=ThreadingBackend(nesting_level=1)):
        return function(*args, **kwargs)


class TowlineBackend(ParallelBackendBase):  # type: ignore[misc]
    """Runs on the innermost enclosing `WorkerPoolExecutor`, or else on a new one."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None) -> None:
        super().__init__(nesting_level=nesting_level)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        from towline.futures import current_executor

        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0; -1 uses every worker")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        executor = current_executor()
        workers = (executor and executor.max_workers) or _JOBS_WITHOUT_MAX_WORKERS
        return max(workers + 1 + (n_jobs or -1), 2)  # with 1, joblib would run the calls in this process

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        # Every `Parallel` under one `parallel_config` gets this object, and must not abort the others' calls.
        raise FallbackToBackend(TowlineLoop(self.nesting_level))


class TowlineLoop(AutoBatchingMixin, TowlineBackend):  # type: ignore[misc]
    """The back end of one `Parallel`.

    joblib sizes its batches by the clock. They decide only how far it reads ahead: each item is a call of its
    own, so that a program that is started again makes the same calls.
    """

    def __init__(self, nesting_level: int | None) -> None:
        super().__init__(nesting_level=nesting_level)
        self._resources = ExitStack()
        self._lock = threading.Lock()
        self._unfinished: set[Future[Any]] = set()

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        from towline.futures import current_executor

        count = self.effective_n_jobs(n_jobs)
        self.parallel = parallel
        if count > 1:
            # joblib's callback submits more calls, which may block. The executor's thread must not.
            self._callbacks = ThreadPoolExecutor(1, "towline-joblib")
            self._resources.callback(self._callbacks.shutdown, wait=False)
            if executor := current_executor():
                self._executor = executor
            else:
                self._executor = towline.WorkerPoolExecutor(max_workers=n_jobs if n_jobs > 0 else None)
                self._resources.callback(self._executor.shutdown, cancel_futures=True)
        return count

    def submit(self, func: Any, callback: Callable[[list[Future[Any]]], None]) -> list[Future[Any]]:
        """Submit a batch. `callback` gets its futures once all have succeeded, or else the first to fail."""
        futures = [self._submit(function, args, kwargs) for function, args, kwargs in func.items]
        waiting, callbacks = set(futures), self._callbacks

        def on_done(future: Future[Any]) -> None:
            has_failed = future.cancelled() or future.exception() is not None
            with self._lock:
                self._unfinished.discard(future)
                if future not in waiting:
                    return
                waiting.difference_update(futures if has_failed else [future])
                if waiting:
                    return
            with suppress(RuntimeError):  # the loop has ended, or the interpreter is exiting
                callbacks.submit(callback, [future] if has_failed else futures)

        with self._lock:
            self._unfinished.update(futures)
        for future in futures:
            future.add_done_callback(on_done)
        return futures

    def _submit(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Future[Any]:
        if self._executor.name:
            kwargs = _without_idle_context(function, kwargs)
        try:
            return self._executor.submit(call, function, *args, **kwargs)
        except Exception as error:  # raised in joblib's callback, it would leave `Parallel` waiting for ever
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def retrieve_result_callback(self, out: list[Future[Any]]) -> list[Any]:
        return [future.result() for future in out]

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancel the calls that have not started."""
        from towline.futures import cancel_all

        with self.parallel._lock, self._lock:  # joblib holds its lock while it submits a batch
            unfinished = list(self._unfinished)
        cancel_all(unfinished)

    def terminate(self) -> None:
        self._resources.close()
        self.reset_batch_stats()


def _without_idle_context(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """scikit-learn's searches give each fit a context with a random id and the time, so no call would recur.

    The `caller` holds it too. Both are for the search's callbacks; if it has none, the fit needs neither.
    """
    name = getattr(function, "__module__", None), getattr(function, "__name__", None)
    is_fit = name == ("sklearn.model_selection._validation", "_fit_and_score")
    is_idle = is_fit and getattr(kwargs.get("callback_ctx"), "_callbacks", None) == []
    return kwargs | {"callback_ctx": None, "caller": None} if is_idle else kwargs


joblib.register_parallel_backend("towline", TowlineBackend)
