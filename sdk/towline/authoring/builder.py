"""Turns the calls that a workflow's body makes into the tasks of a manifest."""

import inspect
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from towline.authoring import options as fields
from towline.authoring import sequences
from towline.authoring.approvals import Approval
from towline.authoring.code import Code
from towline.authoring.commands import Program
from towline.authoring.converter import Converter, Item, pending_in
from towline.authoring.naming import Names
from towline.authoring.options import SetupStep, TaskOptions, WorkflowOptions
from towline.authoring.pending import Pending, plain_scalar
from towline.authoring.result_types import ResultTypes
from towline.authoring.sent_files import SentFiles, has_files
from towline.authoring.sequences import Combination
from towline.authoring.sleeps import Sleep
from towline.authoring.stages import Block
from towline.authoring.tasks import Task
from towline.authoring.templates import TemplateFunction
from towline.capture.decorated import building
from towline.data import encoded
from towline.errors import InvalidWorkflow
from towline.graph import names_needed
from towline.manifest.submission import Json, Submission
from towline.protocol import limits
from towline.resources import pool, task
from towline.resources.fields import format_duration
from towline.resources.problems import Invalid, validate
from towline.store import fingerprints


class Builder:
    def __init__(self, submission: Submission, code: Code) -> None:
        self.submission, self.code = submission, code
        self.tasks: dict[str, Json] = {}
        self.setup: list[Json] = []
        self.pools: dict[str, Json] = {}
        self.names = Names()
        self.block: Block | None = None  # the innermost Pipeline or Stage that is open
        self.files, self.types, self.convert = SentFiles(), ResultTypes(), Converter(self)
        self._defaults: Json = {}
        self._assemblies: set[str] = set()  # the tasks that put a tuple or a dict together

    @contextmanager
    def active(self) -> Iterator[None]:
        """Send calls of tasks to this builder.

        After an error, the submission's temporary files are removed.
        """
        token = building.set(self)
        try:
            yield
        except BaseException as error:
            self.submission.close()
            if isinstance(error, Invalid):
                raise InvalidWorkflow(str(error)).with_traceback(error.__traceback__) from None
            raise
        finally:
            building.reset(token)

    @contextmanager
    def within(self, options: WorkflowOptions) -> Iterator[None]:
        """Apply a workflow's pools, setup steps and defaults while its body runs. Workflows can nest."""
        for name, spec in options.get("pools", {}).items():
            checked = validate(pool.WorkerPoolSpec, fields.as_fields(spec), subject=f"pool {name!r}")
            validate(task.TaskDefaults, {"pool": name}, subject=f"pool {name!r}")
            self.pools.setdefault(name, checked.to_json())
        for given in options.get("setup", ()):
            step = given if isinstance(given, SetupStep) else fields.setup_step(given)
            function = step.function.fn if isinstance(step.function, Task) else step.function
            definition = self._invocation(function, step.args, step.kwargs) | {"per": step.per}
            if "call" in definition:
                definition["call"] = self.code.add_setup(function, definition)
            if definition not in self.setup:
                self.setup.append(definition)
        outer = self._defaults
        self._defaults = fields.merge(outer, fields.as_fields(options.get("defaults", {})))
        try:
            yield
        finally:
            self._defaults = outer

    def call(self, called: Task[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Pending:
        result = self._add(called, self._checked_invocation(called, args, kwargs))
        self.code.shared_state.note_arguments(result._task, called.fn, args, kwargs)
        return result

    def map(
        self, called: Task[..., Any], items: Iterable[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Pending:
        return self._map(called, self._items(items), (Item(), *args), kwargs)

    def starmap(
        self, called: Task[..., Any], items: Iterable[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Pending:
        if isinstance(items, Pending):
            width = self.types.length(items._task, (*items._path, 0))
        else:
            items = items if isinstance(items, Combination) else sequences.of_rows(items)
            width = len(items.lists)
        if width is None:
            raise InvalidWorkflow(
                f"starmap must know how many arguments each item of {items!r} holds; "
                "annotate that task as returning list[tuple[A, B]], or use towline.zip"
            )
        if not width:  # there are no rows, so the arguments cannot be checked
            return self._add(called, self._invocation(called.fn, args, kwargs) | {"forEach": []})
        return self._map(
            called, self._items(items), (*(Item((each,)) for each in range(width)), *args), kwargs
        )

    def _map(
        self, called: Task[..., Any], items: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Pending:
        result = self._add(called, self._checked_invocation(called, args, kwargs) | {"forEach": items})
        self.code.shared_state.note_arguments(result._task, called.fn, args, kwargs)
        return result

    def order(self, later: Pending, earlier: Iterable[Any]) -> None:
        """Make the task of `later` depend on each result, block or name in `earlier`."""
        if found := [name for each in earlier for name in self._names_in(each)]:
            definition = self.tasks[later._task]
            definition["dependsOn"] = list(dict.fromkeys([*definition.get("dependsOn", ()), *found]))

    def _names_in(self, earlier: Any) -> list[str]:
        if isinstance(earlier, str):
            return [earlier]
        if isinstance(earlier, Pending):
            return [self.convert.reference(earlier)["$from"]]
        if isinstance(earlier, Block) and earlier.builder is self:
            return earlier.end
        if type(earlier) in (list, tuple, dict):
            parts = earlier.values() if type(earlier) is dict else earlier
            # A workflow may return plain values beside its pending results. Those are not names of tasks.
            if results := list(pending_in(earlier)):
                parts = [*results, *(each for each in parts if isinstance(each, Block))]
            return [name for each in parts for name in self._names_in(each)]
        raise InvalidWorkflow(
            f"after() takes what calling a task returned, a Stage, a Pipeline or a name, not {earlier!r}"
        )

    def set_versions(self) -> None:
        """Set each task's `version`. Call this after all the code is gathered."""
        fingerprint = cache(_fingerprint)
        for definition in self.tasks.values():
            if "call" in definition and "version" not in definition:
                definition["version"] = self.code.version(definition)
                function = self.code.tasks[definition["name"]].capture.function
                if definition.get("cache") and (paths := _default_paths(function, definition)):
                    definition["version"] = encoded.digest_of(
                        f"{definition['version']} {fingerprint(paths)}".encode()
                    )[:32]

    def _add(self, called: Task[..., Any], invocation: Json) -> Pending:
        if "template" in invocation and has_files(invocation):
            raise InvalidWorkflow(
                f"a path from towline.files is no parameter of the template {invocation['template']!r}, "
                "whose tasks are another run; pass the file's content, or a URL"
            )
        if len(self.tasks) >= limits.TASKS:
            raise InvalidWorkflow(f"a workflow has at most {limits.TASKS:,} tasks; use task.map for the many")
        given = fields.merge(self._defaults, called.fields)
        prefix = self.block.prefix if self.block else ""
        name = self.names.take(prefix + str(given.pop("name", None) or name_of(called.fn)))
        if isinstance(called.fn, Program) and called.fn.parse:
            given["parse"] = called.fn.parse
        definition = self.tasks[name] = (
            {"name": name} | invocation | self.task_fields(name, given, invocation)
        )
        self.types.add(name, called.fn, is_list=bool(definition.keys() & {"forEach", "gang", "runOn"}))
        if "call" in definition:
            self._set_call(called.fn, definition)
        if definition.get("ifSkipped") == "skip" and self._assemblies:
            self._skip_assemblies_of(definition)
        if self.block:
            self.block.admit(definition)
        result = Pending(self, name)
        self.order(result, (*(self.block.start if self.block else ()), *called.predecessors))
        return result

    def _skip_assemblies_of(self, definition: Json) -> None:
        """Let a skip reach a task through the tuples among its arguments, as it does through a list."""
        for name in names_needed(definition) & self._assemblies:
            self.tasks[name]["ifSkipped"] = "skip"
            self._skip_assemblies_of(self.tasks[name])

    def _set_call(self, function: Callable[..., Any], definition: Json) -> None:
        definition["call"] = self.code.add_task(function, definition)

    def task_fields(self, name: str, given: Json, invocation: Json) -> Json:
        """A task's options as checked fields of a manifest. Its input files join the uploads."""
        if not given:
            return {}
        if isinstance(given.get("env"), Mapping):
            given["env"] = {key: self.convert.value(value) for key, value in given["env"].items()}
        if invocation.keys() & {"sleep", "approval"} and given.get("inputs") is self._defaults.get("inputs"):
            given.pop("inputs", None)  # it has no working directory
        if isinstance(given.get("publish"), Mapping):
            given["publish"] = {key: self.convert.target(each) for key, each in given["publish"].items()}
        if isinstance(given.get("inputs"), Mapping):
            given["inputs"] = {
                os.fspath(path): self.convert.input(each) for path, each in given["inputs"].items()
            }
        if "when" in given:
            given["when"] = self.convert.condition(name, plain_scalar(given["when"]))
        if "executor" in given:
            given["executor"] = self._executor(given["executor"])
        # The model writes durations and quantities as the API server wants them.
        kind: Json = {"call": "-"} if "call" in invocation else {"command": ["-"]}
        kind = invocation if invocation.keys() & {"sleep", "approval"} else kind
        kind = {"template": invocation["template"]} if "template" in invocation else kind
        kind |= {"forEach": []} if "forEach" in invocation else {}
        checked = validate(task.Task, given | kind | {"name": name}, subject=f"task {name!r}").to_json()
        return {key: value for key, value in checked.items() if key not in kind}

    def _executor(self, choice: Json) -> Json:
        try:
            json.dumps(choice.get("options"), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InvalidWorkflow(f"an executor's options must be JSON: {error}") from None
        return choice | {"use": self.code.executor(choice["use"])} if "use" in choice else choice

    def _checked_invocation(
        self, called: Task[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Json:
        if "executor" not in self._defaults | called.fields:  # an executor may supply arguments itself
            _check_arguments(called.fn, args, kwargs)
            if len(kwargs) > 1 and not _sees_keyword_order(called.fn):
                # the order then does not change the cache key
                kwargs = {name: kwargs[name] for name in sorted(kwargs)}
        return self._invocation(called.fn, args, kwargs)

    def _invocation(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Json:
        if isinstance(function, Sleep):
            return {"sleep": format_duration(function.seconds)}
        if isinstance(function, Approval):
            message = function.message
            parts = [
                self.convert.value(each) for each in (message if isinstance(message, list) else [message])
            ]
            text = parts[0] if isinstance(message, str) else {"$concat": parts}
            return {"approval": {"message": text, "approvers": function.approvers}}
        if isinstance(function, TemplateFunction):
            parameters = function.parameters(args, kwargs)
            given = {name: self.convert.value(value) for name, value in parameters.items()}
            return {"template": function.name} | ({"kwargs": given} if given else {})
        if isinstance(function, Program):
            if kwargs:
                raise TypeError(f"a command takes no keyword arguments, but got {', '.join(kwargs)}")
            words = (
                os.fspath(each) if isinstance(each, os.PathLike) and not self.files.includes(each) else each
                for each in (*function.argv, *args)
            )
            return {"command": [self.convert.value(word) for word in words]}
        invocation: Json = {"call": ""}  # filled in later, since it depends on the arguments
        if args:
            invocation["args"] = [self.convert.value(value) for value in args]
        if kwargs:
            invocation["kwargs"] = {name: self.convert.value(value) for name, value in kwargs.items()}
        if list(kwargs) != sorted(kwargs):
            invocation["keywordOrder"] = list(kwargs)
        return invocation

    def _items(self, items: Iterable[Any]) -> Any:
        return self.convert.items(items)

    def assemble(self, kind: type, parts: list[Any]) -> Pending:
        """A manifest has no tuples and sorts its keys, so a small task puts these together."""
        options: TaskOptions = {"name": f"make-{kind.__name__}"}
        if self._defaults.get("ifSkipped") == "skip":
            options["if_skipped"] = "run"  # the task that takes the value decides
        assembled = self.call(Task(kind, options), (parts,), {})
        self._assemblies.add(assembled._task)
        return assembled


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__)).strip("<>")


@lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    signature = inspect.signature(function, follow_wrapped=False)
    given = [each for each in signature.parameters.values() if each.name != "task_metadata"]
    return signature.replace(parameters=given)


def _sees_keyword_order(function: Callable[..., Any]) -> bool:
    """Whether a callable can see the order of keywords: it has `**kwargs`, or is not a plain function."""
    return not inspect.isfunction(function) or bool(function.__code__.co_flags & inspect.CO_VARKEYWORDS)


def _default_paths(function: Callable[..., Any], definition: Json) -> tuple[str, ...]:
    """The absolute Paths that a call gets as default values, which the operator never sees."""
    with suppress(TypeError, ValueError):  # there is no signature, or an executor supplies arguments
        signature = inspect.signature(function)
        given = signature.bind_partial(*definition.get("args", ()), **definition.get("kwargs", {})).arguments
        defaults = (each.default for name, each in signature.parameters.items() if name not in given)
        return tuple(str(each) for each in defaults if isinstance(each, Path) and each.is_absolute())
    return ()


def _fingerprint(paths: tuple[str, ...]) -> str:
    """Files that cannot be checked get a fingerprint that no other run has."""
    found = fingerprints.of_paths(paths)
    return found if isinstance(found, str) else uuid.uuid4().hex


def _check_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """Check a call against the signature, so that it fails on its own line and not later on a worker."""
    signature = None
    with suppress(TypeError, ValueError):  # some built-in functions have none
        signature = _signature(function)
    try:
        if signature:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name_of(function)}(): {error}") from None
