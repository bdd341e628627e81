"""Gives every task the same shape: a plain function, with its metadata among its arguments."""

import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

PARAMETER = "task_metadata"

Function = Callable[..., Any]


def prepare_call(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], metadata: dict[str, Any]
) -> tuple[Function, list[Any], dict[str, Any]]:
    """Return a synchronous function and its arguments, including `task_metadata` if it takes that."""
    try:
        plain, position, by_keyword = _describe_once(function)
    except TypeError:  # it cannot be hashed
        plain, position, by_keyword = _describe(function)
    args, kwargs = list(args), dict(kwargs)
    if position is not None and (position < len(args) or not by_keyword):
        args.insert(position, metadata)
    elif by_keyword:
        kwargs.setdefault(PARAMETER, metadata)
    return plain, args, kwargs


def _describe(function: Function) -> tuple[Function, int | None, bool]:
    """The function to call; the position of its metadata parameter; whether that can be given by name."""
    plain = _blocking(function) if inspect.iscoroutinefunction(function) else function
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):  # many built-ins have no signature
        return plain, None, False
    found = parameters.get(PARAMETER)
    if found is None or found.kind in (found.VAR_POSITIONAL, found.VAR_KEYWORD):
        return plain, None, False
    position = None if found.kind is found.KEYWORD_ONLY else list(parameters).index(PARAMETER)
    return plain, position, found.kind is not found.POSITIONAL_ONLY


_describe_once = functools.lru_cache(maxsize=1024)(_describe)


def _blocking(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _complete(function(*args, **kwargs))

    return call


def _complete(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio  # most processes never need it, and it is slow to import
    from concurrent.futures import Future

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        in_loop = False
    else:
        in_loop = True
    if not in_loop:
        return asyncio.run(coroutine)

    # An async executor has called the function directly, and one thread cannot run two loops.
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(coroutine))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return outcome.result()
