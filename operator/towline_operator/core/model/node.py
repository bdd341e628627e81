"""A node is one task of a run. Each of its parts is changed only by the package that its docstring names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Raw

from towline.graph import Vertex
from towline.protocol import wire
from towline.protocol.open_items import Item
from towline.resources.approval import ApprovalRequest
from towline.resources.node import Error, NodePhase, NodeStatus, Record, Steal, Usage
from towline.resources.notification import Event
from towline.resources.task import Task
from towline_operator.core.model.commands import CacheEntry, EmitSpan, KeyPart, WrittenSegment
from towline_operator.core.model.events import StoredNode
from towline_operator.core.model.job import Job
from towline_operator.core.model.open_items import OpenItems

if TYPE_CHECKING:
    from towline_operator.core.model.pool import Pool
    from towline_operator.core.model.run import Run
    from towline_operator.core.model.throttle import Throttle
    from towline_operator.core.model.worker import Worker


class Relation(NamedTuple):
    """A task must, or would rather, be with some other tasks or away from them."""

    others: list[Node]
    together: bool
    scope: str


@dataclass(slots=True)
class NodeWrite:
    """What one write of a Node records, and what waits for it."""

    items: dict[int, Record] = field(default_factory=dict)
    jobs: list[tuple[Job, int]] = field(default_factory=list)  # each with its `sequence` at the time
    outcomes: list[tuple[Worker, str]] = field(default_factory=list)  # assignments to acknowledge
    spans: list[EmitSpan] = field(default_factory=list)
    cached: list[CacheEntry] = field(default_factory=list)
    added: list[Item] = field(default_factory=list)  # to an open forEach
    status: NodeStatus | None = None  # as sent
    segment: WrittenSegment | None = None  # likewise


@dataclass(slots=True)
class Combination:
    """The lists of a `zip` or a `product`."""

    kind: str
    lengths: list[int]
    sources: list[str]  # encoded
    values: list[list[str]]  # the elements of each that is inline


@dataclass(slots=True, eq=False)
class ItemSet:
    """The items of a forEach, or the ranks of a gang or of `runOn`. Only those under way have a Job."""

    results: list[str | None] | OpenItems
    source: str | None = None  # the encoded sequence that a forEach walks
    values: list[str] | None = None  # its elements, if it is small enough to be inline
    combination: Combination | None = None
    may_have_paths: bool = True  # False if it is known that no item holds a `Path`
    parts: dict[int, dict[str, str]] = field(default_factory=dict)
    files: dict[int, dict[str, str]] = field(default_factory=dict)
    committed: dict[int, bool] | None = None  # for a task that follows by `$each`: which have succeeded
    fingerprints: dict[int, str | None] = field(default_factory=dict)  # of the Paths of items not yet queued
    key_sum: int = 0  # the sum of the keys of the items that take a Path or use URLs
    uses_urls: bool = False  # an item did, or the workflow that it returned
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    reused: int = 0
    usage: Usage | None = None  # of those that have ended
    error: Error | None = None  # of the first that failed
    errors: list[Error] = field(default_factory=list)  # of as many as a `runIf` task is shown
    cursor: int = 0  # no item before this one is still to be queued
    next_job: Job | None = None  # stands in the queue for all the items that have no Job yet
    segment: str | None = None  # the digest of the latest segment of records in the store
    written_at: float = 0.0
    duration: float | None = None
    members: list[str] | None = None  # of `runOn`: the worker or host of each rank
    gang_error: Error | None = None  # what broke the gang's present attempt
    unacknowledged: list[tuple[Worker, str]] = field(default_factory=list)  # outcomes of that attempt
    open: OpenItems | None = None  # of an open forEach: the same object as `results`


@dataclass(slots=True)
class NodeFlow:
    """Where a node stands among its dependencies. Owned by `runs`."""

    unmet: int = 0  # parents that have not settled
    upstream_failed: bool = False  # a parent has settled without success
    skipped_member: Node | None = None  # of a group, so that each task after it need not search its members
    joined: bool = False  # its edges are counted
    released_early: bool = False  # children that need only its address or its items no longer wait for it
    recorded: bool = False  # its outcome is in its Node
    settled: bool = False  # it is recorded, and all its parents have settled
    follows_refreshed: bool = False
    event: Event | None = None  # of a notification, once that has happened
    request: ApprovalRequest | None = None  # of an approval, once it is released
    stored: StoredNode | None = None  # what was on record when it joined, until it is released
    applied: tuple[str, dict[str, Any]] | None = None  # the name and spec of its Node, if a user applied that
    awaits_first_write: bool = False  # of such a Node, which records its id


@dataclass(slots=True)
class NodeProgress:
    """What has come of a node's jobs. Owned by `jobs`."""

    items: ItemSet | None = None
    stopping: Record | None = None  # the outcome that it gets once its jobs have finished
    outcome: Record | None = None
    message: str | None = None
    objects: list[bytes] | None = None  # that its outcome points to
    services: tuple[Node, ...] = ()  # those of its parents that are services
    address: str | None = None  # of a service, as an encoded value
    dependents: int = 0  # of a service: its children that are not recorded


@dataclass(slots=True)
class NodeInputs:
    """What a node is given, and the keys that are made of that. Owned by `inputs`."""

    definition: wire.DefineTask | None = None
    encoded: Raw | None = None  # the definition of a task without items, until it is sent
    objects: dict[str, int] | None = None  # the size of each stored object that it reads
    retry_key: str | None = None
    released_key: str | None = None  # from which version 0.1 made the keys of its cache entries
    key_parts: tuple[KeyPart, ...] = ()  # only if it is cached, or may take a Path
    takes_paths: bool = False  # in what all its items share
    has_cached: bool = False


@dataclass(slots=True)
class NodePlacement:
    """A node's affinity to other tasks. Owned by `queue`."""

    plain: bool = False  # its jobs are known to have no needs, unless memory runs out
    required: tuple[Relation, ...] = ()
    preferred: tuple[Relation, ...] = ()
    ran_on: set[tuple[str, str | None]] | None = None  # workers and hosts, if another task is placed by it


@dataclass(slots=True)
class NodeHistory:
    """What `towline explain` and the trace tell of a node. Owned by `telemetry`."""

    queued_at: float | None = None
    started_at: float | None = None
    story: list[tuple[float, str, str | None, int | None]] | None = None  # time, event, detail and index
    steals: list[Steal] | None = None
    reuse: Counter[str] | None = None  # why its jobs did or did not take an earlier outcome


@dataclass(slots=True)
class NodeWrites:
    """The writes of a node's Node. Owned by `persistence`."""

    version: str | None = None  # the resourceVersion that the next write must replace
    inherited: NodeStatus | None = None  # as an earlier operator left it, until this one writes
    next: NodeWrite | None = None
    in_flight: NodeWrite | None = None
    due: float | None = None  # a timer is set for the next write
    failures: int = 0
    early: int = 0  # writes that only showed progress


@dataclass(slots=True, eq=False)
class Node:
    """The fields outside its parts are owned by `runs`."""

    run: Run
    vertex: Vertex
    task: Task
    pool: Pool
    function: str  # the key under which its duration is learned
    priority: int
    critical_path: float = 0.0  # the expected seconds from its start to the end of the graph
    followed: Node | None = None  # through `$each`
    throttle: Throttle | None = None
    phase: NodePhase = NodePhase.WAITING  # changed only by `set_phase`
    jobs: dict[int | None, Job] = field(default_factory=dict)  # changed only by `add_job` and `Job.move_to`

    flow: NodeFlow = field(default_factory=NodeFlow)
    progress: NodeProgress = field(default_factory=NodeProgress)
    inputs: NodeInputs = field(default_factory=NodeInputs)
    placement: NodePlacement = field(default_factory=NodePlacement)
    history: NodeHistory = field(default_factory=NodeHistory)
    writes: NodeWrites = field(default_factory=NodeWrites)

    @property
    def id(self) -> int:
        return self.vertex.id

    @property
    def unqueued_items(self) -> int:
        """How many items have neither ended nor a Job."""
        items = self.progress.items
        ended = items.succeeded + items.failed + items.skipped if items else 0
        return len(items.results) - ended - len(self.jobs) if items else 0

    @property
    def children(self) -> list[Node]:
        return [
            child for child in map(self.run.nodes.get, self.vertex.children) if child and child.flow.joined
        ]

    @property
    def is_good(self) -> bool:
        """Whether it has ended in a way that lets its children run."""
        return self.progress.outcome is not None and self.progress.outcome.is_good

    @property
    def wakes_at(self) -> float | None:
        """The end time of a sleep that has started."""
        started, sleep = self.history.started_at, self.task.sleep
        return None if started is None or sleep is None else started + sleep

    @property
    def needs_setup(self) -> bool:
        """Whether its worker must have run the Dispatch's setup, of whose failure a notification may tell."""
        return bool(self.run.definition and self.run.definition.setup) and not self.vertex.notification

    @property
    def awaits_decision(self) -> bool:
        return self.task.approval is not None and self.phase is NodePhase.RUNNING

    def skipped_parent(self) -> Node | None:
        """A task that it depends on, directly or through a group, and that was skipped."""
        for parent in map(self.run.nodes.__getitem__, self.vertex.parents):
            if found := parent if parent.phase is NodePhase.SKIPPED else parent.flow.skipped_member:
                return found
        return None

    def earlier(self, index: int | None) -> Iterator[tuple[str, Record]]:
        """What the Dispatches that this one retries recorded of a job, newest first."""
        for source, stored in self.run.previous.get(self.task.name, ()):
            if record := stored.status if index is None else stored.items.get(index):
                yield source, record

    def add_job(self, job: Job) -> Job:
        self.jobs[job.index] = job
        return job

    def set_phase(self, phase: NodePhase) -> None:
        if phase is not self.phase:
            self.run.phases[self.phase] -= 1
            self.run.phases[phase] += 1
            self.phase = phase
