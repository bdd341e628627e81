"""A worker is a pod. Each of its parts is changed only by the package that its docstring names."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from towline_operator.core.model.commands import Location
from towline_operator.core.model.events import Key, PodGroup
from towline_operator.core.model.job import Job

if TYPE_CHECKING:
    from towline_operator.core.model.pool import Pool


class LinkState(Enum):
    """The state of a worker's connection to this operator."""

    STARTING = auto()  # it has never connected to any operator
    UNREPORTED = auto()  # it has connected only to an earlier one, so it may hold work that is unknown here
    CONNECTED = auto()
    DISCONNECTED = auto()


class WorkerPhase(Enum):
    ACTIVE = auto()
    RETIRING = auto()  # it gets no more work, and finishes what it has
    DELETING = auto()  # its pod is being deleted


@dataclass(slots=True)
class WorkerHealth:
    """What a worker's pod and connection report. Owned by `pools`."""

    link: LinkState = LinkState.STARTING
    phase: WorkerPhase = WorkerPhase.ACTIVE
    silence: float = 0.0  # seconds without a connection, in which it could have made one
    problem: str | None = None  # why its pod cannot start
    admitted: bool = False  # it has authenticated, so its pod has started
    gated: bool = False  # a scheduling gate holds its pod
    ready_at: float | None = None  # when it first was ready
    cached: set[str] = field(default_factory=set)  # the digests of the objects on its disk
    volume: str = ""  # on which that cache lies, if it has said


@dataclass(slots=True)
class WorkerScaling:
    """What the autoscaler remembers of a worker. Owned by `pools`."""

    needed_at: float = 0.0
    protected: bool = False  # from eviction by a cluster autoscaler
    was_busy: bool = False  # at the last tick
    busy_changed: float = 0.0


@dataclass(slots=True)
class WorkerAssignments:
    """The jobs that a worker has. Owned by `jobs`."""

    held: dict[str, Job] = field(default_factory=dict)  # by assignment: those in its slots, then its queue
    superseded: set[str] = field(default_factory=set)  # assignments that it has been told to stop
    unrecorded: set[str] = field(default_factory=set)  # assignments whose outcomes it must still remember
    incoming: dict[Job, None] = field(default_factory=dict)  # jobs that it is stealing
    work: float = 0.0  # the expected seconds of all that is held or incoming
    no_prefetch: bool = False  # its queue was taken away, and stays empty until a task ends
    has_worked: bool = False
    freed_at: float = 0.0  # when a job last left it
    reserved_for: Job | None = None  # the job that a dedicated worker is for
    defined: dict[str, set[int]] = field(default_factory=dict)  # tasks sent on this connection, by run


@dataclass(slots=True)
class WorkerSetups:
    """The setups of its pool (`wire.POOL_SETUP`) and of Dispatches (their UIDs). Owned by `jobs`."""

    running: set[str] = field(default_factory=set)
    finished: dict[str, str | None] = field(default_factory=dict)  # each with its error


@dataclass(slots=True)
class WorkerAvailability:
    """Derived by `capacity.reindex`. Owned by `queue`."""

    ready: bool = False
    indexes: tuple[bool, ...] = ()  # whether it is in each of its pool's indexes


@dataclass(slots=True, eq=False)
class Worker:
    """The fields outside its parts are owned by `pools`."""

    key: Key
    pool: Pool
    revision: str  # of its pool, when it was created
    slots: int
    created_at: float  # or when its scheduling gates were removed
    dedicated: bool = False  # it serves one attempt
    image: str | None = None  # its task's own; the pool's requirements and setup do not apply then
    location: Location | None = None  # None if an earlier operator created it
    group: PodGroup | None = None
    host: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    address: str = ""
    protocol: int | None = None  # of its `Hello`
    capacity: dict[str, float] = field(default_factory=dict)  # as it has measured it

    health: WorkerHealth = field(default_factory=WorkerHealth)
    scaling: WorkerScaling = field(default_factory=WorkerScaling)
    assigned: WorkerAssignments = field(default_factory=WorkerAssignments)
    setup: WorkerSetups = field(default_factory=WorkerSetups)
    availability: WorkerAvailability = field(default_factory=WorkerAvailability)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def connected(self) -> bool:
        return self.health.link is LinkState.CONNECTED

    @property
    def has_connected(self) -> bool:
        return self.health.link in (LinkState.CONNECTED, LinkState.DISCONNECTED)

    @property
    def unreported(self) -> bool:
        return self.health.link is LinkState.UNREPORTED

    @property
    def retiring(self) -> bool:
        """True while it is being deleted too."""
        return self.health.phase is not WorkerPhase.ACTIVE

    @property
    def deleting(self) -> bool:
        return self.health.phase is WorkerPhase.DELETING

    @property
    def load(self) -> int:
        assigned = self.assigned
        return len(assigned.held) + len(assigned.superseded) + len(assigned.incoming)

    @property
    def busy(self) -> bool:
        return bool(self.load or self.assigned.unrecorded)

    @property
    def last_needed(self) -> float:
        return max(self.scaling.needed_at, self.assigned.freed_at)
