"""A Dispatch: one run of a graph."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from towline.protocol import limits, names
from towline.resources.fields import (
    Condition,
    Digest,
    Duration,
    Message,
    Metadata,
    Model,
    Name,
    ObjectName,
    Status,
    Time,
)
from towline.resources.node import Error
from towline.resources.notification import Notification
from towline.resources.pool import WorkerPoolSpec
from towline.resources.task import SetupStep, Task, TaskDefaults

_RFC_3339 = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(Z|[-+][0-9:]{5,8})$"

Uid = Annotated[str, Field(max_length=64, pattern=r"^[a-z0-9][-a-z0-9]*$")]


class DispatchPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def terminal(self) -> bool:
        return self not in ("Pending", "Running", "Suspended")


class Payload(Model):
    """Bytes named by their content."""

    digest: Digest
    """Their SHA-256."""
    data: Annotated[str, Field(max_length=limits.INLINE_PAYLOAD_BYTES * 4 // 3 + 4)] | None = None
    """The bytes in base64. Unset, they are in the store and listed in `spec.uploads`."""
    version: Annotated[int, Field(ge=1)] = 1
    """The version of their format."""


class Parent(Model):
    """Where a child Dispatch comes from. The operator sets it."""

    name: str = Field(max_length=253)
    """The name of the parent Dispatch."""
    uid: Uid
    """Its UID."""
    root: Uid
    """The UID of the topmost Dispatch, whose trace and stored objects this one shares."""
    depth: int = Field(ge=1, le=limits.DEPTH)
    """How many Dispatches are above this one."""
    pool: ObjectName
    """The pool of tasks that name none: that of the task that returned this workflow."""
    assignment: Annotated[str, Field(max_length=64)] | None = None
    """The assignment of the attempt that returned this workflow."""
    templates: Digest | None = None
    """The object that holds the parent's templates, whose versions this Dispatch uses too."""


class SharedSpec(Model):
    """The fields that a Dispatch and a template have in common."""

    parameters: dict[str, Any] = Field({}, max_length=1024)
    """Values for `$param` references."""
    source: Annotated[str, Field(max_length=limits.SOURCE_BYTES)] | None = None
    """A Python module whose functions tasks can call."""
    bundle: Payload | None = None
    """A zip archive of modules and packages that tasks can import. The SDK makes it."""
    functions: dict[str, str] = Field({}, max_length=limits.INLINE_TASKS)
    """Pickled functions that tasks can call, as encoded values. The SDK makes them."""
    tasks: list[Task] = Field([], max_length=limits.INLINE_TASKS)
    """The steps of the graph."""
    packed_tasks: Payload | None = None
    """In place of `tasks`, the same list as gzipped JSON. The SDK and the command line pack large graphs."""
    uploads: list[Digest] = Field([], max_length=limits.INLINE_TASKS)
    """Objects that the submitter puts in the store. A run is Pending until they arrive."""
    defaults: TaskDefaults | None = None
    """Task fields for all tasks. Maps merge by key."""
    setup: list[SetupStep] = Field([], max_length=32)
    """Steps that prepare each worker before it runs a task of this Dispatch."""
    result: Any = None
    """The result, with references at any depth. Unset, the result of the only leaf task, else null."""
    parallelism: Annotated[int, Field(ge=1)] | None = None
    """The most tasks and items that run at once."""
    fail_fast: bool = False
    """Stop all other tasks when one fails. Tasks with `runIf` still run."""
    timeout: Duration | None = None
    """The time limit for the whole run, from its start."""
    notify: list[Notification] = Field([], max_length=8)
    """Webhooks to tell of the run's end, and of its approvals."""
    workers: WorkerPoolSpec | None = None
    """A pool for this Dispatch alone, removed when it ends. Tasks that name no pool run on it."""
    concurrency_key: Name | None = None
    """Dispatches of a namespace with the same key run one at a time, oldest first."""
    no_cache: bool = False
    """Neither read nor write the cache, here or in child workflows."""
    archive_after: Duration | None = None
    """How long after the end its Nodes move from the API server to the store. Unset, as installed."""
    ttl_after_finished: Duration | None = None
    """How long after the end it is deleted, with its data. Unset, as installed."""


# What a template defines, so that a Dispatch which names one cannot.
GRAPH_FIELDS = ("source", "bundle", "functions", "tasks", "packedTasks", "defaults", "setup", "result")


class DispatchSpec(SharedSpec):
    """What to run. Only `cancel`, `suspend`, `open`, `parallelism`, `clientToken` and time limits change."""

    template: ObjectName | None = None
    """In place of tasks and code, a DispatchTemplate. Parameters and other fields here override its own."""
    reload_templates: bool = False
    """With `retryOf`: take the templates as they are now, and not as that run had them."""
    cancel: bool = False
    """Set it to stop the run. Tasks with `runIf` still run. It cannot be unset."""
    suspend: bool = False
    """While it is set, no task starts. Those that run go on."""
    open: bool | None = None
    """While true, the Dispatch takes Nodes that users apply. Set it to false to let the run end."""
    retry_of: ObjectName | None = None
    """A finished Dispatch whose outcomes are reused, wherever code and inputs are the same."""
    refresh: list[Name] = Field([], max_length=64)
    """Tasks or groups that run anew, in spite of the cache and `retryOf`. `*` matches any text."""
    cache_token: Digest | None = None
    """Set by `towline cache clear`: the SHA-256 of a secret that shows who created this Dispatch."""
    client_token: Digest | None = None
    """The SHA-256 of a secret, whose holder may upload objects and add items. The SDK sets it."""
    client_timeout: Duration | None = None
    """An open run is cancelled after this long with no request from the client that adds its items."""
    traceparent: Annotated[str, Field(max_length=55, pattern=names.TRACEPARENT)] | None = None
    """The W3C trace context of the submitter, whose trace the run continues."""
    scheduled_time: Annotated[str, Field(max_length=32, pattern=_RFC_3339)] | None = None
    """The instant that a schedule made this run for. Tasks find it in `task_metadata`."""
    parent: Parent | None = None

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if self.template is not None:
            if given := [name for name in GRAPH_FIELDS if name in self.to_json()]:
                raise ValueError(f"a Dispatch that names a template cannot have {given[0]}")
            return self
        empty = not self.tasks and self.packed_tasks is None and self.open is None
        if empty or (self.tasks and self.packed_tasks):
            raise ValueError("a Dispatch needs at least one task, in either tasks or packedTasks")
        return self


class TaskCounts(Status):
    """How many tasks are in each phase."""

    total: int = 0
    """All tasks."""
    waiting: int = 0
    """Tasks that wait on their parents."""
    pending: int = 0
    """Tasks that wait for a slot."""
    running: int = 0
    """Tasks that run."""
    succeeded: int = 0
    """Tasks that succeeded."""
    failed: int = 0
    """Tasks that failed."""
    skipped: int = 0
    """Tasks that were skipped."""
    cancelled: int = 0
    """Tasks that were cancelled."""
    reused: int = 0
    """Of those that succeeded, how many took their outcome from the cache or an earlier Dispatch."""


class ItemCounts(Status):
    """The items of all tasks that have become runnable."""

    total: int = 0
    """All of them."""
    finished: int = 0
    """Those that have ended."""
    failed: int | None = None
    """Those of them that failed, whether or not that is tolerated. The first release did not count these."""
    skipped: int = 0
    """Those of them that were left out, because the item that they follow did not succeed."""
    reused: int = 0
    """Those of them that took their outcome from the cache or an earlier Dispatch."""


class Access(Status):
    """How a client reaches the logs and stored values of this Dispatch."""

    url: str
    """A path on the API server that leads to the operator; for a local run, a loopback URL."""
    key: str
    """Opens this Dispatch's data alone. The right to read the Dispatch is the right to read its data."""


class Archive(Status):
    """The Nodes of a finished Dispatch, in the store."""

    digest: Digest
    """The object that holds them."""
    pruned: bool = False
    """Whether they have all been removed from the API server."""


class InheritedSettings(Status):
    """The settings of a run that come from its template, and that a restarted operator needs at once."""

    parallelism: int | None = None
    """As in the template."""
    timeout: Duration | None = None
    """As in the template."""
    concurrency_key: Name | None = None
    """As in the template."""
    archive_after: Duration | None = None
    """As in the template."""
    ttl_after_finished: Duration | None = None
    """As in the template."""


class TemplateVersions(Status):
    """The templates of a run, as they were when it was admitted."""

    digest: Digest
    """The object in the store that holds them."""
    name: str | None = None
    """The template that `spec.template` names."""
    generation: int | None = None
    """Its `metadata.generation`."""
    settings: InheritedSettings | None = None


class DispatchStatus(Status):
    """The run's progress and outcome. Its size does not depend on the graph."""

    phase: DispatchPhase = DispatchPhase.PENDING
    """Pending, Running, Suspended, Succeeded, Failed or Cancelled."""
    message: Message | None = None
    """Why it failed, or what holds it up."""
    progress: str | None = None
    """Finished tasks out of all, such as 3/10."""
    tasks: TaskCounts = Field(default_factory=TaskCounts)
    items: ItemCounts | None = None
    started_at: Time | None = None
    """When the operator took it up."""
    finished_at: Time | None = None
    """When it ended."""
    result: str | None = None
    """The result as JSON text, in which `$pickle` and `$stored` stand for other and larger values."""
    error: Error | None = None
    """The first failure."""
    trace_id: str | None = None
    """The id of its OpenTelemetry trace."""
    counters: Digest | None = None
    """The object in the store that holds its counters."""
    notify: Annotated[list[Notification], Field(max_length=8)] | None = None
    """Set if it could not start: the notifications that it sent of that, as its only tasks."""
    uses_urls: bool | None = None
    """Whether a task has read or published a URL. The result of such a child is never reused unchecked."""
    has_approvals: bool | None = None
    """Whether it or a child has an approval. The result of such a child is never reused."""
    operator_faults: int | None = None
    """How often the operator has crashed while it worked on this Dispatch. The second time fails it."""
    templates: TemplateVersions | None = None
    archive: Archive | None = None
    access: Access | None = None
    conditions: list[Condition] = Field([], max_length=8)
    """`Finished` and `Succeeded`, for `kubectl wait`."""

    @classmethod
    def salvage(cls, status: dict[str, Any] | None) -> Self:
        """Parse a status without its invalid fields, so that a finished run never looks like a new one."""
        try:
            return cls.model_validate(status or {})
        except ValidationError as invalid:
            faulty = {error["loc"][0] for error in invalid.errors()}
            return cls.model_validate(
                {key: value for key, value in (status or {}).items() if key not in faulty}
            )


class Dispatch(Model):
    """One run of a graph of tasks."""

    api_version: Literal["towline.dev/v1alpha1"] = "towline.dev/v1alpha1"
    kind: Literal["Dispatch"] = "Dispatch"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: DispatchSpec
    status: DispatchStatus | None = None
