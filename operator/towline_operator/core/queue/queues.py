"""A pool has a queue for each run and set of needs, so that a job that cannot start blocks no other."""

import heapq
import math

from towline_operator.core.inputs import cache_keys, item_objects
from towline_operator.core.model.job import Job, Needs
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import JobQueue, Pool, RunQueues
from towline_operator.core.model.state import State
from towline_operator.core.queue import eligibility, throttles

_POOL_SECONDS = 5.0
_EXACT_QUEUES = 16  # of one run in one pool

Rank = tuple[int, float, int, int]


def rank(job: Job) -> Rank:
    """A job's sort key, lowest first: by priority, then by the longest critical path, then in spec order."""
    node = job.node
    return -node.priority, -node.critical_path, node.id, job.index or 0


def admit(state: State, job: Job) -> None:
    """Queue a new job, unless the cache may have its outcome or its files must be checked first."""
    node, pool = job.node, job.node.pool
    if node.progress.items and job.index in node.progress.items.fingerprints:
        job.fingerprint = node.progress.items.fingerprints.pop(job.index)
        enqueue(state, job)
    elif cache_keys.needs_look_up(state, node, job.index):
        job.move_to(JobState.CHECKING_CACHE)
        pool.cache_lookups.append(job)
        state.changed_pools[pool] = None
    else:
        enqueue(state, job)


def look_up(state: State, pool: Pool) -> None:
    """Ask the cache about new jobs. The key includes the pool's image, so this waits a while for the pool."""
    if pool.missing_since is not None and state.now - pool.missing_since < _POOL_SECONDS:
        return
    jobs, pool.cache_lookups = pool.cache_lookups, []
    state.commands += (cache_keys.look_up(state, job) for job in jobs if job.state is JobState.CHECKING_CACHE)


def enqueue(state: State, job: Job) -> None:
    node, pool = job.node, job.node.pool
    job.move_to(JobState.QUEUED)
    if node.throttle and throttles.must_wait(job):
        throttles.hold_back(state, job, rank(job))
        return
    job.needs = eligibility.needs_of(job)
    if job.index is not None:
        job.own_objects = item_objects.with_item(node, job.index)
    key = (node.run.ref.uid, job.needs)
    can_share = job.needs.amounts and job.needs.own is None
    if can_share and key not in pool.queues and _has_many_queues(pool, key[0]):
        key = (key[0], _rounded(job.needs))
        pool.unchecked.append(node)  # only the first job of a queue is checked otherwise
    queue = pool.queues.get(key)
    if queue is None:
        queue = pool.queues[key] = JobQueue(node.run, key[1])
        pool.run_queues.setdefault(key[0], RunQueues(node.run)).queues[queue] = None
        pool.changed_runs.add(key[0])
    job.queue = queue
    queue.count += 1
    if node.progress.items and node.progress.items.next_job is job:
        queue.item_sources.add(node)
    rerank(state, job)


def _has_many_queues(pool: Pool, uid: str) -> bool:
    return uid in pool.run_queues and len(pool.run_queues[uid].queues) >= _EXACT_QUEUES


def _rounded(needs: Needs) -> Needs:
    """Jobs whose amounts round up to the same powers of two share a queue: each event visits every queue.

    A job is still placed by its own amounts.
    """
    return needs._replace(
        amounts=tuple((name, 2.0 ** math.ceil(math.log2(each))) for name, each in needs.amounts)
    )


def rerank(state: State, job: Job) -> None:
    """Push a queued job at its present rank, which makes its earlier entry stale."""
    assert job.queue
    job.sequence = state.next_sequence()
    heapq.heappush(job.queue.heap, (*rank(job), job.sequence, job))
    state.changed_pools[job.node.pool] = None


def dequeue(state: State, job: Job) -> None:
    """Take a job out of its queue. If it stood for later items, the next of them takes its place."""
    queue, node = job.queue, job.node
    job.queue = None
    if node.progress.items and node.progress.items.next_job is job:
        if queue:
            queue.item_sources.discard(node)
        enqueue_next_item(state, node)
    if queue is None:
        return
    queue.count -= 1
    if queue.count:
        head(queue)  # drops stale entries, which would keep finished jobs in memory
    else:
        _close(node.pool, queue)


def _close(pool: Pool, queue: JobQueue) -> None:
    uid = queue.run.ref.uid
    del pool.queues[uid, queue.needs], pool.run_queues[uid].queues[queue]
    if not pool.run_queues[uid].queues:
        del pool.run_queues[uid]
    unblock(pool, queue)


def unblock(pool: Pool, queue: JobQueue) -> None:
    """Release the workers that were reserved for a queue's first job."""
    if queue.blocked_since is not None:
        queue.blocked_since, queue.reserved = None, []
        del pool.blocked[queue]


def enqueue_next_item(state: State, node: Node) -> None:
    """Create and queue the job of a forEach's next item. Only one such job is queued at a time."""
    items = node.progress.items
    assert items
    items.next_job = None
    if node.progress.stopping or not node.unqueued_items:
        return
    while items.results[items.cursor] is not None or items.cursor in node.jobs:
        items.cursor += 1
    items.next_job = job = node.add_job(Job(node, items.cursor))
    if items.open is not None:
        job.queued_at = items.open.committed_at(items.cursor)
    admit(state, job)


def head(queue: JobQueue) -> Job:
    """The best job of a queue that is not empty."""
    while True:
        entry = queue.heap[0]
        job = entry[5]
        if job.queue is queue and job.sequence == entry[4]:
            return job
        heapq.heappop(queue.heap)


def size(queue: JobQueue) -> int:
    """The jobs in a queue, with the items that have no job yet."""
    return queue.count + sum(node.unqueued_items for node in queue.item_sources)
