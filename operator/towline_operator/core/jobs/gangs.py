"""Gangs start together, succeed together and start again together.

A waiting gang holds no slot, so two gangs cannot deadlock.
"""

from collections.abc import Callable, Iterable

from towline.resources.node import NodePhase, Record
from towline_operator.core.jobs import assignments, progress, retries
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.persistence import recording, statuses
from towline_operator.core.queue import eligibility, queues
from towline_operator.core.telemetry import notices, timeline


def choose_workers(
    state: State, job: Job, workers: Iterable[Worker], copies: Callable[[Worker], int]
) -> list[Worker]:
    """A worker for each member, in order of rank. The list is short if the workers do not suffice."""
    gang = job.node.task.gang
    assert gang
    found: list[Worker] = []
    taken: set[str | None] = {None}
    for worker in workers:
        if len(found) >= gang.size:
            break
        if not gang.spread:
            found += [worker] * copies(worker)
        elif (domain := eligibility.domain(state, worker, gang.spread)) not in taken and copies(worker):
            taken.add(domain)
            found.append(worker)
    return found[: gang.size]


def start(state: State, node: Node, workers: list[Worker]) -> None:
    for rank, worker in enumerate(workers):
        node.jobs[rank].needs = node.jobs[0].needs
        assignments.assign(state, node.jobs[rank], worker)


def reconcile(state: State, node: Node) -> None:
    """After a member has left its worker: cancel the others if it failed, then finish or restart the gang."""
    members, items = list(node.jobs.values()), node.progress.items
    if not items or not members or node.progress.outcome:
        return
    if node.progress.stopping:
        progress.stop(state, node, node.progress.stopping)
        return
    if any(job.state is JobState.WAITING_FOR_GANG or job.teardown for job in members):
        for job in members:
            if job.state is JobState.RESERVED:
                assignments.detach(state, job)
                job.move_to(JobState.WAITING_FOR_GANG)
            elif job.worker and not job.teardown:
                assignments.cancel(state, job)
    if any(job.state not in (JobState.WAITING_FOR_GANG, JobState.MEMBER_SUCCEEDED) for job in members):
        return
    if all(job.state is JobState.MEMBER_SUCCEEDED for job in members):
        for job in members:
            assert job.success
            progress.finish_job(state, job, job.success)
    else:
        _restart(state, node, members)


def _restart(state: State, node: Node, members: list[Job]) -> None:
    """Spend one retry for the whole gang and queue it again, or fail it."""
    assert node.progress.items
    blame, node.progress.items.gang_error = node.progress.items.gang_error, None
    first = node.jobs[0]
    if blame is None and any(job.state is JobState.MEMBER_SUCCEEDED for job in members):
        blame = statuses.error_of(first, retries.LOST, "a member of the gang never reached its worker")
    if blame and not retries.charge(state, first, blame):
        progress.stop(state, node, Record(phase=NodePhase.FAILED, error=blame, attempt=first.attempt))
        return
    if blame:
        notices.retrying(state, first, blame)
    for job in members:
        (record, error), job.ended = (
            job.ended or (Record(phase=NodePhase.FAILED, finished_at=state.now), None),
            None,
        )
        if blame:
            timeline.add_to_history(job, record, error or blame)
    first.attempt += blame is not None
    for job in members:
        queues.dequeue(state, job)
        job.move_to(JobState.WAITING_FOR_GANG)
        job.success = None
        job.attempt, job.errors, job.losses = first.attempt, first.errors, first.losses
        recording.record_job(state, job)
    node.set_phase(NodePhase.PENDING)
    retries.wait_for_write(state, first)
    recording.request_write(state, node).outcomes.extend(node.progress.items.unacknowledged)
    node.progress.items.unacknowledged = []
