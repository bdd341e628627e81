"""Plain numbers that the core adds to as it goes. They become metrics only when they are scraped."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

TASK_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0)
WRITE_BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

ATTEMPT_OUTCOMES = ("succeeded", "failed", "timeout", "out_of_memory", "lost", "cancelled")
WORKER_STATES = ("starting", "idle", "busy", "retiring", "disconnected")
STEAL_OUTCOMES = ("moved", "refused", "lost")


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...] = TASK_BOUNDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # not cumulative; the last is for all that is larger
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.total += seconds


@dataclass(slots=True, eq=False)
class PoolMetrics:
    waits: Histogram = field(default_factory=Histogram)
    durations: Histogram = field(default_factory=Histogram)
    startups: Histogram = field(default_factory=Histogram)
    attempts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ATTEMPT_OUTCOMES, 0))
    steals: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STEAL_OUTCOMES, 0))
    workers_lost: int = 0


@dataclass(slots=True)
class Metrics:
    dispatches: Counter[str] = field(default_factory=Counter)  # that have ended, by phase
    # Private pools come and go with their Dispatches, so those of a namespace share one.
    private: dict[str, PoolMetrics] = field(default_factory=dict)


@dataclass(slots=True)
class PoolSnapshot:
    totals: PoolMetrics
    queued: int = 0
    slots: int = 0
    busy_slots: int = 0
    max_workers: int = 0
    healthy: bool = True
    workers: dict[str, int] = field(default_factory=lambda: dict.fromkeys(WORKER_STATES, 0))


@dataclass(slots=True)
class Snapshot:
    """What `Scheduler.snapshot` returns."""

    live: Counter[str]  # Dispatches, by phase
    finished: Counter[str]
    pools: dict[tuple[str, ...], PoolSnapshot]  # by namespace and name
    writes_in_flight: int
    write_backlog: int
