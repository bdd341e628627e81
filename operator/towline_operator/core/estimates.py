"""The one cost model, shared by ordering, placement, stealing and autoscaling."""

import heapq
from collections.abc import Iterator

from towline_operator.core.state import Job, Node, State, Step, Worker

UNKNOWN_SECONDS = 0.5  # what a task counts as until something is known of it
FETCH_LATENCY = 0.002
_WEIGHT = 0.25  # of a new measurement
_FUNCTIONS = 10_000  # whose durations are remembered


def blend(old: float | None, new: float) -> float:
    return new if old is None else old + _WEIGHT * (new - old)


def learn(state: State, node: Node, seconds: float) -> None:
    state.durations[node.function] = blend(state.durations.pop(node.function, None), seconds)
    if len(state.durations) > _FUNCTIONS:
        state.durations.popitem(last=False)
    if node.items:
        node.items.duration = blend(node.items.duration, seconds)


def known_duration(state: State, node: Node) -> float | None:
    """What is measured of this very task beats its hint, which beats other uses of its function."""
    if node.items and node.items.duration is not None:
        return node.items.duration
    hint = node.task.expected_duration
    return state.durations.get(node.function) if hint is None else hint


def duration(state: State, node: Node) -> float:
    known = known_duration(state, node)
    return UNKNOWN_SECONDS if known is None else known


def remaining(state: State, job: Job) -> float:
    """A task that has overrun is expected to overrun as much again."""
    elapsed = state.now - job.running_since if job.step is Step.RUNNING else 0.0
    known = known_duration(state, job.node)
    return max(UNKNOWN_SECONDS, elapsed) if known is None else abs(known - elapsed)


def transfer(state: State, worker: Worker | None, node: Node) -> float:
    """The seconds that a worker (None: one with an empty cache) needs to fetch a node's inputs."""
    if not node.inputs:
        return 0.0
    missing = [size for digest, size in node.inputs.items() if not worker or digest not in worker.cached]
    return sum(missing) / state.bandwidth + FETCH_LATENCY * len(missing)


def starts(state: State, worker: Worker) -> Iterator[tuple[Job, float]]:
    """Each job of a worker, moves in flight counted, with the seconds until it starts."""
    slots = [UNKNOWN_SECONDS if slot < len(worker.strays) else 0.0 for slot in range(worker.slots)]
    heapq.heapify(slots)
    for job in (*worker.held.values(), *worker.incoming):
        yield job, slots[0]
        if not (job.move and job.worker is worker):
            heapq.heapreplace(slots, slots[0] + remaining(state, job))


def wait(state: State, worker: Worker) -> float:
    """Roughly the seconds until a worker would start one more job, without walking its queue."""
    if worker.load < worker.slots:
        return 0.0
    if worker.load == worker.slots and not worker.strays:
        return min(remaining(state, job) for job in (*worker.held.values(), *worker.incoming))
    correction = 0.0
    for job, _ in zip(worker.held.values(), range(worker.slots), strict=False):
        correction += remaining(state, job) - job.cost
    return (worker.work + correction + UNKNOWN_SECONDS * len(worker.strays)) / worker.slots
