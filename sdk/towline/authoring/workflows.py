"""`@towline.workflow`."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, Self, TypeVar, Unpack, cast, overload

from towline.authoring.options import Defaults, ScheduleOptions, WorkflowOptions, check_names
from towline.capture.decorated import Decorated, building
from towline.context import NotInTask, task_metadata
from towline.errors import InvalidWorkflow

if TYPE_CHECKING:
    from towline.authoring.builder import Builder
    from towline.client.run import Run
    from towline.manifest.submission import Submission

P = ParamSpec("P")
R = TypeVar("R")


class Workflow(Decorated, Generic[P, R]):
    """A function that calls tasks. Its body runs here, once, to build the graph; the tasks run on workers.

    The arguments of `run`, `submit` and `manifest` are all the function's own. Where and how it runs is
    set with `with_options`.
    """

    def __init__(self, function: Callable[P, R], options: WorkflowOptions) -> None:
        if not callable(function):
            raise TypeError(f"a workflow is made from a function, not {function!r}; give options by keyword")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError("a workflow is a plain `def` that calls tasks; the tasks may be `async def`")
        functools.update_wrapper(self, function, updated=())
        self.fn: Callable[P, R] = function
        self.options = _checked(options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Inside another workflow, add its tasks to that one. Outside any run, call them in this process.

        Inside a running task, give something to return: the workflow then runs as a child of this run.
        """
        if builder := building.get():
            return self.inline(builder, args, kwargs)
        try:
            task_metadata()
        except NotInTask:
            return self.fn(*args, **kwargs)
        inspect.signature(self.fn).bind(*args, **kwargs)  # so that bad arguments raise at the call
        return cast(R, ChildCall(self, args, kwargs))

    def inline(self, builder: Builder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> R:
        with builder.within(self.options):
            return self.fn(*args, **kwargs)

    def with_options(self, **options: Unpack[WorkflowOptions]) -> Self:
        """A copy with these options in place of its own."""
        changed = copy.copy(self)
        changed.options = self.options | _checked(options)
        return changed

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it on this machine and return its result. The tasks' output goes to standard error."""
        from towline.client.local import LocalBackend
        from towline.client.run import Run

        with closing(self.with_options(local=True)._build(args, kwargs)) as submission:
            backend = LocalBackend(submission.target.workers, submission.target.slots, reuse_engine=True)
            handle: Run[R] = Run.start(backend, submission)
        try:
            handle.echo()
        finally:
            # After an interrupt this cancels the run, and a second interrupt kills it.
            handle.backend.release(handle.snapshot)
        return handle.result()

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Start it on the cluster, and return at once."""
        from towline.client.connecting import connect
        from towline.client.local import LocalBackend
        from towline.client.run import Run

        with closing(self._build(args, kwargs)) as submission:
            target = submission.target
            if self.options.get("local"):
                return Run.start(LocalBackend(target.workers, target.slots), submission)
            return Run.start(connect(namespace=target.namespace, context=target.context), submission)

    def manifest(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """YAML for `kubectl apply`, with the code and the arguments inside it."""
        with closing(self._build(args, kwargs, standalone=True)) as submission:
            return submission.to_yaml()

    def deploy(
        self,
        *,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        **schedule: Unpack[ScheduleOptions],
    ) -> str:
        """Store it as a template and, given `cron`, a schedule. Returns their name.

        `parameters` are the arguments of the runs that do not set their own.
        """
        from towline.authoring import deployments

        return deployments.deploy(self, name, parameters or {}, schedule)

    def _build(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], standalone: bool = False
    ) -> Submission:
        """Run the body and return the submission. `Run.retry` calls this too."""
        from towline.authoring.dispatches import build

        return build(self, args, kwargs, standalone=standalone)

    def __repr__(self) -> str:
        return f"<towline.Workflow {getattr(self, '__name__', self.fn)}>"


@dataclass(frozen=True, eq=False, repr=False)
class ChildCall:
    """What calling a workflow gives inside a running task. The task can only return it."""

    workflow: Workflow[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def __towline_dispatch__(self, directory: Path) -> tuple[dict[str, Any], dict[str, Path]]:
        from towline.authoring.dispatches import build_child

        return build_child(self.workflow, self.args, self.kwargs, directory)

    def _refuse(self, *_: object) -> NoReturn:
        name = getattr(self.workflow, "__name__", "workflow")
        raise InvalidWorkflow(
            f"inside a task, {name}(...) has no value: return it as it is, and it runs as a child workflow; "
            f"to run its tasks here, one by one, call {name}.fn(...)"
        )

    __bool__ = __iter__ = __getitem__ = __len__ = __str__ = __format__ = __reduce_ex__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __lt__ = __gt__ = _refuse


def _checked(options: WorkflowOptions) -> WorkflowOptions:
    check_names(options, WorkflowOptions, "a workflow")
    check_names(options.get("defaults", ()), Defaults, "defaults")
    for name in ("workers", "slots"):
        if (count := options.get(name)) is not None and (type(count) is not int or count < 1):
            hint = "; to describe a run's own workers, use allocation" * isinstance(count, Mapping)
            raise ValueError(f"{name} must be a whole number from 1, not {count!r}{hint}")
    for name in ("setup", "include"):
        if not isinstance(options.get(name, ()), list | tuple):
            raise TypeError(f"{name} takes a list")
    return options


@overload
def workflow(function: Callable[P, R], /, **options: Unpack[WorkflowOptions]) -> Workflow[P, R]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """Make a function a workflow, as `@workflow` or as `@workflow(parallelism=10)`."""
    if function is None:
        return lambda function: Workflow(function, options)
    return Workflow(function, options)
