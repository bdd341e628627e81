"""A run is a live Dispatch. Each of its parts is changed only by the package that its docstring names."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from towline.graph import Graph
from towline.protocol import wire
from towline.resources.dispatch import Archive, DispatchPhase, DispatchStatus, Parent
from towline.resources.node import Error, NodePhase
from towline_operator.core.model.commands import Trace
from towline_operator.core.model.events import DispatchLoaded, DispatchRef, Key, NodeSeen, StoredNode
from towline_operator.core.model.node import Node

if TYPE_CHECKING:
    from towline_operator.core.model.pool import Pool
    from towline_operator.core.model.worker import Worker


@dataclass(slots=True)
class CounterState:
    """One of a run's `towline.counter`s."""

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
class AddedNode:
    """A Node that a user applied to an open Dispatch, and that cannot join its graph yet."""

    name: str
    spec: dict[str, Any]
    version: str
    stored: StoredNode | None = None
    missing: set[str] = field(default_factory=set)  # tasks that it depends on, and that have not been applied


@dataclass(slots=True)
class FinishedRun:
    """All that is remembered of a finished Dispatch."""

    ref: DispatchRef
    at: float
    nodes: int  # still in the API server
    status: DispatchStatus | None = None  # only of a child
    archive: Archive | None = None
    archive_after: float | None = None
    ttl: float | None = None
    inherited: dict[str, Any] = field(default_factory=dict)  # settings from its template
    pool: Key | None = None  # a private one that is still to be removed
    deleting: bool = False


@dataclass(slots=True)
class RunControl:
    """What users have asked of a run, and what follows from that. Owned by `runs`."""

    cancel: bool = False
    suspend: bool = False
    timeout: float | None = None
    parallelism: int | None = None
    client_token: str | None = None
    client_timeout: float | None = None
    client_silence: float = 0.0
    deleted: bool = False
    paused: bool = False  # it is suspended, or a Dispatch above it is
    halted: bool = False  # by a cancel, its timeout or `failFast`: only `runIf` tasks still start
    halted_while_open: bool = False
    notifying: bool = False  # its outcome is settled, and it waits only for its notifications
    sleeping: list[tuple[float, int]] = field(default_factory=list)  # a heap of end times, with node ids
    unstarted_sleeps: list[Node] = field(default_factory=list)  # released while it is paused


@dataclass(slots=True)
class RunApprovals:
    """A run's released approvals. Each collection may hold some that have ended. Owned by `runs`."""

    unasked: list[Node] = field(default_factory=list)  # released while it is paused
    asked: deque[Node] = field(default_factory=deque)  # oldest first, with those of the runs below it
    deadlines: list[tuple[float, int]] = field(default_factory=list)  # a heap, with node ids


@dataclass(slots=True)
class RunAdditions:
    """The tasks that are added to an open Dispatch. Owned by `runs`."""

    open: bool = False
    next_id: int = 0
    waiting: dict[str, AddedNode] = field(default_factory=dict)  # by task
    waiting_for: dict[str, list[str]] = field(default_factory=dict)  # those tasks, by a name that they miss
    seen_early: dict[Key, NodeSeen] = field(default_factory=dict)  # before the graph was built


@dataclass(slots=True)
class RunTotals:
    """What a run's nodes add up to. Owned by `jobs`."""

    errors: list[Error] = field(default_factory=list)  # the first few
    services: list[Node] = field(default_factory=list)
    reused: int = 0
    items_total: int = 0
    items_finished: int = 0
    items_failed: int = 0
    items_skipped: int = 0
    items_reused: int = 0


@dataclass(slots=True)
class RunShare:
    """What fair sharing goes by. Owned by `jobs`."""

    held: int = 0  # jobs that workers have
    served: int = 0  # the `sequence` of the last job that got a slot
    open_items: Counter[Worker] = field(default_factory=Counter)  # items of open forEaches that each holds
    stacked: int = 0  # those of them that wait behind others of them

    @property
    def taken(self) -> int:
        """What counts against `parallelism`. An item that waits behind another adds none that runs."""
        return self.held - self.stacked


@dataclass(slots=True)
class RunSetup:
    """The failures of `spec.setup`. Owned by `jobs`."""

    workers_lost: int = 0  # that have ended without a successful setup, since one last succeeded
    failures: dict[Worker, SetupFailure] = field(default_factory=dict)


@dataclass(slots=True)
class RunWrites:
    """The writes of a run's status, and its Nodes that wait for theirs. Owned by `persistence`."""

    due_nodes: OrderedDict[Node, None] = field(default_factory=OrderedDict)
    awaited_nodes: OrderedDict[Node, None] = field(default_factory=OrderedDict)  # a task waits for these
    nodes_in_flight: int = 0
    objects: list[bytes] = field(default_factory=list)  # that the status points to
    written: DispatchStatus | None = None
    in_flight: DispatchStatus | None = None
    interval: float = 0.0
    due: float = 0.0
    failures: int = 0


@dataclass(slots=True)
class RunCounters:
    """Owned by `persistence`."""

    by_key: dict[str, CounterState] = field(default_factory=dict)
    requests: list[tuple[Worker, str, str]] = field(default_factory=list)  # worker, request id and key


@dataclass(slots=True)
class RunHistory:
    """What has been reported of a run already. Owned by `telemetry`."""

    last_notice: tuple[DispatchPhase, str | None]  # the phase and the message
    workers: set[str] = field(default_factory=set)  # whose arrival is in one of its records


@dataclass(slots=True, eq=False)
class Run:
    """The fields outside its parts are owned by `runs`. Any package reports in `status` and `blockers`."""

    ref: DispatchRef
    spec: dict[str, Any]  # once the graph is built, only the few fields that are read later
    status: DispatchStatus  # the fields that are not derived from the nodes
    created: float
    trace: Trace
    share: RunShare
    history: RunHistory
    blockers: dict[object, str] = field(default_factory=dict)  # by cause; the first is the status's message
    parent: Parent | None = None
    loaded: DispatchLoaded | None = None  # while it waits for its `concurrencyKey` or a write
    compiling: DispatchLoaded | None = None  # the same, while the engine compiles its spec
    graph: Graph | None = None  # None until it is built
    definition: wire.DefineDispatch | None = None
    nodes: dict[int, Node] = field(default_factory=dict)  # tasks and groups
    tasks: list[Node] = field(default_factory=list)
    functions: dict[str, str] = field(default_factory=dict)  # interns each node's `function`
    previous: dict[str, list[tuple[str, StoredNode]]] = field(default_factory=dict)  # of `retryOf`, by task
    pools: list[Pool] = field(default_factory=list)
    phases: Counter[NodePhase] = field(default_factory=Counter)
    unrecorded: int = 0  # tasks
    unrecorded_notifications: int = 0  # among those

    control: RunControl = field(default_factory=RunControl)
    approvals: RunApprovals = field(default_factory=RunApprovals)
    added: RunAdditions = field(default_factory=RunAdditions)
    totals: RunTotals = field(default_factory=RunTotals)
    setup: RunSetup = field(default_factory=RunSetup)
    writes: RunWrites = field(default_factory=RunWrites)
    counters: RunCounters = field(default_factory=RunCounters)
