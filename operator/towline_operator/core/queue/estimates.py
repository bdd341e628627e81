"""The one cost model, shared by ordering, placement, stealing and autoscaling."""

import heapq
from collections.abc import Iterator

from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker

UNKNOWN_SECONDS = 0.5  # what a task counts as until something is known of it
FETCH_LATENCY = 0.002
_WEIGHT = 0.25  # of a new measurement
_FUNCTIONS = 10_000  # whose durations are remembered


def blend(old: float | None, new: float) -> float:
    """An exponentially weighted moving average."""
    return new if old is None else old + _WEIGHT * (new - old)


def learn(state: State, node: Node, seconds: float) -> None:
    """Add a measured duration to the estimates."""
    state.durations[node.function] = blend(state.durations.pop(node.function, None), seconds)
    if len(state.durations) > _FUNCTIONS:
        state.durations.popitem(last=False)
    if node.progress.items:
        node.progress.items.duration = blend(node.progress.items.duration, seconds)


def known_duration(state: State, node: Node) -> float | None:
    """The average of this task's items, or else `expectedDuration`, or else the average of its function."""
    if node.progress.items and node.progress.items.duration is not None:
        return node.progress.items.duration
    hint = node.task.expected_duration
    return state.durations.get(node.function) if hint is None else hint


def duration(state: State, node: Node) -> float:
    known = known_duration(state, node)
    return UNKNOWN_SECONDS if known is None else known


def remaining(state: State, job: Job) -> float:
    """The seconds that a job still needs. One that has overrun is expected to overrun as much again."""
    elapsed = state.now - job.running_since if job.state is JobState.RUNNING else 0.0
    known = known_duration(state, job.node)
    return max(UNKNOWN_SECONDS, elapsed) if known is None else abs(known - elapsed)


def transfer(state: State, worker: Worker | None, job: Job) -> float:
    """The seconds that a worker (None: one with an empty cache) needs to fetch a job's inputs.

    An object that another worker has on the same volume is only linked.
    """
    if not (objects := job.objects):
        return 0.0
    cached = worker.health.cached if worker else ()
    nearby = worker.pool.volumes.get(worker.health.volume, ()) if worker else ()
    missing = [size * (digest not in nearby) for digest, size in objects.items() if digest not in cached]
    return sum(missing) / state.bandwidth + FETCH_LATENCY * len(missing)


def starts(state: State, worker: Worker) -> Iterator[tuple[Job, float]]:
    """Each job that a worker holds or is stealing, with the seconds until it starts."""
    slots = [
        UNKNOWN_SECONDS if slot < len(worker.assigned.superseded) else 0.0 for slot in range(worker.slots)
    ]
    heapq.heapify(slots)
    for job in (*worker.assigned.held.values(), *worker.assigned.incoming):
        yield job, slots[0]
        if not (job.pending_steal and job.worker is worker):
            heapq.heapreplace(slots, slots[0] + remaining(state, job))


def wait(state: State, worker: Worker) -> float:
    """Roughly the seconds until a worker would start one more job, without walking its queue."""
    if worker.load < worker.slots:
        return 0.0
    if worker.load == worker.slots and not worker.assigned.superseded:
        return min(
            remaining(state, job) for job in (*worker.assigned.held.values(), *worker.assigned.incoming)
        )
    correction = 0.0
    for job, _ in zip(worker.assigned.held.values(), range(worker.slots), strict=False):
        correction += remaining(state, job) - job.cost
    return (
        worker.assigned.work + correction + UNKNOWN_SECONDS * len(worker.assigned.superseded)
    ) / worker.slots
