"""Whether a job runs again after a failed or lost attempt, and when."""

import heapq

from towline.protocol import wire
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core.jobs import progress
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import queues
from towline_operator.core.telemetry import notices, timeline

LOST = "WorkerLost"
OUT_OF_MEMORY = "OutOfMemory"


def charge(state: State, job: Job, error: Error) -> bool:
    """Count a failure against `onError` or `onLoss`. Return whether another attempt follows."""
    retries = job.node.task.retries
    job.error = error
    if error.reason == LOST:
        job.losses += 1
        return job.losses <= retries.on_loss
    job.errors += 1
    if job.errors > retries.on_error or error.reason == wire.UNDELIVERABLE:
        return False
    back_off(state, job)
    return True


def back_off(state: State, job: Job) -> None:
    retries = job.node.task.retries
    job.retry_at = state.now + min(retries.backoff * 2.0 ** (job.errors - 1), retries.max_backoff)


def raise_memory(job: Job, error: Error, *, shared: bool, limit: float) -> bool:
    """After memory ran out, give the next attempt more, at no cost to any budget. False if there is none.

    Memory that ran out among neighbours proves nothing about this task, so first it runs alone.
    """
    task, growth = job.node.task, job.node.task.resources.memory_growth
    had = max(job.memory or task.resources.memory, limit)
    if shared and not job.alone and task.retries.on_loss > 0:
        job.alone = True
    elif growth and 0 < had < growth.max:
        job.memory = float(int(min(had * growth.factor, growth.max)))
    else:
        return False
    job.error = error
    return True


def schedule_retry(state: State, job: Job, record: Record, error: Error) -> None:
    """Record the failed attempt. The next one, or the teardown before it, follows that write."""
    timeline.add_to_history(job, record, error)
    notices.retrying(state, job, error)
    job.attempt += 1
    wait_for_write(state, job)


def wait_for_write(state: State, job: Job) -> None:
    """Have a job's state written, and call `resume` once that has succeeded."""
    job.move_to(JobState.RECORDING)
    job.sequence = state.next_sequence()
    if job.index is None:
        job.node.set_phase(NodePhase.PENDING)
    recording.record_job(state, job).jobs.append((job, job.sequence))


def resume(state: State, job: Job) -> None:
    """Move a job whose last attempt is recorded to its child, its backoff, its gang or the queue."""
    if job.success and job.success.child:
        job.move_to(JobState.WAITING_FOR_CHILD)
        state.delegations[job.child_key] = job
        state.changed_children[job.child_key] = None
    elif job.node.progress.stopping and not job.teardown:
        progress.drop(state, job)
    elif job.retry_at and job.retry_at > state.now and not job.teardown:
        job.move_to(JobState.BACKOFF)
        job.sequence = state.next_sequence()
        heapq.heappush(state.timers, (job.retry_at, job.sequence, job))
    elif job.node.task.gang and job.index and not job.teardown:
        job.move_to(JobState.WAITING_FOR_GANG)
    else:
        job.requeued_at = state.now
        queues.enqueue(state, job)
