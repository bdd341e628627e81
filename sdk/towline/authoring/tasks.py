"""`@towline.task`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from towline.authoring.options import TaskOptions, as_fields, check_names, updated
from towline.capture.decorated import Decorated, building

P = ParamSpec("P")
R = TypeVar("R")


class Task(Decorated, Generic[P, R]):
    """Inside a workflow, calling it adds a task to the graph. Anywhere else it is the function itself."""

    def __init__(self, function: Callable[P, R], options: TaskOptions) -> None:
        if not callable(function):
            raise TypeError(f"a task is made from a function, not {function!r}; give options by keyword")
        check_names(options, TaskOptions, "a task")
        functools.update_wrapper(self, function, updated=())
        self.fn: Callable[P, R] = function
        self.__towline_function__ = function
        self.fields = as_fields(options)
        self.predecessors: tuple[Any, ...] = ()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if builder := building.get():
            return cast(R, builder.call(self, args, kwargs))
        return self.fn(*args, **kwargs) if self._is_wanted() else cast(R, None)

    def map(self, items: Iterable[Any], /, *args: Any, **kwargs: Any) -> list[R]:
        """Call it for each item, in parallel. The item is the first argument, and these follow it."""
        if builder := building.get():
            return cast(list[R], builder.map(self, items, args, kwargs))
        if not self._is_wanted():
            return cast(list[R], None)
        function: Callable[..., R] = self.fn
        return [function(item, *args, **kwargs) for item in items]

    def starmap(self, items: Iterable[Iterable[Any]], /, *args: Any, **kwargs: Any) -> list[R]:
        """As `map`, for items that each hold several first arguments, such as those of `towline.zip`."""
        if builder := building.get():
            return cast(list[R], builder.starmap(self, items, args, kwargs))
        if not self._is_wanted():
            return cast(list[R], None)
        function: Callable[..., R] = self.fn
        return [function(*item, *args, **kwargs) for item in items]

    def _is_wanted(self) -> bool:
        """In a direct call a comparison gives a plain bool, and Python makes -2 of `~True`."""
        when = self.fields.get("when", True)
        return bool(when) and not (type(when) is int and when == -2)

    def after(self, *results: Any) -> Self:
        """A copy that waits for these results, stages, pipelines or named groups, without their values."""
        changed = copy.copy(self)
        changed.predecessors += results
        return changed

    def with_options(self, **options: Unpack[TaskOptions]) -> Self:
        """A copy with other options. Maps merge by key, and None unsets an option."""
        check_names(options, TaskOptions, "a task")
        changed = copy.copy(self)
        changed.fields = updated(self.fields, options)
        if options.get("service") is False:
            changed.fields.pop("service", None)
        return changed

    def __repr__(self) -> str:
        return f"<towline.Task {getattr(self, '__name__', self.fn)}>"


def call_carried(function: Callable[..., Any], /, *args: Any, task_metadata: Any, **kwargs: Any) -> Any:
    """Run a task that was added to an open run, whose pickled function is its first argument."""
    from towline.capture.namespaces import enter
    from towline.executors.calling import prepare_call

    plain, all_args, all_kwargs = prepare_call(enter(function), args, kwargs, task_metadata)
    return plain(*all_args, **all_kwargs)


def call_with_modules(code: list[Any], /, *args: Any, task_metadata: Any, **kwargs: Any) -> Any:
    """As `call_carried`. Loading `code` has added modules; it ends in the function, or the name of that."""
    import pkgutil

    function = pkgutil.resolve_name(code[-1]) if isinstance(code[-1], str) else code[-1]
    function = getattr(function, "__towline_function__", function)
    return call_carried(function, *args, task_metadata=task_metadata, **kwargs)


@overload
def task(function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Make a function a task, as `@task` or as `@task(retries=3, timeout="5m")`."""
    if function is None:
        return lambda function: task(function, **options)
    return function.with_options(**options) if isinstance(function, Task) else Task(function, options)
