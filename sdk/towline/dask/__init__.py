"""A Dask scheduler: `collection.compute(scheduler=towline.dask.get)`.

`shuffles` keeps Dask's shuffles off the disk, `calls` turns its graph into calls, and `steps` runs one on a
worker. Workers load this package, so it imports the executor only when it is used.
"""

from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, wait
from typing import Any

import towline

try:
    import dask
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "towline.dask needs Dask, both here and on the workers: pip install dask", name=error.name
    ) from error

from towline.dask import calls, shuffles, steps

__all__ = ["get"]


def get(graph: Any, keys: Any, **_: Any) -> Any:
    """Compute a key of a Dask graph, or nested lists of keys, which give nested tuples.

    The tasks run on the innermost enclosing `WorkerPoolExecutor`, or else on a new one with no options.
    Dask passes on every keyword of `compute`; those are for its optimizers and its own schedulers.
    """
    from towline.futures import current_executor

    wanted = list(_flatten(keys))
    fuse = dask.config.get("optimization.fuse.active", None) is not False
    plan = calls.plan(shuffles.graph_of(graph, wanted), wanted, fuse=fuse)
    if executor := current_executor():
        results = _run(plan, executor)
    else:
        with towline.WorkerPoolExecutor() as executor:
            results = _run(plan, executor)
    return _nest(keys, dict(zip(wanted, results, strict=True)))


def _run(plan: calls.Plan, executor: Executor) -> list[Any]:
    from towline.futures import cancel_all

    futures: dict[calls.Step, Future[Any]] = {}
    failed: list[Future[Any]] = []

    def note_failure(future: Future[Any]) -> None:
        if future.cancelled() or future.exception():
            failed.append(future)

    try:
        for call in plan.calls:
            if failed:  # `submit` waits for room, so a large graph may fail long before its last call
                break
            inputs = [futures[each] if isinstance(each, calls.Step) else each.value for each in call.inputs]
            futures[call.last] = future = executor.submit(steps.evaluate, call.steps, *inputs)
            future.add_done_callback(note_failure)
        done, _ = wait(failed or futures.values(), return_when=FIRST_EXCEPTION)
        for future in futures.values():  # in this order, a cause comes before the calls that it failed
            if future in done and future.exception():
                future.result()
        return [
            futures[each].result() if isinstance(each, calls.Step) else each.value for each in plan.results
        ]
    except BaseException:
        cancel_all(futures.values())
        raise


def _flatten(keys: Any) -> Iterator[Any]:
    if isinstance(keys, list):
        for each in keys:
            yield from _flatten(each)
    else:
        yield keys


def _nest(keys: Any, results: dict[Any, Any]) -> Any:
    return tuple(_nest(each, results) for each in keys) if isinstance(keys, list) else results[keys]
