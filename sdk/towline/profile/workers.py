"""Reconstructs the workers of a run from its records."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from towline.profile.jobs import JobSummary
from towline.resources.node import Arrival
from towline.resources.pool import WorkerPoolSpec

# No record says when a worker was removed, so we go by the default.
IDLE_SECONDS: float = WorkerPoolSpec.model_fields["idle_timeout"].default
_HANDOVER = 0.005  # a slot starts its next attempt just before the last one is stamped as ended
_LOST = "WorkerLost"


@dataclass(slots=True, eq=False)
class WorkerUsage:
    name: str
    pool: str | None  # None for the pod of one task
    host: str | None = None
    arrival: Arrival | None = None
    spans: list[tuple[float, float]] = field(default_factory=list)  # of its attempts
    lost: float | None = None
    requested: float = 0.0  # these three lie within the run
    ready: float = 0.0
    gone: float = 0.0
    peak: int = 1  # the most attempts that it ran at once

    @property
    def slots(self) -> int:
        return self.arrival.slots if self.arrival else self.peak

    @property
    def busy_seconds(self) -> float:
        return sum(end - start for start, end in self.spans)

    @property
    def slot_seconds(self) -> float:
        return max(self.slots * (self.gone - self.ready), self.busy_seconds)


def peak(spans: Iterable[tuple[float, float, int]]) -> int:
    """The greatest sum of the weights of spans that overlap."""
    most = level = 0
    for _, change in sorted(each for start, end, size in spans for each in ((start, size), (end, -size))):
        level += change
        most = max(most, level)
    return most


class WorkerTracker:
    def __init__(self, start: float, end: float) -> None:
        self._start, self._end = start, end
        self._found: dict[str, WorkerUsage] = {}

    def add(self, job: JobSummary, pool: str | None) -> None:
        for attempt in job.attempts:
            if attempt.worker is None:
                continue
            if (worker := self._found.get(attempt.worker)) is None:
                worker = self._found[attempt.worker] = WorkerUsage(attempt.worker, pool)
            worker.spans.append((attempt.start, attempt.freed))
            if attempt.reason == _LOST:
                worker.lost = attempt.end
            if attempt is job.attempts[-1]:
                worker.host, worker.arrival = worker.host or job.host, worker.arrival or job.arrival

    def workers(self) -> dict[str, WorkerUsage]:
        for worker in self._found.values():
            first, last = min(worker.spans)[0], max(end for _, end in worker.spans)
            arrival = worker.arrival
            worker.ready = max(self._start, min(arrival.ready_at, first) if arrival else first)
            worker.requested = min(max(self._start, arrival.requested_at if arrival else 0), worker.ready)
            idle_seconds = IDLE_SECONDS if worker.pool and worker.lost is None else 0.0
            worker.gone = max(worker.ready, last, min(self._end, last + idle_seconds))
            if not arrival or arrival.slots > 1:
                spans = ((start, end - min(_HANDOVER, (end - start) / 2), 1) for start, end in worker.spans)
                worker.peak = max(1, min(peak(spans), arrival.slots if arrival else len(worker.spans)))
        ordered = sorted(self._found.values(), key=lambda each: (each.ready, len(each.name), each.name))
        return {each.name: each for each in ordered}
