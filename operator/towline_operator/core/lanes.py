"""A pool's queue: one lane for each run and set of needs, so that an ineligible job hides no other."""

import heapq

from towline_operator.core import eligibility
from towline_operator.core.state import Job, Lane, Node, State, Step


def rank(job: Job) -> tuple[int, float, int, int]:
    """Lower runs first: by priority, then by the longest remaining path, then as written."""
    node = job.node
    return -node.task.priority, -node.path, node.id, job.index or 0


def enqueue(state: State, job: Job) -> None:
    node, pool = job.node, job.node.pool
    job.step, job.ticket, job.needs = Step.QUEUED, state.ticket(), eligibility.needs_of(job)
    key = (node.run.ref.uid, job.needs)
    lane = pool.lanes.get(key)
    if lane is None:
        lane = pool.lanes[key] = Lane(node.run, job.needs)
    job.lane = lane
    lane.count += 1
    heapq.heappush(lane.heap, (*rank(job), job.ticket, job))
    state.changed_pools[pool] = None


def dequeue(state: State, job: Job) -> None:
    """Take a job out of its lane. If it stood for later items, the next of them takes its place."""
    lane, node = job.lane, job.node
    if lane is None:
        return
    job.lane = None
    lane.count -= 1
    if node.items and node.items.next_job is job:
        lane.streams.discard(node)
        enqueue_next_item(state, node)
    if lane.count:
        head(lane)  # drops stale entries, which would keep finished jobs in memory
    else:
        del node.pool.lanes[lane.run.ref.uid, lane.needs]


def enqueue_next_item(state: State, node: Node) -> None:
    items = node.items
    assert items
    items.next_job = None
    if node.stopping or not node.unborn:
        return
    while items.results[items.cursor] is not None or items.cursor in node.jobs:
        items.cursor += 1
    items.next_job = node.jobs[items.cursor] = job = Job(node, items.cursor)
    enqueue(state, job)
    assert job.lane
    job.lane.streams.add(node)


def head(lane: Lane) -> Job:
    while True:
        entry = lane.heap[0]
        job = entry[5]
        if job.lane is lane and job.ticket == entry[4]:
            return job
        heapq.heappop(lane.heap)


def size(lane: Lane) -> int:
    return lane.count + sum(node.unborn for node in lane.streams)
