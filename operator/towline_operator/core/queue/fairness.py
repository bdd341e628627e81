"""Which queue of a pool is served next, at a cost that does not grow with the number of runs that wait.

A big job that has waited long goes first. Then the run that holds least, and of equals the one that was
served longest ago. Within a run, the queue with the best job.
"""

import heapq
from collections.abc import Iterator

from towline_operator.core.model.pool import JobQueue, Pool, RunQueues
from towline_operator.core.model.state import State
from towline_operator.core.queue import queues

STARVATION_SECONDS = 2.0

Entry = tuple[queues.Rank, int, JobQueue]


def order(state: State, pool: Pool) -> Iterator[JobQueue]:
    """Yield queues for as long as a worker has room. A queue that got no worker is not yielded again."""
    _refresh_shares(pool)
    passed: set[JobQueue] = set()
    for queue in sorted(pool.blocked, key=lambda queue: queue.blocked_since or 0.0):
        if (
            queue.blocked_since
            and state.now - queue.blocked_since > STARVATION_SECONDS
            and (pool.free or pool.with_queue_room)
        ):
            yield from _offer(queue, passed)
    ranked: dict[RunQueues, list[Entry]] = {}
    while pool.shares and (pool.free or pool.with_queue_room):
        share = heapq.heappop(pool.shares)
        run_queues = pool.run_queues.get(share[2])
        if run_queues is None or run_queues.share is not share:
            continue
        if share[:2] != (
            run_queues.run.share.held,
            run_queues.run.share.served,
        ):  # it was served in another pool
            _push_share(pool, run_queues)
            continue
        if run_queues not in ranked:
            ranked[run_queues] = sorted(map(_entry, run_queues.queues))
        queue = heapq.heappop(ranked[run_queues])[2]
        if queue.count and queue not in passed:
            yield from _offer(queue, passed)
            if queue.count and queue not in passed:
                heapq.heappush(ranked[run_queues], _entry(queue))
        if ranked[run_queues]:
            _push_share(pool, run_queues)
        else:
            pool.changed_runs.add(share[2])


def _refresh_shares(pool: Pool) -> None:
    if len(pool.shares) > 2 * len(pool.run_queues) + 16:  # most entries are stale
        pool.shares.clear()
        pool.changed_runs.update(pool.run_queues)
    while pool.changed_runs:
        if run_queues := pool.run_queues.get(pool.changed_runs.pop()):
            _push_share(pool, run_queues)


def _push_share(pool: Pool, run_queues: RunQueues) -> None:
    run_queues.share = run_queues.run.share.held, run_queues.run.share.served, run_queues.run.ref.uid
    heapq.heappush(pool.shares, run_queues.share)


def _entry(queue: JobQueue) -> Entry:
    job = queues.head(queue)
    return queues.rank(job), job.sequence, queue


def _offer(queue: JobQueue, passed: set[JobQueue]) -> Iterator[JobQueue]:
    before = queue.run.share.served
    yield queue
    if queue.run.share.served == before:
        passed.add(queue)
