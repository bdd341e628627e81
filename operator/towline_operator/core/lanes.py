"""A pool's queue: one lane for each run and set of needs, so that an ineligible job hides no other."""

import heapq
import math

from towline_operator.core import cache_keys, eligibility
from towline_operator.core.state import Claim, Job, Lane, Needs, Node, Pool, State, Step

_POOL_SECONDS = 5.0
_EXACT_LANES = 16  # of one run in one pool

Rank = tuple[int, float, int, int]


def rank(job: Job) -> Rank:
    """Lower runs first: by priority, then by the longest remaining path, then as written."""
    node = job.node
    return -node.priority, -node.path, node.id, job.index or 0


def admit(state: State, job: Job) -> None:
    """Queue a new job, unless the cache may have its outcome or its files must be checked first."""
    node, pool = job.node, job.node.pool
    if node.items and job.index in node.items.stamped:
        job.stamp = node.items.stamped.pop(job.index)
        enqueue(state, job)
    elif cache_keys.is_cached(node) or cache_keys.needs_stamp(state, node, job.index):
        job.step = Step.LOOKING
        pool.looking.append(job)
        state.changed_pools[pool] = None
    else:
        enqueue(state, job)


def look_up(state: State, pool: Pool) -> None:
    """The pool's image is part of the key, so this waits until the pool exists or clearly never will."""
    if pool.missing_since is not None and state.now - pool.missing_since < _POOL_SECONDS:
        return
    jobs, pool.looking = pool.looking, []
    state.commands += (cache_keys.look_up(state, job) for job in jobs if job.step is Step.LOOKING)


def enqueue(state: State, job: Job) -> None:
    node, pool = job.node, job.node.pool
    job.step, job.needs = Step.QUEUED, eligibility.needs_of(job)
    key = (node.run.ref.uid, job.needs)
    if job.needs.amounts and key not in pool.lanes and _has_many_lanes(pool, key[0]):
        key = (key[0], _rounded(job.needs))
        pool.unchecked.append(node)  # only the first job of a lane is checked otherwise
    lane = pool.lanes.get(key)
    if lane is None:
        lane = pool.lanes[key] = Lane(node.run, key[1])
        pool.claims.setdefault(key[0], Claim(node.run)).lanes[lane] = None
        pool.changed_claims.add(key[0])
    job.lane = lane
    lane.count += 1
    if node.items and node.items.next_job is job:
        lane.streams.add(node)
    rerank(state, job)


def _has_many_lanes(pool: Pool, uid: str) -> bool:
    return uid in pool.claims and len(pool.claims[uid].lanes) >= _EXACT_LANES


def _rounded(needs: Needs) -> Needs:
    """Jobs whose amounts round up to the same powers of two share a lane, since each event visits every lane.

    A job is still placed by its own amounts.
    """
    return needs._replace(
        amounts=tuple((name, 2.0 ** math.ceil(math.log2(each))) for name, each in needs.amounts)
    )


def rerank(state: State, job: Job) -> None:
    assert job.lane
    job.ticket = state.ticket()
    heapq.heappush(job.lane.heap, (*rank(job), job.ticket, job))
    state.changed_pools[job.node.pool] = None


def dequeue(state: State, job: Job) -> None:
    """Take a job out of its lane. If it stood for later items, the next of them takes its place."""
    lane, node = job.lane, job.node
    job.lane = None
    if node.items and node.items.next_job is job:
        if lane:
            lane.streams.discard(node)
        enqueue_next_item(state, node)
    if lane is None:
        return
    lane.count -= 1
    if lane.count:
        head(lane)  # drops stale entries, which would keep finished jobs in memory
    else:
        _close(node.pool, lane)


def _close(pool: Pool, lane: Lane) -> None:
    uid = lane.run.ref.uid
    del pool.lanes[uid, lane.needs], pool.claims[uid].lanes[lane]
    if not pool.claims[uid].lanes:
        del pool.claims[uid]
    unblock(pool, lane)


def unblock(pool: Pool, lane: Lane) -> None:
    if lane.blocked_since is not None:
        lane.blocked_since, lane.reserved = None, []
        del pool.blocked[lane]


def enqueue_next_item(state: State, node: Node) -> None:
    items = node.items
    assert items
    items.next_job = None
    if node.stopping or not node.unborn:
        return
    while items.results[items.cursor] is not None or items.cursor in node.jobs:
        items.cursor += 1
    items.next_job = node.jobs[items.cursor] = job = Job(node, items.cursor)
    admit(state, job)


def head(lane: Lane) -> Job:
    while True:
        entry = lane.heap[0]
        job = entry[5]
        if job.lane is lane and job.ticket == entry[4]:
            return job
        heapq.heappop(lane.heap)


def size(lane: Lane) -> int:
    return lane.count + sum(node.unborn for node in lane.streams)
