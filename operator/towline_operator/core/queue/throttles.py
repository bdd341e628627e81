"""Who holds each throttle, who waits for it, and how many more jobs it allows.

A job passes its throttle before it enters a pool's queue, so placement and the autoscaler never see one that
is held back. It holds the throttle until it leaves its worker. Against a rate it counts until one window
after its start is known, since any delay before that could bring two starts closer together.
"""

import heapq
import math
from bisect import bisect_right
from collections import Counter
from functools import lru_cache

from towline.resources.throttle import parse_rate
from towline_operator.core.model.events import Key
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.model.throttle import Throttle
from towline_operator.core.model.worker import Worker


@lru_cache(256)
def window_of(rate: str) -> tuple[int, float]:
    """A rate as so many starts in a short window, a whole number of which make up its period.

    Starts are on no record, so a new operator must let one window pass. A whole hour would be too long.
    """
    count, period = parse_rate(rate)
    starts = max(1, count // period)
    return starts, period / (count // starts)


def join(state: State, node: Node) -> Throttle:
    """Add an unfinished task's figures to its throttle, and return that."""
    wanted, namespace = node.task.throttle, node.run.ref.namespace
    assert wanted
    throttle = Throttle(namespace, wanted.key, inherited=bool(wanted.key) or not state.opened)
    if wanted.key:
        throttle = state.throttles.by_key.setdefault(Key(namespace, wanted.key), throttle)
    throttle.members.add(node)
    if wanted.concurrency:
        throttle.concurrencies[wanted.concurrency] += 1
    if wanted.rate:
        throttle.rates[wanted.rate] += 1
        throttle.memory = max(throttle.memory, window_of(wanted.rate)[1])
    return throttle


def leave(state: State, node: Node) -> None:
    throttle, wanted = node.throttle, node.task.throttle
    if throttle and wanted and node in throttle.members:
        throttle.members.remove(node)
        throttle.concurrencies -= Counter([wanted.concurrency] if wanted.concurrency else [])
        throttle.rates -= Counter([wanted.rate] if wanted.rate else [])
        _changed(state, throttle)


def _changed(state: State, throttle: Throttle) -> None:
    state.throttles.changed[throttle] = state.throttles.in_use[throttle] = None


def must_wait(job: Job) -> bool:
    return job.node.throttle is not None and job not in job.node.throttle.holders and not job.teardown


def hold_back(state: State, job: Job, rank: tuple[int, float, int, int]) -> None:
    """Have a job wait at this rank, which makes any earlier entry stale."""
    node, throttle = job.node, job.node.throttle
    assert throttle
    job.move_to(JobState.THROTTLED)
    job.sequence = state.next_sequence()
    entry = node.history.queued_at or state.now, node.run.created, rank, job.sequence, job
    heapq.heappush(throttle.waiting.setdefault(node.run, []), entry)
    _changed(state, throttle)


def take(state: State, job: Job) -> None:
    """Count a job as a holder: it has been let through, or a worker turns out to have it."""
    if (throttle := job.node.throttle) and must_wait(job):
        throttle.holders[job] = None
        throttle.starting.add(job)
        _changed(state, throttle)


def note_start(state: State, job: Job) -> None:
    if (throttle := job.node.throttle) and job in throttle.starting:
        throttle.starting.remove(job)
        if throttle.memory:
            throttle.starts.append(state.now)


def release(state: State, job: Job) -> None:
    """A job that a worker has had may have started without a word, so it counts as a start."""
    if (throttle := job.node.throttle) and job in throttle.holders:
        if job.worker:
            note_start(state, job)
        throttle.starting.discard(job)
        del throttle.holders[job]
        _changed(state, throttle)


def note_unaccounted(state: State, worker: Worker) -> None:
    """A worker has yet to report to this operator, or to stop an attempt whose task is unknown."""
    state.throttles.unaccounted.setdefault(worker.key.namespace, set()).add(worker)


def check_unaccounted(state: State) -> None:
    throttles = state.throttles
    for namespace, workers in list(throttles.unaccounted.items()):
        workers -= {
            worker
            for worker in workers
            if worker.key not in state.workers or not (worker.unreported or worker.assigned.superseded)
        }
        if not workers:
            del throttles.unaccounted[namespace]
            throttles.accounted_at[namespace] = state.now


def is_uncertain(state: State, throttle: Throttle) -> bool:
    """Whether it may have holders that this operator does not know."""
    return throttle.inherited and throttle.namespace in state.throttles.unaccounted


def unknown_starts_until(state: State, throttle: Throttle) -> float:
    """Up to this time, an earlier operator's jobs may have used all of a rate."""
    known = state.throttles
    return max(known.took_over_at, known.accounted_at.get(throttle.namespace, 0)) if throttle.inherited else 0


def room_under_concurrency(throttle: Throttle) -> float:
    return min(throttle.concurrencies, default=math.inf) - len(throttle.holders)


def room_under_rate(state: State, throttle: Throttle, rate: str) -> int:
    most, seconds = window_of(rate)
    if state.now - seconds < unknown_starts_until(state, throttle):
        return 0
    recent = len(throttle.starts) - bisect_right(throttle.starts, state.now - seconds)
    return most - recent - len(throttle.starting)


def room(state: State, throttle: Throttle) -> float:
    """How many more jobs may pass now."""
    if is_uncertain(state, throttle):
        return 0
    rates = (room_under_rate(state, throttle, rate) for rate in throttle.rates)
    return min([room_under_concurrency(throttle), *rates])


def drop_stale(throttle: Throttle) -> None:
    """Leave each run's heap with a job that still waits on top."""
    for run, heap in list(throttle.waiting.items()):
        while heap and not (heap[0][4].state is JobState.THROTTLED and heap[0][4].sequence == heap[0][3]):
            heapq.heappop(heap)
        if not heap:
            del throttle.waiting[run]


def forget_if_idle(state: State, throttle: Throttle) -> None:
    """A key outlives its last task for as long as its starts count against the next one's rate."""
    drop_stale(throttle)
    del throttle.starts[: bisect_right(throttle.starts, state.now - throttle.memory)]
    if not (throttle.waiting or throttle.holders or throttle.starts):
        del state.throttles.in_use[throttle]
        if throttle.key and not throttle.members:
            del state.throttles.by_key[Key(throttle.namespace, throttle.key)]


def name_of(throttle: Throttle) -> str:
    return f"the throttle {throttle.key!r}" if throttle.key else "its throttle"
