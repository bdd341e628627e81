"""The fields of a task. CONTRIBUTING.md lists the steps to add one."""

import functools
import re
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from towline.protocol import limits
from towline.resources.approval import Approval
from towline.resources.fields import Duration, Model, Name, ObjectName, Quantity
from towline.resources.throttle import Throttle


def check_path(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path or not parts:
        raise ValueError(f"{path!r} is not a path inside the task's working directory")
    return path


_PERCENT = r"^(100|[0-9]{1,2}(\.[0-9]+)?)%$"


def _check_count(value: int | str) -> int | str:
    if value < 0 if isinstance(value, int) else not re.fullmatch(_PERCENT, value):
        raise ValueError(f"{value!r} is neither a count nor a percentage such as 5%")
    return value


_IMAGE = r"^[!-~]+$"


def _check_image(text: str) -> str:
    if not re.fullmatch(_IMAGE, text):
        raise ValueError(f"{text!r} is not the name of an image, such as busybox:1.37")
    return text


Image = Annotated[
    str, Field(max_length=512, json_schema_extra={"pattern": _IMAGE}), AfterValidator(_check_image)
]
RelativePath = Annotated[str, Field(max_length=1024), AfterValidator(check_path)]
CountOrPercent = Annotated[
    int | str,
    AfterValidator(_check_count),
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _PERCENT, "minimum": 0}),
]


class Retries(Model):
    """When a task runs again. Faults of the task and faults of the cluster have separate budgets."""

    on_error: int = Field(0, ge=0, le=1000)
    """Retries after an exception, a crash, a timeout or running out of memory."""
    on_loss: int = Field(5, ge=0, le=1000)
    """Retries after a lost or evicted worker. With 0 the task runs at most once."""
    backoff: Duration = 1.0
    """The wait before the first retry after an error. It doubles each time."""
    max_backoff: Duration = 300.0
    """The longest wait before a retry."""


class ExecutorChoice(Model):
    """The executor that runs a task."""

    use: Name
    """A name registered under the `towline.executors` entry point, or `module:Class`."""
    options: dict[str, Any] = {}
    """Keyword arguments for its constructor."""


class MemoryGrowth(Model):
    """Retries with more memory after running out of it. They spend no retry budget."""

    factor: float = Field(2.0, gt=1, le=16)
    """What the memory is multiplied by each time."""
    max: Quantity
    """The most memory to ask for."""


class Resources(Model):
    """What is reserved on the worker for each item while it runs."""

    cpu: Quantity = 0
    """Cores, such as 2 or 500m."""
    memory: Quantity = 0
    """Bytes, such as 4Gi."""
    gpu: int = Field(0, ge=0, le=64)
    """Whole GPUs. The task sees only its own."""
    custom: dict[str, Quantity] = Field({}, max_length=16)
    """Named resources, from the pool's `capacity` or its container's limits."""
    memory_growth: MemoryGrowth | None = None

    def amounts(self) -> dict[str, float]:
        wanted = {**self.custom, "cpu": self.cpu, "memory": self.memory, "gpu": self.gpu}
        return {name: amount for name, amount in wanted.items() if amount}


class PlacementRule(Model):
    """A description of workers. A worker must match every field that is set."""

    workers: list[Name] = Field([], max_length=256)
    """One of these workers."""
    hosts: list[Name] = Field([], max_length=256)
    """A worker on one of these hosts."""
    labels: dict[str, Annotated[str, Field(max_length=63)]] = Field({}, max_length=32)
    """A worker whose pod or host has all these labels."""
    with_tasks: list[Name] = Field([], max_length=256)
    """Where these tasks run or ran."""
    away_from_tasks: list[Name] = Field([], max_length=256)
    """Not where these tasks run or ran."""
    scope: Literal["worker", "host"] = "worker"
    """What "where" means for `withTasks` and `awayFromTasks`."""


class Placement(Model):
    """Where a task may run."""

    required: PlacementRule | None = None
    """The task runs nowhere else."""
    preferred: PlacementRule | None = None
    """The task runs there if a slot is free there, and does not wait for one."""


class Gang(Model):
    """Copies of a task that start together or not at all. The result is the list of their results."""

    size: int = Field(ge=1, le=limits.GANG)
    """How many copies."""
    spread: Name | None = None
    """No two copies share a `worker`, a `host`, or a value of this label. Unset, they may share anything."""


@functools.cache
def _shared_default(model: type[Model]) -> Any:
    """One instance for all the tasks that leave a field unset, which halves what a task takes in memory."""
    return model()


class TaskDefaults(Model):
    """The task fields that `spec.defaults` can set."""

    env: dict[str, Any] = Field(default_factory=dict, max_length=256)
    """Environment variables: strings or references. Any other value becomes JSON."""
    retries: Retries = Field(default_factory=lambda: _shared_default(Retries))
    timeout: Duration | None = None
    """The time limit for one attempt of one item, from its start."""
    executor: ExecutorChoice | None = None
    pool: ObjectName | None = None
    """The WorkerPool to run on. Unset, the namespace's `default` pool."""
    resources: Resources = Field(default_factory=lambda: _shared_default(Resources))
    placement: Placement = Field(default_factory=lambda: _shared_default(Placement))
    isolation: Literal["shared", "process", "pod"] | None = None
    """A reused process (the default), a fresh one (the default with a GPU), or a pod of its own."""
    image: Image | None = None
    """An image to run in, in a pod of its own from the pool's template. A command needs no Python there."""
    priority: int = Field(0, ge=-1_000_000, le=1_000_000)
    """Among the ready tasks of a Dispatch, higher runs first."""
    expected_duration: Duration | None = None
    """A hint for ordering and scaling, until durations are measured."""
    stealable: bool = True
    """If false, the task stays on the worker that it was assigned to."""
    cache: bool = False
    """Reuse the result of the same code, image and inputs from any Dispatch in the namespace."""
    cache_ttl: Duration = 7 * 86400.0
    """How long a cached result is reused."""
    inputs: dict[str, Any] = Field(default_factory=dict, max_length=limits.INLINE_TASKS)
    """Files and directories to stage, by path: `{$from: task, file: NAME}`, `file:PATH` or a URL."""
    keep_workdir: Literal["never", "onFailure"] = "never"
    """Whether the working directory of a failed attempt is saved, for `towline download`."""
    if_skipped: Literal["run", "skip"] = "run"
    """Whether it runs when a task that it depends on was skipped. A task with `runIf` ignores this."""


class Invocation(Model):
    """A function with its arguments, or a command."""

    call: Annotated[str, Field(min_length=1, max_length=512)] | None = None
    """A function in `spec.source` or `spec.functions`, or `module:function`."""
    args: list[Any] = Field(default_factory=list, max_length=limits.TASKS)
    """Positional arguments for `call`. References may stand at any depth."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `call`. References may stand at any depth."""
    keyword_order: Annotated[list[str], Field(max_length=limits.TASKS)] | None = None
    """The names in `kwargs`, in the order in which to pass them. The API server sorts the keys of a map."""
    command: Annotated[list[Any], Field(min_length=1, max_length=4096)] | None = None
    """An argv list, run with no shell. Its result is its standard output, less one final newline."""

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.call is None) == (self.command is None) and not self._needs_no_code():
            raise ValueError("exactly one of call and command must be set")
        if self.command is not None and (self.args or self.kwargs):
            raise ValueError("args and kwargs go with call; put a command's arguments in command")
        if self.keyword_order is not None and sorted(self.keyword_order) != sorted(self.kwargs):
            raise ValueError("keywordOrder must list each name in kwargs once")
        return self

    def _needs_no_code(self) -> bool:
        return False

    def keywords(self) -> dict[str, Any]:
        """`kwargs`, in the order in which the function gets them."""
        return {name: self.kwargs[name] for name in self.keyword_order} if self.keyword_order else self.kwargs


class SetupStep(Invocation):
    """Something that prepares a worker before it takes tasks."""

    per: Literal["process", "worker", "host"] = "process"
    """How often it runs. Only a `process` step can change what tasks find in their process."""


class Readiness(Model):
    """How to tell that a service is ready. With neither field, it is when its port takes a connection."""

    http_path: Annotated[str, Field(max_length=2048, pattern="^/")] | None = None
    """A GET of this path answers with a status below 400."""
    command: Annotated[list[str], Field(min_length=1, max_length=256)] | None = None
    """This command exits with status 0."""
    timeout: Duration = 600.0
    """How long it may take to become ready."""


class Service(Model):
    """Makes a task a server, in a pod of its own. Its result, "HOST:PORT", is there once it is ready."""

    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The port that it listens on. Unset, a free one, given in `task_metadata` and TOWLINE_SERVICE_PORT."""
    readiness: Readiness = Field(default_factory=Readiness)
    until: Literal["dependents", "dispatch"] = "dependents"
    """Whose end stops it: that of the tasks that depend on it, or that of all tasks."""


class TaskDefinition(TaskDefaults, Invocation):
    """All of a task but its name."""

    parse: Literal["json", "lines"] | None = None
    """How to decode a command's standard output."""
    depends_on: list[Name] = Field(default_factory=list, max_length=limits.TASKS)
    """Tasks or groups that come first. Every `$from` is a dependency too."""
    group: Name | None = None
    """A name by which other tasks can depend on this one together with the others of its group."""
    when: Any = None
    """A reference to a boolean, or a condition such as `{gt: [A, B]}`. If false, it is Skipped and null."""
    run_if: Literal["succeeded", "failed", "always"] = "succeeded"
    """How its parents must have ended. With `failed` or `always` and no parents, it follows all tasks."""
    for_each: Any = None
    """A list, a reference to one, `{range: N}`, `{$each: task}`, `zip`, `product`, or `{open: true}`.

    The result is the list of the results.
    """
    tolerated_failures: CountOrPercent = 0
    """How many items may fail, or what share of them, such as "5%". They yield null."""
    local_files: dict[str, str] | None = None
    """The uploads that references in `inputs` may name, by `file:` URL. The command line sets it."""
    outputs: dict[str, RelativePath] = Field(default_factory=dict, max_length=64)
    """Files and directories that the task must leave in its working directory, by name. Globs too."""
    publish: dict[str, Any] = Field(default_factory=dict, max_length=64)
    """A URL for each of these outputs, to which it is copied before the task counts as done."""
    stdout: RelativePath | None = None
    """A file in the working directory for a command's standard output. The result is then null."""
    service: Service | None = None
    version: Annotated[str, Field(max_length=128)] | None = None
    """Names the task's code, for `cache` and `towline retry`. Unset, it is derived from the code."""
    run_on: Literal["everyWorker", "everyHost"] | None = None
    """Run once on each worker or host of the pool. The result is the list of the results."""
    gang: Gang | None = None
    sleep: Duration | None = None
    """In place of `call` or `command`: wait this long, holding no worker. The result is null."""
    approval: Approval | None = None
    throttle: Throttle | None = None
    template: ObjectName | None = None
    """In place of `call` or `command`: run this DispatchTemplate as a child, with `kwargs` as parameters."""

    def _needs_no_code(self) -> bool:
        return self.only_waits or self.template is not None

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.only_waits:
            kind = "approval" if self.approval else "sleep"
            if self.approval and self.sleep is not None:
                raise ValueError("at most one of sleep and approval may be set")
            if self.call or self.command or self.service or self.has_items:
                raise ValueError(f"{kind} cannot have call, command, forEach, runOn, gang or service")
            if self.args or self.kwargs or self.inputs or self.outputs:
                raise ValueError(f"{kind} cannot have args, kwargs, inputs or outputs")
        if self.throttle and (self.gang or self.run_on or self.service or self.only_waits):
            raise ValueError("throttle cannot go with gang, runOn, service, sleep or approval")
        if self.template and (self.call or self.command or self.only_waits):
            raise ValueError("template cannot have call, command, sleep or approval")
        if self.template and (self.args or self.outputs or self.service or self.gang or self.run_on):
            raise ValueError("template takes kwargs, and cannot have args, outputs, service, gang or runOn")
        if self.template and self.throttle:
            raise ValueError("a throttle would not bound a template's runs; put one with a key on its tasks")
        if any(len(name) > 253 for name in self.outputs):
            raise ValueError("the name of an output has at most 253 characters")
        if self.parse and self.command is None:
            raise ValueError("parse goes with command")
        if self.stdout and (self.command is None or self.parse):
            raise ValueError("stdout goes with command, and not with parse")
        if self.tolerated_failures and self.for_each is None:
            raise ValueError("toleratedFailures goes with forEach")
        if self.service and (self.has_items or self.group or self.outputs or self.run_if != "succeeded"):
            raise ValueError("a service cannot have forEach, runOn, gang, group, outputs or runIf")
        if sum(field is not None for field in (self.for_each, self.run_on, self.gang)) > 1:
            raise ValueError("at most one of forEach, runOn and gang may be set")
        if self.wants_pod and (self.run_on or self.gang):
            raise ValueError(
                "runOn and gang use the pool's workers, so they cannot have isolation: pod or an image"
            )
        return self

    @property
    def only_waits(self) -> bool:
        """Whether it is a sleep or an approval, which no worker runs."""
        return self.sleep is not None or self.approval is not None

    @property
    def wants_pod(self) -> bool:
        return self.isolation == "pod" or self.image is not None

    @property
    def has_items(self) -> bool:
        return self.for_each is not None or self.run_on is not None or self.gang is not None

    def failures_tolerated(self, items: int) -> int:
        limit = self.tolerated_failures
        return limit if isinstance(limit, int) else int(items * Fraction(limit[:-1]) / 100)


class Task(TaskDefinition):
    """One step of the graph."""

    name: Name
    """Any text, unique in the Dispatch."""
