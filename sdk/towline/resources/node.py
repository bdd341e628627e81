"""A Node: one task of a Dispatch, and the durable record of its outcome."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from towline.protocol import formats, limits
from towline.resources.approval import ApprovalRequest, Decision
from towline.resources.fields import Condition, Digest, Message, Metadata, Model, Name, Quantity, Status, Time
from towline.resources.task import TaskDefinition


class NodePhase(StrEnum):
    WAITING = "Waiting"
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    CANCELLED = "Cancelled"

    @property
    def terminal(self) -> bool:
        return self not in ("Waiting", "Pending", "Running")


class Error(Status):
    """Why something failed."""

    reason: Annotated[str, Field(max_length=64)]
    """The kind of failure, such as Exception, Timeout, OutOfMemory or WorkerLost."""
    message: Message
    """What went wrong."""
    task: Name | None = None
    """The task that failed."""
    index: int | None = None
    """The item that failed."""
    item: Annotated[str, Field(max_length=limits.ITEM_CHARS)] | None = None
    """That item's value, as Python prints it. Unset if its process died."""
    traceback: Annotated[str, Field(max_length=limits.TRACEBACK_CHARS)] | None = None
    """The end of the traceback or, after a command or a crash, of the output."""
    exception: Annotated[str, Field(max_length=limits.INLINE_VALUE_BYTES)] | None = None
    """The exception as an encoded value, for the SDK to raise again."""
    workdir: Annotated[str, Field(max_length=limits.INLINE_VALUE_BYTES)] | None = None
    """The attempt's working directory in the store, if the task has `keepWorkdir: onFailure`."""


class Steal(Status):
    """A move from one worker's queue to another worker."""

    at: Time
    """When the holder gave the task up."""
    source: str = Field(alias="from")
    """The worker that held it."""
    target: str = Field(alias="to")
    """The worker that took it."""
    reason: Message
    """Why it moved."""
    index: int | None = None
    """The item that moved."""


class StoryEntry(Status):
    """One thing that happened to a task."""

    at: Time
    """When."""
    event: str
    """What, such as Queued, Assigned, StealAsked, StealConfirmed, StealRefused or Started."""
    detail: Message | None = None
    """Where or why."""
    index: int | None = None
    """The item that it happened to."""


USUAL_EVENTS = ("Queued", "Assigned", "Started", "Succeeded")


class LostAttempt(Status):
    """An attempt that was lost with its worker, and whose executor is still to be torn down."""

    assignment: str
    """Its assignment id."""
    attempt: int
    """Its number."""
    worker: str
    """The worker that was lost."""
    host: str | None = None
    """That worker's host."""


class Child(Status):
    """The workflow that a task returned. Its result becomes the task's."""

    name: str
    """The name of the Dispatch that runs it."""
    spec: str
    """Its spec, as an encoded value."""
    assignment: str | None = None
    """The assignment of the attempt that returned it."""


class Stages(Status):
    """The seconds that an attempt spent on other things than running. Less than a millisecond is left out."""

    fetch: float | None = None
    """First: starting a process, and loading code and inputs."""
    setup: float | None = None
    """Then, the executor's setup."""
    teardown: float | None = None
    """After the run, the executor's teardown."""
    store: float | None = None
    """Last: putting its result, files and output in the store."""


class Usage(Status):
    """What an attempt used, with the processes that it started. Left out if it succeeded within 5 ms."""

    cpu_seconds: float
    """Its CPU time. For a task with items, the sum over their last attempts."""
    peak_memory: int | None = None
    """The most bytes that were resident at once. For a task with items, the most of any item."""


class Arrival(Status):
    """How a worker came to be there. The first outcome that it gives a Dispatch carries this."""

    requested_at: Time
    """When the operator asked for it."""
    ready_at: Time
    """When it could first take a task."""
    slots: int
    """How many tasks it runs at once."""


class PastAttempt(Status):
    """An attempt that failed or was lost, and was followed by another."""

    attempt: int
    """Its number."""
    worker: str | None = None
    """The worker that it ran on."""
    started_at: Time | None = None
    """When it started, if that is known."""
    finished_at: Time
    """When it ended."""
    reason: Annotated[str, Field(max_length=64)]
    """The kind of failure."""
    message: Message
    """What went wrong."""
    usage: Usage | None = None


class Record(Status):
    """How far a task, or one item of it, has come."""

    phase: NodePhase
    """Waiting (on parents), Pending (runnable), Running, Succeeded, Failed, Skipped or Cancelled."""
    attempt: int = 1
    """The number of the present attempt, from 1."""
    assignment: str | None = None
    """The id of its assignment to a worker."""
    worker: str | None = None
    """The worker that it is assigned to, or ran on."""
    host: str | None = None
    """That worker's host."""
    queued_at: Time | None = None
    """When it became runnable. An item has it only if that was later than its task did."""
    started_at: Time | None = None
    """When the present attempt started."""
    finished_at: Time | None = None
    """When the last attempt ended."""
    result: str | None = None
    """The result as JSON text, in which `$pickle` and `$stored` stand for other and larger values."""
    parts: dict[str, str] | None = None
    """Parts of the result that the operator needs, by path."""
    files: dict[str, str] | None = None
    """Its outputs in the store, by name."""
    child: Child | None = None
    key: str | None = None
    """A digest of its code and inputs. An outcome is reused only under the same one."""
    versions: Annotated[str, Field(max_length=32)] | None = None
    """Set if it used URLs: a digest of the versions of the objects that it read."""
    reused_from: str | None = None
    """The Dispatch that ran it, if this one reused the outcome."""
    error: Error | None = None
    """Why the last attempt failed."""
    errors: int | None = None
    """How much of `retries.onError` is spent."""
    losses: int | None = None
    """How much of `retries.onLoss` is spent."""
    retry_at: Time | None = None
    """When the next attempt may start."""
    memory: Quantity | None = None
    """The memory that the task has grown to."""
    alone: bool | None = None
    """Whether it gets a worker to itself, after memory ran out on a shared one."""
    teardown: LostAttempt | None = None
    stages: Stages | None = None
    usage: Usage | None = None
    arrival: Arrival | None = None
    history: Annotated[list[PastAttempt], Field(max_length=limits.PAST_ATTEMPTS)] | None = None
    """The latest attempts before the present one, oldest first."""
    steal: Steal | None = None

    @property
    def is_good(self) -> bool:
        """Whether descendants may run: the task succeeded, or `when` or `runIf` skipped it with a null
        result.
        """
        return self.phase is NodePhase.SUCCEEDED or (
            self.phase is NodePhase.SKIPPED and self.result is not None
        )


class Items(Status):
    """The items of a forEach, a gang or a `runOn` task."""

    total: int
    """How many there are."""
    succeeded: int = 0
    """How many succeeded."""
    failed: int = 0
    """How many failed."""
    skipped: int = 0
    """How many were left out, because the item that they follow through `$each` did not succeed."""
    reused: int | None = None
    """Of those that succeeded, how many took their outcome from the cache or an earlier Dispatch."""
    followed: bool | None = None
    """Whether another task follows them through `$each`."""
    segment: Digest | None = None
    """The newest segment of their records in the store."""
    open: bool | None = None
    """Whether a client adds them while the run lasts. Those that it cancels count as skipped."""
    batch: Digest | None = None
    """If so, the newest batch of them in the store."""
    oldest: int | None = None
    """If so, the first that has not ended."""
    members: list[str] | None = None
    """For `runOn`, the worker or host of each rank."""


class NodeSpec(Model):
    """Which task this is. Only `cancel`, `priority` and `decision` can be edited."""

    dispatch: Name
    """The name of its Dispatch."""
    task: Name
    """The name of the task."""
    node_id: Annotated[int, Field(ge=0)] | None = None
    """The task's position in the Dispatch. The operator sets it."""
    definition: TaskDefinition | None = None
    """What to run, in a Node that a user adds to an `open` Dispatch."""
    cancel: bool = False
    """Set it to stop this task."""
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] | None = None
    """Set it to replace the task's priority."""
    decision: Decision | None = None


class NodeStatus(Record):
    """The task's progress and outcome. A terminal phase is final."""

    message: Message | None = None
    """Why it is in this phase."""
    approval: ApprovalRequest | None = None
    items: Items | None = None
    reuse: Annotated[list[Message], Field(max_length=limits.REUSE_ENTRIES)] | None = None
    """Why it, or its items, did or did not take an outcome from the cache or from the run that is retried."""
    steals: Annotated[list[Steal], Field(max_length=limits.STEAL_ENTRIES)] | None = None
    """Its latest moves between workers."""
    story: Annotated[list[StoryEntry], Field(max_length=limits.STORY_ENTRIES)] | None = None
    """The latest things that happened to it. Left out if it simply succeeded: its times then tell it all."""
    assigned_at: Time | None = None
    """When it was given to its worker, if it has no story."""
    conditions: Annotated[list[Condition], Field(max_length=8)] | None = None
    """`Finished` and `Succeeded`, once the phase is terminal."""
    epoch: int = 0
    """The term of the operator that wrote this. An earlier operator gives way to a later one."""

    def whole_story(self) -> list[StoryEntry]:
        """The task's events: `story` or, where that was left out, the events that its times imply."""
        if self.story or self.assigned_at is None:
            return self.story or []
        times = self.queued_at, self.assigned_at, self.started_at, self.finished_at
        return [
            StoryEntry(at=at or self.assigned_at, event=event, detail=detail)
            for at, event, detail in zip(
                times, USUAL_EVENTS, (None, self.worker, self.worker, None), strict=True
            )
        ]


class Node(Status):
    """One task of a Dispatch, and the durable record of its outcome."""

    api_version: Literal["towline.dev/v1alpha1"] = "towline.dev/v1alpha1"
    kind: Literal["Node"] = "Node"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: NodeSpec
    status: NodeStatus | None = None


class Segment(Status):
    """Records of items, in the store. A later record of an item replaces an earlier one."""

    version: int = formats.SEGMENT.version
    previous: Digest | None = None
    records: dict[int, Record]
