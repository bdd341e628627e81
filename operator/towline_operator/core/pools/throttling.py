"""Lets jobs through their throttles into the pools' queues, oldest first, and says why one must wait."""

from collections import Counter

from towline_operator.core.jobs import assignments
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.throttle import Throttle
from towline_operator.core.queue import holds, queues, throttles
from towline_operator.core.telemetry import timeline

_SHOWN = 5


def tick(state: State) -> None:
    throttles.check_unaccounted(state)
    for throttle in list(state.throttles.in_use):
        if throttle.key:
            _take_back(state, throttle)
        throttles.forget_if_idle(state, throttle)
        if throttle.waiting:
            state.throttles.changed[throttle] = None


def _take_back(state: State, throttle: Throttle) -> None:
    """A job that its own run keeps from starting must not keep a key from other runs."""
    for job in list(throttle.holders):
        if job.state is JobState.QUEUED and (holds.reason(job) or holds.allowance(job) < 1):
            queues.dequeue(state, job)
            assignments.leave_pod(job)
            throttles.release(state, job)
            queues.enqueue(state, job)


def let_through(state: State) -> None:
    changed, again = list(state.throttles.changed), []
    for throttle in changed:
        if _fill(state, throttle) and any(run.control.parallelism for run in throttle.waiting):
            again.append(throttle)  # any event may make room under `parallelism`, for the best job to take
    state.throttles.changed = dict.fromkeys(again)


def _fill(state: State, throttle: Throttle) -> bool:
    """Let through as many jobs as may pass. Returns whether room is left."""
    room = throttles.room(state, throttle)
    queued: Counter[Run] = Counter()
    if room > 0 and any(run.control.parallelism for run in throttle.waiting):
        queued.update(job.node.run for job in throttle.holders if job.state is JobState.QUEUED)
    while room > 0:
        throttles.drop_stale(throttle)
        heads = (heap[0] for heap in throttle.waiting.values())
        able = [each for each in heads if _could_start(each[4], queued[each[4].node.run])]
        if not able:
            return True
        job = min(able)[4]
        with working_on(job.node.run.ref.uid):
            _let_pass(state, throttle, job)
        queued[job.node.run] += 1
        room -= 1
    return False


def _could_start(job: Job, queued: int) -> bool:
    return not holds.reason(job) and holds.allowance(job) > queued


def _let_pass(state: State, throttle: Throttle, job: Job) -> None:
    if job.index is None and state.now > timeline.waiting_since(job, state.now):
        timeline.add_event(state, job, "Unthrottled", f"{throttles.name_of(throttle)} has room")
    throttles.take(state, job)
    queues.dequeue(state, job)  # if it stood for later items, the next one waits in its place
    queues.enqueue(state, job)


def reasons(state: State, job: Job) -> list[str]:
    """What a job that is held back waits for."""
    throttle, run = job.node.throttle, job.node.run
    assert throttle
    name = throttles.name_of(throttle)
    if reason := holds.reason(job):
        return [reason]
    if throttles.is_uncertain(state, throttle):
        workers = sorted(worker.name for worker in state.throttles.unaccounted[throttle.namespace])
        return [f"{name}, which {_some(workers)} may still hold for an earlier operator"]
    found = []
    if throttles.room_under_concurrency(throttle) < 1:
        holders = _some([_describe(each) for each in throttle.holders])
        found.append(f"{name}, which allows {min(throttle.concurrencies)} at once and is held by {holders}")
    found += [
        f"{name}, which allows {rate}: {_next_start(state, throttle, rate)}"
        for rate in throttle.rates
        if throttles.room_under_rate(state, throttle, rate) < 1
    ]
    if not found:
        return [
            f"room under spec.parallelism, which is {run.control.parallelism}"
            if run.control.parallelism
            else name
        ]
    if ahead := _tasks_ahead(throttle, job):
        found.append(f"the older tasks that wait for it: {_some(ahead)}")
    return found


def _next_start(state: State, throttle: Throttle, rate: str) -> str:
    most, seconds = throttles.window_of(rate)
    if len(throttle.starting) >= most:
        return f"{_some(sorted(map(_describe, throttle.starting)))} must start first"
    places = most - len(throttle.starting)
    last = throttle.starts[-places] if len(throttle.starts) >= places else 0.0
    due = max(last, throttles.unknown_starts_until(state, throttle)) + seconds
    return f"the next start is in {due - state.now:.1f} s"


def _tasks_ahead(throttle: Throttle, job: Job) -> list[str]:
    entries = (each for heap in throttle.waiting.values() for each in heap)
    waiting = [each[4] for each in sorted(entries) if each[4].sequence == each[3]]
    ahead = (each.node for each in waiting[: waiting.index(job)] if each.state is JobState.THROTTLED)
    return [
        f"{node.task.name!r} of {node.run.ref.name}" for node in dict.fromkeys(ahead) if node is not job.node
    ]


def _describe(job: Job) -> str:
    item = "" if job.index is None else f"item {job.index} of "
    where = f"on {job.worker.name}" if job.worker else "waiting for a slot"
    return f"{item}{job.node.task.name!r} of {job.node.run.ref.name} ({where})"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")
