"""Which queue of a pool is served next, at a cost that does not grow with the number of runs that wait.

A big job that has waited long goes first. Then the run that holds least, and of equals the one that was
served longest ago. Within a run, the queue with the best job.
"""

import heapq
from collections.abc import Iterator

from towline_operator.core.model.pool import JobQueue, Pool, RunQueues
from towline_operator.core.model.state import State
from towline_operator.core.queue import queues

PATIENCE = 2.0

Entry = tuple[queues.Rank, int, JobQueue]


def order(state: State, pool: Pool) -> Iterator[JobQueue]:
    """Lanes to serve, for as long as a worker has room. One that could not be served does not come again."""
    _update(pool)
    passed: set[JobQueue] = set()
    for queue in sorted(pool.blocked, key=lambda queue: queue.blocked_since or 0.0):
        if (
            queue.blocked_since
            and state.now - queue.blocked_since > PATIENCE
            and (pool.free or pool.with_queue_room)
        ):
            yield from _offer(queue, passed)
    ranked: dict[RunQueues, list[Entry]] = {}
    while pool.shares and (pool.free or pool.with_queue_room):
        standing = heapq.heappop(pool.shares)
        claim = pool.run_queues.get(standing[2])
        if claim is None or claim.share is not standing:
            continue
        if standing[:2] != (claim.run.share.held, claim.run.share.served):  # it was served in another pool
            _stand(pool, claim)
            continue
        if claim not in ranked:
            ranked[claim] = sorted(map(_entry, claim.queues))
        queue = heapq.heappop(ranked[claim])[2]
        if queue.count and queue not in passed:
            yield from _offer(queue, passed)
            if queue.count and queue not in passed:
                heapq.heappush(ranked[claim], _entry(queue))
        if ranked[claim]:
            _stand(pool, claim)
        else:
            pool.changed_runs.add(standing[2])


def _update(pool: Pool) -> None:
    if len(pool.shares) > 2 * len(pool.run_queues) + 16:  # most are out of date
        pool.shares.clear()
        pool.changed_runs.update(pool.run_queues)
    while pool.changed_runs:
        if claim := pool.run_queues.get(pool.changed_runs.pop()):
            _stand(pool, claim)


def _stand(pool: Pool, claim: RunQueues) -> None:
    claim.share = claim.run.share.held, claim.run.share.served, claim.run.ref.uid
    heapq.heappush(pool.shares, claim.share)


def _entry(queue: JobQueue) -> Entry:
    job = queues.head(queue)
    return queues.rank(job), job.sequence, queue


def _offer(queue: JobQueue, passed: set[JobQueue]) -> Iterator[JobQueue]:
    before = queue.run.share.served
    yield queue
    if queue.run.share.served == before:
        passed.add(queue)
