"""How much a worker can take, worked out from what it holds and never kept as a counter."""

import math
from collections.abc import Mapping
from itertools import islice

from towline.protocol import wire
from towline_operator.core.model.job import PLAIN, PLAIN_OPEN, Job, Needs
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import LinkState, Worker, WorkerPhase

SHORT_SECONDS = 0.05  # a worker's queue holds about this much work for each slot, or else one task
BATCHABLE_SECONDS = 0.002
DEEPEST_QUEUE = 512
DEEPEST_SHARED_QUEUE = 32  # another run's task waits for such a queue, and for the outcomes of all in it
MEASURED = ("cpu", "memory")  # a worker reports these where its pool declares none
_SLACK = 1e-9  # ten times 0.1 cores fit into one


def reindex(state: State, worker: Worker) -> None:
    """Update whether a worker is ready, and its place in the pool's indexes. Call after any change to it."""
    pool, held = worker.pool, worker.assigned.held
    present = len(held) + len(worker.assigned.superseded)
    has_setup = (pool.spec.setup or pool.spec.requirements) and not worker.image
    prepared = not has_setup or worker.setup.finished.get(wire.POOL_SETUP, "") is None
    connected = worker.health.link is LinkState.CONNECTED
    serving = connected and worker.health.phase is WorkerPhase.ACTIVE and worker.revision == pool.revision
    worker.availability.ready = serving and prepared
    shares, awaits_job = worker.availability.ready, False
    for job in islice(held.values(), worker.slots):
        shares = shares and not job.needs.alone
        awaits_job |= job.state is JobState.RESERVED  # a job that is sent now would take its slot
    has_room = shares and present >= worker.slots and not awaits_job and has_queue_room(worker)
    indexes = (
        shares and present + len(worker.assigned.incoming) < worker.slots,
        has_room,
        connected and present > worker.slots,
        serving and not prepared,
    )
    if indexes != worker.availability.indexes:
        worker.availability.indexes = indexes
        for index, belongs in zip(
            (pool.free, pool.with_queue_room, pool.backlogged, pool.unprepared), indexes, strict=True
        ):
            if belongs:
                index[worker] = None
            else:
                index.pop(worker, None)
    state.changed_pools[pool] = None


def is_batchable(job: Job) -> bool:
    """Whether a job that is assigned may run in a batch, where its start is not reported."""
    return (
        job.cost < BATCHABLE_SECONDS and (job.needs is PLAIN or job.needs is PLAIN_OPEN) and not job.was_lost
    )


def has_queue_room(worker: Worker) -> bool:
    queued, prefetch = worker.load - worker.slots, worker.pool.spec.prefetch
    if worker.assigned.no_prefetch or worker.dedicated:
        return False
    if prefetch is not None:
        return queued < prefetch
    deepest = DEEPEST_SHARED_QUEUE if len(worker.pool.runs) > 1 else DEEPEST_QUEUE
    return queued < 1 or (queued < deepest and worker.assigned.work < SHORT_SECONDS * worker.slots)


def _copies(needs: Needs, slots: int, available: Mapping[str, float]) -> int:
    """How many jobs with these needs fit into so many slots and such resources."""
    copies = min(slots, 1) if needs.alone else slots
    for name, amount in needs.amounts:
        has = available.get(name, math.inf if name in MEASURED else 0.0)
        if has < math.inf:
            copies = min(copies, int(has / amount + _SLACK))
    return max(copies, 0)


def copies_in_new_worker(pool: Pool, needs: Needs) -> int:
    """How many such jobs a new worker of the pool could run at once, as far as can be told."""
    if not needs.amounts:
        return _copies(needs, pool.spec.slots, {})
    measured = [worker.capacity for worker in pool.workers.values() if is_measured(worker)]
    largest = {name: max(each.get(name, math.inf) for each in measured) for name in MEASURED if measured}
    return _copies(needs, pool.spec.slots, largest | pool.capacity)


def is_measured(worker: Worker) -> bool:
    """Whether a worker's reported capacity tells what a new worker of its pool will have."""
    return worker.has_connected and not worker.dedicated and worker.revision == worker.pool.revision


def copies_when_empty(worker: Worker, needs: Needs) -> int:
    """How many such jobs a worker could run at once if it had no others."""
    return 1 if worker.dedicated else _copies(needs, worker.slots, worker.capacity | worker.pool.capacity)


def copies_now(worker: Worker, needs: Needs) -> int:
    """How many such jobs a worker with a free slot could start at once."""
    free = worker.slots - worker.load
    if worker.dedicated or not (needs.amounts or needs.alone):
        return free
    if worker.assigned.superseded or (needs.alone and worker.load):
        return 0  # the needs of a superseded assignment are unknown
    available = worker.capacity | worker.pool.capacity
    for job in (*worker.assigned.held.values(), *worker.assigned.incoming):
        for name, amount in job.needs.amounts:
            if name in available:
                available[name] -= amount
    return _copies(needs, free, available)


def is_big(pool: Pool, needs: Needs) -> bool:
    """Whether one free slot may not be enough for such a job."""
    return pool.spec.slots > 1 and bool(needs.amounts or needs.alone)
