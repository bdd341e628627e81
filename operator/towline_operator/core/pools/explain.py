"""Says what a task waits for."""

import heapq
from collections import Counter

from towline.resources.fields import format_quantity
from towline.text import duration
from towline_operator.core.jobs import setups
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.persistence import statuses
from towline_operator.core.pools import stealing, throttling
from towline_operator.core.queue import capacity, eligibility, estimates, holds, queues

_SHOWN = 5


def waiting_for(state: State, node: Node) -> list[str]:
    if node.progress.outcome:
        return [] if node.flow.recorded else [node.run.blockers.get(node, "its outcome is being recorded")]
    if node.flow.unmet:
        parents = (node.run.nodes[parent] for parent in node.vertex.parents)
        unmet = [_state_of(parent) for parent in parents if not parent.flow.settled]
        more = f" and {len(unmet) - _SHOWN} more" if len(unmet) > _SHOWN else ""
        return [f"its parents: {', '.join(unmet[:_SHOWN])}{more}" if unmet else "its Node to be taken in"]
    if (entry := node.vertex.notification) and not node.flow.event:
        if node.vertex.announces is not None:
            return [f"task {node.run.nodes[node.vertex.announces].task.name!r} to ask for approval"]
        return [f"its run to have {' or '.join(each for each in entry.on if each != 'approval')}"]
    if node.wakes_at is not None:
        return [f"the end of its sleep: {max(0.0, node.wakes_at - state.now):.0f} s more"]
    if node.awaits_decision and (request := node.flow.request):
        who = " or ".join(request.approvers or ["anyone who may edit its Node"])
        left = f", for {max(0.0, request.expires_at - state.now):.0f} s more" if request.expires_at else ""
        return [node.run.blockers.get(node, f"`towline approve` or `towline reject`, from {who}{left}")]
    if node.task.only_waits:
        return ["its Dispatch to be resumed"]
    if node.followed and not node.jobs:
        return [f"more items of {node.followed.task.name!r}"]
    examples = {job.state: job for job in reversed(node.jobs.values())}
    return _longest_running(state, node) + [
        reason if job.index is None else f"item {job.index}: {reason}"
        for job in examples.values()
        for reason in reasons(state, job)
    ]


def _longest_running(state: State, node: Node) -> list[str]:
    """The items that have been running the longest, among which is any that hangs."""
    running = [job for job in node.jobs.values() if job.state is JobState.RUNNING and job.index is not None]
    found = [
        f"item {job.index}: running for {duration(state.now - job.running_since)} on {job.worker.name}"
        for job in heapq.nsmallest(_SHOWN, running, key=lambda job: job.running_since)
        if job.worker
    ]
    return found + [f"and {len(running) - _SHOWN:,} more items that run"] * (len(running) > _SHOWN)


def _state_of(node: Node) -> str:
    return f"{node.task.name!r} ({'a group' if node.vertex.is_group else node.phase})"


def reasons(state: State, job: Job) -> list[str]:
    if job.state is JobState.WAITING_FOR_CHILD:
        return [f"its child Dispatch, {job.child_key.name}"]
    if job.cancelled:
        return ["its worker to stop it"]
    if job.worker and not job.worker.connected:
        return [f"{job.worker.name} to connect again, or to be given up as lost"]
    match job.state:
        case JobState.QUEUED:
            return _queued(state, job)
        case JobState.THROTTLED:
            return throttling.reasons(state, job)
        case JobState.SENT:
            return _sent(state, job)
        case JobState.CHECKING_CACHE:
            return ["an answer from the cache"]
        case JobState.RESERVED:
            return ["its start to be recorded"]
        case JobState.RECORDING:
            return ["its last attempt to be recorded"]
        case JobState.BACKOFF:
            return [f"the backoff before attempt {job.attempt}: {(job.retry_at or 0) - state.now:.0f} s more"]
        case JobState.WAITING_FOR_GANG | JobState.MEMBER_SUCCEEDED:
            return ["the rest of its gang"]
    return list(filter(None, [job.node.run.blockers.get(job)]))


def _sent(state: State, job: Job) -> list[str]:
    worker = job.worker
    assert worker
    if job.pending_steal:
        return [f"{worker.name} to give it up: {job.pending_steal.reason}"]
    wait = next(seconds for each, seconds in estimates.starts(state, worker) if each is job)
    found = [f"a slot on {worker.name}, where it is expected to start in {wait:.2f} s"]
    if restraint := stealing.why_not_stealable(job):
        return [*found, f"it stays there because {restraint}"]
    idle = [other for other in worker.pool.free if other is not worker]
    costly = "moving there would cost more than it saves"
    return found + _summary([(other, _why_not(state, other, job) or costly) for other in idle])


def _queued(state: State, job: Job) -> list[str]:
    node, pool, run = job.node, job.node.pool, job.node.run
    name = f"WorkerPool {pool.key.name!r}"
    if pool.unreported:
        return [f"{pool.unreported} of the workers of {name} to report to the restarted operator"]
    if reason := holds.reason(job):
        return [reason]
    gang = node.task.gang
    if holds.allowance(job) < (gang.size if gang else 1):
        return [f"room under spec.parallelism: {run.share.taken} of {run.control.parallelism} are taken"]
    if node.task.run_on and node.progress.items is None:
        found = [f"the workers of {name} that are starting"]
    elif job.needs.pod:
        found = [f"its own pod, {job.pod.name}" if job.pod else f"room for its own pod in {name}"]
    elif gang and not job.teardown:
        found = [
            f"{gang.size} free slots at once in {name}" + (f", one per {gang.spread}" if gang.spread else "")
        ]
    else:
        ahead = (
            sum(entry[:4] < queues.rank(job) for entry in job.queue.heap if entry[5].queue)
            if job.queue
            else 0
        )
        found = [f"a slot in {name}, with {ahead} like it ahead"]
    shared = [
        worker
        for worker in pool.workers.values()
        if not worker.dedicated or worker.assigned.reserved_for is job
    ]
    found += _summary([(worker, _why_not(state, worker, job) or "it is free") for worker in shared])
    if problem := statuses.pool_problem(pool):
        found.append(f"{name}: {problem}")
    elif not job.needs.pod and len(shared) >= pool.spec.max_workers:
        found.append(f"{name} is at its maxWorkers, {pool.spec.max_workers}")
    return found


def _why_not(state: State, worker: Worker, job: Job) -> str | None:
    if worker.retiring:
        return "it is leaving"
    if not worker.availability.ready:
        return "it runs the pool's setup" if worker.connected else "it is starting or out of touch"
    if objection := eligibility.why_ineligible(state, worker, job):
        return objection
    if worker.load >= worker.slots:
        return "all its slots are busy"
    if worker not in worker.pool.free:
        return "a task has it to itself"
    for queue in worker.pool.queues.values():
        if queue is not job.queue and worker in queue.reserved:
            return f"it is kept clear for {queues.head(queue).node.task.name!r} of {queue.run.ref.name}"
    if not setups.is_prepared(worker, job):
        return "it has not finished the Dispatch's setup"
    if not capacity.copies_now(worker, job.needs):
        amounts = ", ".join(f"{format_quantity(amount)} {name}" for name, amount in job.needs.amounts)
        return "it is not empty" if job.needs.alone else f"it does not have {amounts} free"
    return None


def _summary(verdicts: list[tuple[Worker, str]]) -> list[str]:
    counts = Counter(reason for _, reason in verdicts)
    example = {reason: worker.name for worker, reason in reversed(verdicts)}
    return [
        f"{example[reason]}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
        for reason, count in counts.most_common(_SHOWN)
    ]
