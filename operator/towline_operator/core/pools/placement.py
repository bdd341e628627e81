"""Hands queued jobs to workers: fairly between runs, by rank within one."""

from itertools import islice

from towline_operator.core.jobs import assignments, gangs, progress, setups
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import ItemSet
from towline_operator.core.model.pool import JobQueue, Pool
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.queue import capacity, eligibility, estimates, fairness, holds, queues

_WIDEN_SECONDS = 30.0  # each time this passes, a waiting big job reserves one more worker
_RUN_ON_WAIT_SECONDS = 60.0  # how long a `runOn` task waits for workers that are starting
_SAMPLE = 8  # workers compared for a job that has no reason to prefer any
_TOP_UP_JOBS = 32  # batchable jobs that go to a worker before the choice is made again


def place(state: State, pool: Pool) -> None:
    """Assign queued jobs for as long as a worker has a free slot or room in its queue."""
    warming_up = state.config.wait_for_minimum and not pool.warm and not pool.failures
    if warming_up and sum(worker.availability.ready for worker in pool.workers.values()) < max(
        1, pool.spec.min_workers
    ):
        return
    pool.warm = True
    reserved: set[Worker] = set()
    for queue in fairness.order(state, pool):
        with working_on(queue.run.ref.uid):
            if _place_head(state, queue, reserved):
                queues.unblock(pool, queue)


def _place_head(state: State, queue: JobQueue, reserved: set[Worker]) -> bool:
    """Try to assign the first job of a queue. Return whether it was assigned."""
    job = queues.head(queue)
    node, pool = job.node, job.node.pool
    gang = None if job.teardown else node.task.gang
    if holds.reason(job) or holds.allowance(job) < (gang.size if gang else 1):
        queues.unblock(pool, queue)
        return node.vertex.is_open and not holds.reason(job) and _stack(state, queue, reserved)
    if node.task.run_on and node.progress.items is None:
        return _fix_members(state, job)
    free = _eligible(state, job, pool.free, reserved, everyone=bool(gang))
    if gang:
        chosen = gangs.choose_workers(state, job, free, lambda worker: capacity.copies_now(worker, job.needs))
        if len(chosen) == gang.size:
            gangs.start(state, node, chosen)
            return True
    else:
        big = capacity.is_big(pool, job.needs)
        options = [worker for worker in free if capacity.copies_now(worker, job.needs)] if big else free
        if not (job.needs.free_slot or big) and (not options or job.objects):
            options = options + _eligible(state, job, pool.with_queue_room, reserved)
        if options:
            worker = _best(state, job, options)
            assignments.assign(state, job, worker)
            if not pool.free and len(pool.queues) == 1 and capacity.is_batchable(job):
                _top_up(state, queue, worker)
            return True
    _reserve(state, queue, job, reserved)
    return False


def _stack(state: State, queue: JobQueue, reserved: set[Worker]) -> bool:
    """At `spec.parallelism`, an open forEach still queues items behind its own, to run in batches."""
    job = queues.head(queue)
    pool, holders = job.node.pool, job.node.run.share.open_items
    if job.needs.free_slot or capacity.is_big(pool, job.needs):
        return False
    roomy = dict.fromkeys(
        each for each in holders if each in pool.with_queue_room and holds.allows(job, each)
    )
    if not (options := _eligible(state, job, roomy, reserved)):
        return False
    assignments.assign(state, job, worker := _best(state, job, options))
    if len(pool.queues) == 1 and capacity.is_batchable(job):
        _top_up(state, queue, worker)
    return True


def _top_up(state: State, queue: JobQueue, worker: Worker) -> None:
    """Give the same worker more batchable jobs, since choosing a worker costs more than such a job does."""
    pool = worker.pool
    for _ in range(min(_TOP_UP_JOBS, queues.size(queue) // (2 * len(pool.workers)))):
        job = queues.head(queue) if queue.count and worker in pool.with_queue_room else None
        if (
            job is None
            or (job.objects and estimates.transfer(state, worker, job))
            or not holds.allows(job, worker)
        ):
            return
        assignments.assign(state, job, worker)
        if not capacity.is_batchable(job):
            return


def _eligible(
    state: State, job: Job, workers: dict[Worker, None], reserved: set[Worker], everyone: bool = False
) -> list[Worker]:
    """The workers among these that may run a job. Starts the Dispatch's setup on others if it must."""
    node = job.node
    allowed = (w for w in workers if w not in reserved and eligibility.why_ineligible(state, w, job) is None)
    has_setup = node.needs_setup
    selective = everyone or has_setup or job.objects or node.task.placement.preferred or job.needs.amounts
    found = list(allowed if selective or job.needs.alone else islice(allowed, _SAMPLE))
    if has_setup:
        assert job.queue
        wanted = node.task.gang.size if node.task.gang else queues.size(job.queue)
        ready = [worker for worker in found if setups.is_prepared(worker, job)]
        has_room = any(capacity.copies_now(worker, job.needs) for worker in ready)
        if workers is node.pool.free and (everyone or not has_room):
            setups.prepare_for(state, found, job, wanted)
        return ready
    return found


def _best(state: State, job: Job, options: list[Worker]) -> Worker:
    """Choose the most preferred worker with a free slot, or else the one that would start the job first."""
    if len(options) == 1:
        return options[0]

    def order(worker: Worker) -> tuple[int, float, int, bool]:
        liked = eligibility.preference(state, worker, job.node) if worker.load < worker.slots else 0
        return (
            -liked,
            estimates.wait(state, worker) + estimates.transfer(state, worker, job),
            worker.load,
            worker.key not in state.outbox,  # a chain's next task then shares a frame with `Recorded`
        )

    return min(options, key=order)


def _reserve(state: State, queue: JobQueue, job: Job, reserved: set[Worker]) -> None:
    """Keep later jobs off the workers that a big job or a gang needs, or it would starve."""
    pool, needs = job.node.pool, job.needs
    gang = None if job.teardown else job.node.task.gang
    big = capacity.is_big(pool, needs)
    if needs.pod or not (gang or big or needs.free_slot):
        return
    suitable = [
        worker
        for worker in pool.workers.values()
        if worker.availability.ready
        and worker not in reserved
        and eligibility.why_ineligible(state, worker, job) is None
    ]
    if not (gang or big):
        reserved.update(worker for worker in suitable if worker.load >= worker.slots)
        return
    suitable.sort(key=lambda worker: (worker not in queue.reserved, worker.load))
    chosen = suitable[:1]
    if gang:
        chosen = gangs.choose_workers(
            state, job, suitable, lambda worker: capacity.copies_when_empty(worker, needs)
        )
    if len(chosen) < (gang.size if gang else 1):  # reserving too few would not help
        queues.unblock(pool, queue)
        return
    queue.blocked_since, pool.blocked[queue] = queue.blocked_since or state.now, None
    extra = int((state.now - queue.blocked_since) / _WIDEN_SECONDS)
    queue.reserved = list(dict.fromkeys(chosen)) + [each for each in suitable if each not in chosen][:extra]
    reserved.update(queue.reserved)


def _fix_members(state: State, job: Job) -> bool:
    """Fix the members of a `runOn` task: the workers or hosts that are up, once none is on its way."""
    node, pool = job.node, job.node.pool
    workers = [worker for worker in pool.workers.values() if not (worker.dedicated or worker.retiring)]
    present = [
        worker
        for worker in workers
        if worker.availability.ready and not eligibility.why_ineligible(state, worker, job)
    ]
    expected = len(workers) < pool.spec.min_workers or not all(
        worker.availability.ready for worker in workers
    )
    if not present or (expected and state.now - (node.history.queued_at or 0.0) < _RUN_ON_WAIT_SECONDS):
        return False
    scope = eligibility.rank_scope(node)
    members = sorted({eligibility.domain(state, worker, scope) or "" for worker in present})
    queues.dequeue(state, job)
    job.move_to(JobState.FINISHED)
    progress.set_items(node, ItemSet([None] * len(members), members=members))
    progress.add_jobs(state, node)
    return True
