"""A task: what to run, and how and where."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from towline import limits
from towline.resources.fields import Duration, Model, Name, ObjectName, Quantity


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


class TaskOptions(Model):
    """The task fields that `spec.defaults` can set."""

    env: dict[str, Any] = Field({}, max_length=256)
    """Environment variables: strings or references. Any other value becomes JSON."""
    retries: Retries = Field(default_factory=Retries)
    timeout: Duration | None = None
    """The time limit for one attempt of one item, from its start."""
    executor: ExecutorChoice | None = None
    pool: ObjectName | None = None
    """The WorkerPool to run on. Unset, the namespace's `default` pool."""
    resources: Resources = Field(default_factory=Resources)
    placement: Placement = Field(default_factory=Placement)
    isolation: Literal["shared", "process", "pod"] | None = None
    """A reused process (the default), a fresh one (the default with a GPU), or a pod of its own."""
    priority: int = Field(0, ge=-1_000_000, le=1_000_000)
    """Among the ready tasks of a Dispatch, higher runs first."""
    expected_duration: Duration | None = None
    """A hint for ordering and scaling, until durations are measured."""
    stealable: bool = True
    """If false, the task stays on the worker that it was assigned to."""


class Invocation(Model):
    """A function with its arguments, or a command."""

    call: Annotated[str, Field(min_length=1, max_length=512)] | None = None
    """A function in `spec.source` or `spec.functions`, or `module:function`."""
    args: list[Any] = Field([], max_length=limits.TASKS)
    """Positional arguments for `call`. References may stand at any depth."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments for `call`. References may stand at any depth."""
    command: Annotated[list[Any], Field(min_length=1, max_length=4096)] | None = None
    """An argv list, run with no shell. Its result is its standard output, less one final newline."""

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if (self.call is None) == (self.command is None):
            raise ValueError("exactly one of call and command must be set")
        if self.command is not None and (self.args or self.kwargs):
            raise ValueError("args and kwargs go with call; put a command's arguments in command")
        return self


class SetupStep(Invocation):
    """Something that prepares a worker before it takes tasks."""

    per: Literal["process", "worker", "host"] = "process"
    """How often it runs. Only a `process` step can change what tasks find in their process."""


class Task(TaskOptions, Invocation):
    """One step of the graph."""

    name: Name
    """Any text, unique in the Dispatch."""
    parse: Literal["json", "lines"] | None = None
    """How to decode a command's standard output."""
    depends_on: list[Name] = Field([], max_length=limits.TASKS)
    """Tasks that must succeed first. Every `$from` is a dependency too."""
    for_each: Any = None
    """A list, a reference to one, or `{range: N}`. The result is the list of the items' results."""
    run_on: Literal["everyWorker", "everyHost"] | None = None
    """Run once on each worker or host of the pool. The result is the list of the results."""
    gang: Gang | None = None

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.parse and self.command is None:
            raise ValueError("parse goes with command")
        if sum(field is not None for field in (self.for_each, self.run_on, self.gang)) > 1:
            raise ValueError("at most one of forEach, runOn and gang may be set")
        if self.isolation == "pod" and (self.run_on or self.gang):
            raise ValueError("runOn and gang use the pool's workers, so they cannot have isolation: pod")
        return self

    @property
    def has_items(self) -> bool:
        return self.for_each is not None or self.run_on is not None or self.gang is not None
