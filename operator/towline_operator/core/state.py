"""All that the core knows. Each other module of the core is a set of rules over this one state.

A *run* is a live Dispatch and a *node* one of its tasks. A *job* is what a slot runs: a plain task, or one
item of a task with items. A job outlives its attempts.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from towline import limits, wire
from towline.graph import Graph, Vertex
from towline.resources.dispatch import Archive, DispatchPhase, DispatchStatus, Parent
from towline.resources.node import Attempt, Error, NodePhase, NodeStatus, PastAttempt, Record, Steal
from towline.resources.pool import WorkerPoolSpec, WorkerPoolStatus, worker_container
from towline.resources.task import Task
from towline_operator.core.commands import CacheEntry, Command, EmitSpan, KeyPart, Location, Trace
from towline_operator.core.config import Config
from towline_operator.core.events import DispatchLoaded, DispatchRef, Key, NodeSeen, StoredNode
from towline_operator.core.meters import Meters, PoolMeter

_MERGED = (wire.Recorded, wire.Revoke, wire.Cancel)


class Step(Enum):
    """Where a job is. `docs/architecture.md` has the transitions."""

    LOOKING = auto()  # for its outcome in the cache
    QUEUED = auto()  # in a lane of its pool
    BOOKED = auto()  # holds a slot, and is sent once its start is recorded
    SENT = auto()  # with a worker, not known to have started
    RUNNING = auto()
    RECORDING = auto()  # a failed or lost attempt is being recorded
    BACKOFF = auto()
    PARKED = auto()  # a gang member that waits for the others, to start again together
    DONE = auto()  # a gang member that has succeeded and waits for the others
    DELEGATED = auto()  # waits for the child Dispatch that it returned
    GONE = auto()


class Needs(NamedTuple):
    """Jobs with equal needs are eligible for the same workers."""

    amounts: tuple[tuple[str, float], ...] = ()
    workers: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    labels: tuple[tuple[str, str], ...] = ()
    free_slot: bool = False  # it never waits in a worker's queue
    alone: bool = False
    pod: bool = False
    image: str | None = None
    secrets: frozenset[str] = frozenset()
    services: tuple[int, ...] = ()
    own: tuple[int, int | str | None] | None = None  # set if it has rules that no other job shares


PLAIN = Needs()
Standing = tuple[int, int, str]  # of a run: its `held`, its `served` and its UID


class Relation(NamedTuple):
    """A task must, or would rather, be with some other tasks or away from them."""

    others: list[Node]
    together: bool
    scope: str


@dataclass(slots=True, eq=False)
class Job:
    node: Node
    index: int | None
    step: Step = Step.PARKED
    needs: Needs = PLAIN

    attempt: int = 1
    errors: int = 0
    losses: int = 0
    error: Error | None = None
    retry_at: float | None = None
    memory: float | None = None
    alone: bool = False
    teardown: Attempt | None = None  # while set, the job's work is to tear that attempt down
    teardowns_lost: int = 0
    suspect: bool = False  # a worker that held it was lost, so its start must be reported first

    lane: Lane | None = None
    ticket: int = 0  # tells its live entry in the lane from stale ones; once booked, the order of booking
    stranded_since: float | None = None  # no worker that could run it has been up since then
    pod: Worker | None = None  # the dedicated worker that was started for it

    assignment: str | None = None
    worker: Worker | None = None
    cost: float = 0.0  # its share of `worker.work`
    started: float | None = None  # by the worker's clock
    running_since: float = 0.0  # by ours
    cancelled: bool = False
    ready: bool = False  # of a service
    success: Record | None = None  # of an attempt that is not the end: it waits for its gang or its child
    child_seen: bool = False

    move: Move | None = None

    stamp: str | None = None  # of the files at its Paths, before it ran
    revision: str | None = None  # of the worker on which it succeeded
    ignored_index: bool = False  # its result would have been the same at any position

    queued_at: float | None = None  # of an item that became runnable later than its task
    requeued_at: float = 0.0  # for its latest retry
    history: list[PastAttempt] | None = None
    steal: Steal | None = None  # the latest, of an item
    ended: tuple[Record, Error | None] | None = None  # a gang member's attempt, until all have ended

    @property
    def child_key(self) -> Key:
        assert self.success and self.success.child
        return Key(self.node.run.ref.namespace, self.success.child.name)


@dataclass(slots=True, eq=False)
class Move:
    """A steal: from the request until the job is with another worker."""

    source: str
    reason: str
    asked_at: float
    thief: Worker | None  # None sends the job back to the pool's queue


@dataclass(slots=True)
class Write:
    """What one write of a Node commits, and what waits for that."""

    items: dict[int, Record] = field(default_factory=dict)
    jobs: list[tuple[Job, int]] = field(default_factory=list)  # each with its ticket
    outcomes: list[tuple[Worker, str]] = field(default_factory=list)
    spans: list[EmitSpan] = field(default_factory=list)
    cached: list[CacheEntry] = field(default_factory=list)
    status: NodeStatus | None = None  # as sent


@dataclass(slots=True, eq=False)
class ItemSet:
    """The items of a node. Those before their turn, or past their end, have no Job."""

    results: list[str | None]
    source: str | None = None  # the encoded sequence that a forEach walks
    parts: dict[int, dict[str, str]] = field(default_factory=dict)
    values: list[str] | None = None  # its elements, if it is small enough to be here
    files: dict[int, dict[str, str]] = field(default_factory=dict)
    committed: dict[int, bool] | None = None  # kept only if `$each` follows it: whether each has succeeded
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    reused: int = 0
    stamped: dict[int, str | None] = field(default_factory=dict)  # of items that have not had their turn
    stamps: int = 0  # the sum of the keys of those that take a Path
    error: Error | None = None  # of the first that failed
    errors: list[Error] = field(default_factory=list)  # of as many as a `runIf` task is shown
    cursor: int = 0
    next_job: Job | None = None  # stands in the lane for all that have not had their turn
    segment: str | None = None
    written_at: float = 0.0
    members: list[str] | None = None
    duration: float | None = None
    blame: Error | None = None  # what broke the gang's present attempt
    withheld: list[tuple[Worker, str]] = field(default_factory=list)  # outcomes of that attempt so far


@dataclass(slots=True, eq=False)
class Node:
    run: Run
    vertex: Vertex
    task: Task
    pool: Pool
    function: str  # what its duration is learned under
    priority: int
    unmet: int = 0  # parents that have not settled
    tainted: bool = False  # one that has did not succeed
    joined: bool = False
    announced: bool = False
    settled: bool = False
    plain: bool = False  # its jobs are known to have no needs, unless memory runs out
    path: float = 0.0  # the expected seconds from its start to the end of the graph
    phase: NodePhase = NodePhase.WAITING
    jobs: dict[int | None, Job] = field(default_factory=dict)
    items: ItemSet | None = None
    stopping: Record | None = None  # the outcome that it gets once its jobs have gone
    outcome: Record | None = None
    message: str | None = None
    recorded: bool = False  # its outcome is

    followed: Node | None = None  # through `$each`
    services: tuple[Node, ...] = ()  # those of its parents that are
    users: int = 0  # of a service: its children that are not recorded
    address: str | None = None  # of a service, as an encoded value
    applied: tuple[str, dict[str, Any]] | None = None  # the name and spec of the Node, if a user applied it
    unadopted: bool = False
    key: str | None = None
    released_key: str | None = None  # from which version 0.1 made the keys of its cache entries
    key_parts: tuple[KeyPart, ...] = ()  # only if it is cached, or may take a Path
    takes_paths: bool = False  # in what all its items share
    follows_refreshed: bool = False
    has_cached: bool = False
    reuse: Counter[str] | None = None  # why its jobs did or did not take an earlier outcome

    definition: wire.DefineTask | None = None
    inputs: dict[str, int] | None = None  # the size of each stored object that it reads
    required: tuple[Relation, ...] = ()
    preferred: tuple[Relation, ...] = ()
    ran_on: set[tuple[str, str | None]] | None = None  # kept only if another task is placed by it

    queued_at: float | None = None
    started_at: float | None = None
    story: list[tuple[float, str, str | None, int | None]] | None = None
    steals: list[Steal] | None = None

    version: str | None = None
    stored: StoredNode | None = None  # what was on record when it joined, until it is released
    inherited: NodeStatus | None = None  # as an earlier operator left it, until this one writes
    objects: list[bytes] | None = None  # that its outcome points to
    next_write: Write | None = None
    writing: Write | None = None
    write_due: float | None = None  # a timer is set for the next write
    write_failures: int = 0
    early_writes: int = 0

    @property
    def id(self) -> int:
        return self.vertex.id

    @property
    def unborn(self) -> int:
        """Items that have not had their turn."""
        items = self.items
        ended = items.succeeded + items.failed + items.skipped if items else 0
        return len(items.results) - ended - len(self.jobs) if items else 0

    @property
    def children(self) -> list[Node]:
        children = (self.run.nodes.get(child) for child in self.vertex.children)
        return [child for child in children if child and child.joined]

    @property
    def is_good(self) -> bool:
        return self.outcome is not None and self.outcome.is_good

    def earlier(self, index: int | None) -> Iterator[tuple[str, Record]]:
        """What the Dispatches that this one retries recorded of a job, newest first."""
        for source, stored in self.run.previous.get(self.task.name, ()):
            if record := stored.status if index is None else stored.items.get(index):
                yield source, record

    def note_reuse(self, reason: str | None, jobs: int = 1) -> None:
        """With no `jobs`, the reason holds for the whole node."""
        if reason:
            self.reuse = self.reuse or Counter()
            if reason in self.reuse or len(self.reuse) < limits.REUSE_ENTRIES:
                self.reuse[reason] += jobs

    def set_phase(self, phase: NodePhase) -> None:
        if phase is not self.phase:
            self.run.phases[self.phase] -= 1
            self.run.phases[phase] += 1
            self.phase = phase


@dataclass(slots=True)
class Tally:
    """One of a run's counters."""

    next: int
    recorded: int  # no value from here on has been handed out, by any operator
    first: str  # the request that got 0
    ceiling: int = 0  # what `recorded` becomes after the write in flight


@dataclass(slots=True)
class SetupFailure:
    """How a Dispatch's setup has failed on one worker."""

    error: str
    count: int  # in a row
    retry_at: float | None  # None once the worker may try again


@dataclass(slots=True)
class Applied:
    """A Node that a user applied, and that cannot join its graph yet."""

    name: str
    spec: dict[str, Any]
    version: str
    stored: StoredNode | None = None
    missing: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Finished:
    """All that is remembered of a finished Dispatch."""

    ref: DispatchRef
    at: float
    nodes: int  # still in the API server
    status: DispatchStatus | None = None  # only of a child
    archive: Archive | None = None
    archive_after: float | None = None
    ttl: float | None = None
    pool: Key | None = None  # a private one that is still to be removed
    deleting: bool = False


@dataclass(slots=True, eq=False)
class Run:
    ref: DispatchRef
    spec: dict[str, Any]  # once it has begun, only the few fields that are read later
    status: DispatchStatus  # the fields that are not derived from the nodes
    created: float
    trace: Trace
    parent: Parent | None = None
    loaded: DispatchLoaded | None = None  # while it waits for its turn
    graph: Graph | None = None  # None until it has begun
    definition: wire.DefineDispatch | None = None
    nodes: dict[int, Node] = field(default_factory=dict)  # groups too
    tasks: list[Node] = field(default_factory=list)
    functions: dict[str, str] = field(default_factory=dict)  # one copy of each node's `function`
    services: list[Node] = field(default_factory=list)
    previous: dict[str, list[tuple[str, StoredNode]]] = field(default_factory=dict)  # by task
    pools: list[Pool] = field(default_factory=list)
    phases: Counter[NodePhase] = field(default_factory=Counter)
    unrecorded: int = 0
    errors: list[Error] = field(default_factory=list)  # the first few
    reused: int = 0
    items_total: int = 0
    items_finished: int = 0
    items_failed: int = 0
    items_skipped: int = 0
    items_reused: int = 0
    met: set[str] = field(default_factory=set)  # the workers whose arrival is in one of its records
    noticed: tuple[DispatchPhase, str | None] = (DispatchPhase.PENDING, None)  # the last phase and message

    open: bool = False
    next_id: int = 0
    waiting: dict[str, Applied] = field(default_factory=dict)  # by task
    wanted: dict[str, list[str]] = field(default_factory=dict)  # those that wait, by a name that they miss
    early_nodes: dict[Key, NodeSeen] = field(default_factory=dict)  # seen before it began

    cancel: bool = False
    suspend: bool = False
    paused: bool = False  # it is suspended, or a Dispatch above it is
    halted: bool = False
    cut_short: bool = False  # it was halted while open
    timeout: float | None = None
    parallelism: int | None = None
    deleted: bool = False
    held: int = 0  # jobs that are with workers
    setups_lost: int = 0  # workers that have ended during its setup since that last succeeded
    setup_failures: dict[Worker, SetupFailure] = field(default_factory=dict)
    served: int = 0  # the ticket of the last job that it got a slot for

    due_nodes: OrderedDict[Node, None] = field(default_factory=OrderedDict)  # to be written
    awaited_nodes: OrderedDict[Node, None] = field(default_factory=OrderedDict)  # before those
    troubles: dict[object, str] = field(default_factory=dict)  # what holds it up, by cause
    objects: list[bytes] = field(default_factory=list)  # that its status points to
    written: DispatchStatus | None = None
    writing: DispatchStatus | None = None
    write_interval: float = 0.0
    write_due: float = 0.0
    write_failures: int = 0

    tallies: dict[str, Tally] = field(default_factory=dict)
    counting: list[tuple[Worker, str, str]] = field(default_factory=list)  # worker, request, counter


@dataclass(slots=True, eq=False)
class Lane:
    """The queued jobs of one run that have the same needs, best first."""

    run: Run
    needs: Needs
    heap: list[tuple[int, float, int, int, int, Job]] = field(default_factory=list)
    count: int = 0
    streams: set[Node] = field(default_factory=set)  # nodes whose `next_job` is here
    blocked_since: float | None = None
    reserved: list[Worker] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Claim:
    """The lanes that one run has in a pool."""

    run: Run
    lanes: dict[Lane, None] = field(default_factory=dict)
    standing: Standing | None = None  # tells its live entry in the pool's heap from stale ones


@dataclass(slots=True, eq=False)
class Worker:
    key: Key
    pool: Pool
    revision: str
    slots: int
    created_at: float
    needed_at: float
    dedicated: bool = False
    guest: Job | None = None  # the job that a dedicated worker is for
    image: str | None = None  # that job's own. The pool's requirements and setup are not for such a worker.
    location: Location | None = None  # None if an earlier operator created it
    host: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    address: str = ""
    capacity: dict[str, float] = field(default_factory=dict)
    problem: str | None = None

    greeted: bool = False  # it has connected to this operator
    unheard: bool = False  # it worked for an earlier operator, and has not reported to this one
    connected: bool = False
    silence: float = 0.0
    retiring: bool = False
    deleting: bool = False
    protected: bool = False
    was_busy: bool = False  # at the last tick
    busy_changed: float = 0.0
    indexes: tuple[bool, ...] = ()  # whether it is in each of its pool's
    ready: bool = False
    ready_at: float | None = None  # when it first was
    has_worked: bool = False

    held: dict[str, Job] = field(default_factory=dict)  # by assignment: those in its slots, then its queue
    strays: set[str] = field(default_factory=set)  # superseded assignments that it is stopping
    unrecorded: set[str] = field(default_factory=set)
    incoming: dict[Job, None] = field(default_factory=dict)  # steals in flight
    work: float = 0.0  # the expected seconds of all that is held or incoming
    stalled: bool = False  # its queue was taken away, and stays empty until a task ends

    defined: dict[str, set[int]] = field(default_factory=dict)  # on this connection, by run
    cached: set[str] = field(default_factory=set)
    preparing: set[str] = field(default_factory=set)
    prepared: dict[str, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def load(self) -> int:
        return len(self.held) + len(self.strays) + len(self.incoming)

    @property
    def busy(self) -> bool:
        return bool(self.load or self.unrecorded)


@dataclass(slots=True, eq=False)
class Pool:
    key: Key
    spec: WorkerPoolSpec
    missing_since: float | None  # None once it exists
    invalid: str | None = None
    refusal: str | None = None  # a request about the pool keeps failing
    private: tuple[DispatchRef, dict[str, Any]] | None = None
    implied: bool = False
    outgrown: bool = False  # it is implied, and a task with needs has joined since
    selector: dict[str, str] = field(default_factory=dict)  # of its hosts
    revision: str = ""
    capacity: dict[str, float] = field(default_factory=dict)  # of each worker, as declared
    labels: dict[str, str] = field(default_factory=dict)  # of each worker's pod
    requested_at: float | None = None

    lanes: dict[tuple[str, Needs], Lane] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)  # by the run's UID
    standings: list[Standing] = field(default_factory=list)  # a heap of them, kept by `fairness`
    changed_claims: set[str] = field(default_factory=set)  # that may stand better than the heap says
    blocked: dict[Lane, None] = field(default_factory=dict)  # lanes that keep workers clear
    runs: set[Run] = field(default_factory=set)
    looking: list[Job] = field(default_factory=list)  # to be looked up in the cache
    unchecked: list[Node] = field(default_factory=list)  # waiting nodes with needs that may be impossible
    workers: dict[str, Worker] = field(default_factory=dict)
    unheard: int = 0
    # Indexes of `workers`, kept by `capacity.reindex`.
    free: dict[Worker, None] = field(default_factory=dict)
    roomy: dict[Worker, None] = field(default_factory=dict)
    backlogged: dict[Worker, None] = field(default_factory=dict)
    unprepared: dict[Worker, None] = field(default_factory=dict)
    hosts_prepared: set[tuple[str, str | None]] = field(default_factory=set)
    last_started: int = 0  # the highest ticket that has started

    warm: bool = False
    startup: float | None = None
    shrink_at: float = 0.0
    failure: str | None = None
    failures: int = 0
    retry_at: float = 0.0
    written: WorkerPoolStatus | None = None
    write_due: float = 0.0
    meter: PoolMeter = field(default_factory=PoolMeter)

    def refused_secrets(self, needs: Needs) -> list[str]:
        return [] if self.implied else sorted(needs.secrets.difference(self.spec.secrets))


@dataclass(slots=True)
class State:
    config: Config
    now: float = 0.0
    opened: bool = False  # what existed at start-up has been loaded
    accepting: bool = False
    runs: dict[str, Run] = field(default_factory=dict)
    finished: dict[str, Finished] = field(default_factory=dict)
    names: dict[Key, str] = field(default_factory=dict)  # the UID of each Dispatch
    delegations: dict[Key, Job] = field(default_factory=dict)  # by the child that it waits for
    changed_children: dict[Key, None] = field(default_factory=dict)
    archiving: set[str] = field(default_factory=set)
    retention_due: float = 0.0
    pools: dict[Key, Pool] = field(default_factory=dict)
    workers: dict[Key, Worker] = field(default_factory=dict)
    hosts: dict[str, dict[str, str]] | None = None
    gone: OrderedDict[Key | str, float] = field(default_factory=OrderedDict)  # late news of these is ignored

    durations: OrderedDict[str, float] = field(default_factory=OrderedDict)
    bandwidth: float = 100e6
    counter: int = 0
    timers: list[tuple[float, int, Job | Node]] = field(default_factory=list)
    changed_pools: dict[Pool, None] = field(default_factory=dict)
    urgent_runs: dict[Run, None] = field(default_factory=dict)

    due_runs: OrderedDict[Run, None] = field(default_factory=OrderedDict)
    writes: int = 0
    active_nodes: OrderedDict[Node, float] = field(default_factory=OrderedDict)  # to write early, and when
    idle_nodes: OrderedDict[Node, float] = field(default_factory=OrderedDict)
    early_budget: float = 0.0

    meters: Meters = field(default_factory=Meters)
    commands: list[Command] = field(default_factory=list)
    outbox: dict[Key, list[wire.ToWorker]] = field(default_factory=dict)

    def ticket(self) -> int:
        self.counter += 1
        return self.counter

    def new_id(self) -> str:
        """An id that no operator has used or will use."""
        return f"{self.config.epoch}-{self.ticket()}"

    def pool(self, key: Key) -> Pool:
        if key not in self.pools:
            self.pools[key] = Pool(key, WorkerPoolSpec(), missing_since=self.now)
        return self.pools[key]

    def image_of(self, pool: WorkerPoolSpec) -> str | None:
        return worker_container(pool.template).get("image") or self.config.worker_image

    def send(self, worker: Worker, message: wire.ToWorker) -> None:
        """What cannot be sent is dropped: the worker's next `Hello` shows what it lacks."""
        if not worker.connected:
            return
        messages = self.outbox.setdefault(worker.key, [])
        last = messages[-1] if messages else None
        if type(last) is type(message) and isinstance(message, _MERGED) and isinstance(last, _MERGED):
            last.ids.extend(message.ids)
        else:
            messages.append(message)

    def tell(self, job: Job, event: str, detail: str | None = None) -> None:
        """Add to the story of a job's node."""
        node = job.node
        if node.story is None:
            node.story = []
        node.story.append((self.now, event, detail, job.index))
        if len(node.story) > limits.STORY_ENTRIES:
            del node.story[1]  # the beginning stays
