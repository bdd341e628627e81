"""Runs a workflow's body, and turns the calls that it makes into a Dispatch."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from towline import limits, names
from towline.authoring import options as fields
from towline.authoring.code import Code
from towline.authoring.commands import Program
from towline.authoring.options import SetupStep, WorkflowOptions
from towline.authoring.pending import Pending, building
from towline.authoring.tasks import Task
from towline.authoring.workflows import Workflow
from towline.errors import InvalidWorkflow
from towline.graph import compile_graph
from towline.manifest.submission import Json, Submission, Target
from towline.manifest.templates import keys_survive, template_of
from towline.resources import pool, task
from towline.resources.problems import Invalid, validate

_ITEM = object()  # stands for the item among the arguments of a mapped task


def build(
    workflow: Workflow[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    standalone: bool = False,
) -> Submission:
    """`standalone` keeps all that it can inside the manifest."""
    options = workflow.options
    metadata: Json = {"name": names.slug(options.get("name") or _name_of(workflow.fn), 57)}
    metadata |= {key: value for key in ("namespace", "labels") if (value := options.get(key))}
    dispatch = {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata, "spec": {}}
    target = Target(
        options.get("namespace"), options.get("context"), options.get("workers"), options.get("slots")
    )
    submission = Submission(dispatch, target=target, standalone=standalone)
    builder = Builder(submission)
    token = building.set(builder)
    try:
        builder.finish(workflow, workflow(*args, **kwargs))
        compile_graph(*submission.checkable())
    except BaseException as error:
        submission.close()
        if isinstance(error, Invalid):
            raise InvalidWorkflow(str(error)).with_traceback(error.__traceback__) from None
        raise
    finally:
        building.reset(token)
    return submission


class Builder:
    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self._code = Code(submission)
        self._tasks: dict[str, Json] = {}
        self._uses: Counter[str] = Counter()
        self._defaults: Json = {}
        self._setup: list[Json] = []
        self._pools: dict[str, Json] = {}

    @contextmanager
    def within(self, options: WorkflowOptions) -> Iterator[None]:
        """The body of a workflow, which may be one that another calls."""
        for name, spec in options.get("pools", {}).items():
            checked = validate(pool.WorkerPoolSpec, fields.as_fields(spec), subject=f"pool {name!r}")
            validate(task.TaskOptions, {"pool": name}, subject=f"pool {name!r}")
            self._pools.setdefault(name, checked.to_json())
        for given in options.get("setup", ()):
            step = given if isinstance(given, SetupStep) else fields.setup_step(given)
            function = step.function.fn if isinstance(step.function, Task) else step.function
            written = self._invocation(function, step.args, step.kwargs) | {"per": step.per}
            if written not in self._setup:
                self._setup.append(written)
        outer = self._defaults
        self._defaults = fields.merge(outer, fields.as_fields(options.get("defaults", {})))
        try:
            yield
        finally:
            self._defaults = outer

    def call(self, called: Task[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Pending:
        return self._add(called, self._checked_invocation(called, args, kwargs))

    def map(
        self, called: Task[..., Any], items: Iterable[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Pending:
        invocation = self._checked_invocation(called, (_ITEM, *args), kwargs)
        return self._add(called, invocation | {"forEach": self._items(items)})

    def order(self, later: Pending, earlier: Iterable[Any]) -> None:
        found = []
        for each in earlier:
            if not (results := list(_pending_in(each))) and each not in ([], (), {}):
                raise InvalidWorkflow(f"after() takes what calling a task returned, not {each!r}")
            found += [self._reference(result)["$from"] for result in results]
        if found:
            written = self._tasks[later._task]
            written["dependsOn"] = list(dict.fromkeys([*written.get("dependsOn", ()), *found]))

    def finish(self, workflow: Workflow[..., Any], returned: Any) -> None:
        if not self._tasks:
            raise InvalidWorkflow(
                f"the workflow {_name_of(workflow.fn)} calls no task; mark one with @towline.task"
            )
        with self.within({"defaults": workflow.options.get("defaults", {})}):
            result = self._template(returned)
        spec = self._code.fields(workflow.options.get("include", ()), workflow.__module__)
        spec |= {"setup": self._setup, "parallelism": workflow.options.get("parallelism")}
        self._submission.spec.update(
            {key: value for key, value in spec.items() if value not in (None, [], {})}
        )
        self._submission.spec.update(tasks=list(self._tasks.values()), result=result)
        for name, pool_spec in self._pools.items():
            metadata = self._submission.dispatch["metadata"] | {"name": name}
            metadata.pop("labels", None)
            envelope = {"apiVersion": names.API_VERSION, "kind": "WorkerPool", "metadata": metadata}
            self._submission.pools.append(envelope | {"spec": pool_spec})

    def _add(self, called: Task[..., Any], invocation: Json) -> Pending:
        if len(self._tasks) >= limits.TASKS:
            raise InvalidWorkflow(f"a workflow has at most {limits.TASKS:,} tasks; use task.map for the many")
        given = fields.merge(self._defaults, called.fields)
        if isinstance(given.get("env"), Mapping):
            given["env"] = {name: self._template(value) for name, value in given["env"].items()}
        if "executor" in given:
            given["executor"] = self._executor(given["executor"])
        name = self._unique(str(given.pop("name", None) or _name_of(called.fn)))
        if given:  # the model writes durations and quantities as the API server wants them
            given = validate(
                task.Task, given | {"name": name, "call": "-"}, subject=f"task {name!r}"
            ).to_json()
            del given["call"]
        if isinstance(called.fn, Program) and called.fn.parse:
            given["parse"] = called.fn.parse
        self._tasks[name] = {"name": name} | invocation | given
        result = Pending(self, name)
        self.order(result, called.predecessors)
        return result

    def _unique(self, wanted: str) -> str:
        name = wanted
        while name in self._tasks:
            self._uses[wanted] += 1
            name = f"{wanted}-{self._uses[wanted] + 1}"
        return name

    def _executor(self, choice: Json) -> Json:
        try:
            json.dumps(choice.get("options"), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InvalidWorkflow(f"an executor's options must be JSON: {error}") from None
        return choice | {"use": self._code.executor(choice["use"])} if "use" in choice else choice

    def _checked_invocation(
        self, called: Task[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Json:
        if "executor" not in self._defaults | called.fields:  # which may supply arguments
            _check_arguments(called.fn, args, kwargs)
        return self._invocation(called.fn, args, kwargs)

    def _invocation(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Json:
        if isinstance(function, Program):
            if kwargs:
                raise TypeError(f"a command takes no keyword arguments, but got {', '.join(kwargs)}")
            return {"command": [self._template(word) for word in function.words(args)]}
        invocation: Json = {"call": self._code.function(function)}
        if args:
            invocation["args"] = [self._template(value) for value in args]
        if kwargs:
            invocation["kwargs"] = {name: self._template(value) for name, value in kwargs.items()}
        return invocation

    def _items(self, items: Iterable[Any]) -> Any:
        if isinstance(items, Pending):
            return self._reference(items)
        if isinstance(items, str | bytes):
            raise TypeError("map() takes a list of items, not one string; put it in a list")
        if isinstance(items, range) and (items.start, items.step) == (0, 1):
            return {"range": len(items)}
        listed = []
        for item in items:
            listed.append(item)
            if len(listed) > limits.ITEMS:
                raise InvalidWorkflow(f"map() takes at most {limits.ITEMS:,} items, which is the limit")
        return self._template(listed, split=True)

    def _reference(self, result: Pending) -> Json:
        if result._builder is not self:
            raise InvalidWorkflow(f"{result!r} belongs to another run; call its task in this workflow")
        return {"$from": result._task} | ({"path": list(result._path)} if result._path else {})

    def _template(self, value: Any, *, split: bool = False) -> Any:
        if value is _ITEM:
            return {"$item": "value"}
        if isinstance(value, Pending):
            return self._reference(value)
        if isinstance(value, Task) and isinstance(value.fn, Program):
            raise InvalidWorkflow(f"the command {value.fields['name']!r} was not called; add () to run it")
        if next(_pending_in(value), None) is None:
            template = template_of(value, self._submission, split=split)
            if isinstance(template, dict) and "$value" in template:
                self._code.note_value(value)
            return template
        if type(value) is list:
            return [self._template(item) for item in value]
        if type(value) is dict and keys_survive(value) and not any(key.startswith("$") for key in value):
            return {key: self._template(item) for key, item in value.items()}
        # A manifest has no tuples and sorts its keys, so a small task puts these together.
        parts = [list(pair) for pair in value.items()] if type(value) is dict else list(value)
        assemble: Task[..., Any] = Task(type(value), {"name": f"make-{type(value).__name__}"})
        return self._reference(self.call(assemble, (parts,), {}))


def _pending_in(value: Any) -> Iterator[Pending]:
    stack, seen = [value], set()
    while stack:
        if isinstance(value := stack.pop(), Pending):
            yield value
        elif type(value) in (list, tuple, dict) and id(value) not in seen:
            seen.add(id(value))
            stack.extend(reversed(value.values() if type(value) is dict else value))


def _name_of(function: Callable[..., Any]) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__)).strip("<>")


@lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function, follow_wrapped=False)
    given = [each for each in signature.parameters.values() if each.name != "task_metadata"]
    return signature.replace(parameters=given)


def _check_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """A wrong call fails on the line that makes it, and not later on a worker."""
    signature = None
    with suppress(TypeError, ValueError):  # some built-in functions have none
        signature = _signature(function)
    try:
        if signature:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{_name_of(function)}(): {error}") from None
