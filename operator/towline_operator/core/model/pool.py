"""A WorkerPool, with its workers and its queues."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from towline.resources.pool import WorkerPoolSpec, WorkerPoolStatus
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.core.model.job import Job, Needs
from towline_operator.core.model.metrics import PoolMetrics
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.worker import Worker

ShareKey = tuple[int, int, str]  # a run's `share.held`, `share.served` and UID; the lowest is served first


@dataclass(slots=True, eq=False)
class JobQueue:
    """The queued jobs of one run that have the same needs, best first."""

    run: Run
    needs: Needs
    heap: list[tuple[int, float, int, int, int, Job]] = field(default_factory=list)  # rank, sequence and job
    count: int = 0  # the entries that are not stale
    item_sources: set[Node] = field(default_factory=set)  # nodes whose `next_job` is here
    blocked_since: float | None = None  # its first job has been too big for any free slot
    reserved: list[Worker] = field(default_factory=list)  # which are kept clear for that job


@dataclass(slots=True, eq=False)
class RunQueues:
    """The queues that one run has in a pool."""

    run: Run
    queues: dict[JobQueue, None] = field(default_factory=dict)
    share: ShareKey | None = None  # its current entry in `Pool.shares`; any other is stale


@dataclass(slots=True, eq=False)
class Pool:
    key: Key
    spec: WorkerPoolSpec
    missing_since: float | None  # None once it exists
    invalid: str | None = None
    refusal: str | None = None  # a request about the pool keeps failing
    private: tuple[DispatchRef, dict[str, Any]] | None = None  # its owner, and that one's `spec.workers`
    implied: bool = False  # a local run has made it up from its tasks' needs
    needs_resize: bool = False  # it is implied, and a task with needs has joined since
    selector: dict[str, str] = field(default_factory=dict)  # of its hosts
    revision: str = ""  # changes when its workers must be replaced
    capacity: dict[str, float] = field(default_factory=dict)  # of each worker, as declared
    labels: dict[str, str] = field(default_factory=dict)  # of each worker's pod
    requested_at: float | None = None

    # Its work
    runs: set[Run] = field(default_factory=set)
    queues: dict[tuple[str, Needs], JobQueue] = field(default_factory=dict)
    run_queues: dict[str, RunQueues] = field(default_factory=dict)  # by the run's UID
    shares: list[ShareKey] = field(default_factory=list)  # a heap, kept by `fairness`
    changed_runs: set[str] = field(default_factory=set)  # whose share may be lower than the heap says
    blocked: dict[JobQueue, None] = field(default_factory=dict)  # queues that keep workers clear
    cache_lookups: list[Job] = field(default_factory=list)  # still to be asked for
    unchecked: list[Node] = field(default_factory=list)  # nodes with needs that may be impossible
    last_started: int = 0  # the highest `sequence` of a job that has started

    # Its workers. `capacity.reindex` keeps the four indexes.
    workers: dict[str, Worker] = field(default_factory=dict)
    free: dict[Worker, None] = field(default_factory=dict)
    with_queue_room: dict[Worker, None] = field(default_factory=dict)
    backlogged: dict[Worker, None] = field(default_factory=dict)  # they hold more jobs than slots
    unprepared: dict[Worker, None] = field(default_factory=dict)  # they lack the pool's setup
    unreported: int = 0  # how many have yet to report to this operator
    hosts_prepared: set[tuple[str, str | None]] = field(default_factory=set)  # by setup and host
    volumes: dict[str, Counter[str]] = field(default_factory=dict)  # how many workers there have each object

    # Scaling
    warm: bool = False  # it has had enough ready workers for its first task
    startup: float | None = None  # the seconds that a worker takes to connect
    shrink_at: float = 0.0
    failure: str | None = None  # why its last worker did not start
    failures: int = 0
    retry_at: float = 0.0
    over_quota_at: float | None = None  # when a ResourceQuota refused a pod, if none was created since
    checked_at: float = 0.0  # when `feasibility` last looked at its queues

    written: WorkerPoolStatus | None = None
    write_due: float = 0.0
    metrics: PoolMetrics = field(default_factory=PoolMetrics)

    def refused_secrets(self, needs: Needs) -> list[str]:
        return [] if self.implied else sorted(needs.secrets.difference(self.spec.secrets))
