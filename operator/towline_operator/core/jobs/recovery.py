"""Rebuilds what an earlier operator or connection knew: first from Nodes, then from what workers report."""

from itertools import chain

from towline.protocol import wire
from towline.resources.node import NodePhase, Record
from towline_operator.core.inputs import retry_keys
from towline_operator.core.jobs import assignments, attempts, gangs, progress, retries, services
from towline_operator.core.model.events import Key, StoredNode
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import ItemSet, Node
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.persistence import recording
from towline_operator.core.queue import eligibility, queues, throttles
from towline_operator.core.telemetry import timeline

_ID_CHARS = 32
_ATTEMPTS = 10**9


def restore_status(node: Node, stored: StoredNode) -> None:
    """Take over a Node's status. For a finished Node that includes the outcome."""
    status, run = stored.status, node.run
    node.progress.message = status.message
    timeline.restore(node, stored)
    recording.found_on_record(node, stored.version, None if status.phase.terminal else status)
    if not status.phase.terminal:
        return
    failed = [each.error for each in stored.items.values() if each.phase is NodePhase.FAILED and each.error]
    progress.set_outcome(node, outcome_in(status), failed)
    retry_keys.restore(node, status.key)
    if status.items and status.items.followed:
        progress.set_items(node, ItemSet([None] * status.items.total))
        _restore_items(node, stored)
        assert node.progress.items and node.progress.items.committed is not None
        node.progress.items.committed = (
            dict.fromkeys(range(status.items.total), False) | node.progress.items.committed
        )
    elif status.items:
        run.totals.items_total += status.items.total
        run.totals.items_finished += status.items.succeeded + status.items.failed + status.items.skipped
        run.totals.items_failed += status.items.failed
        run.totals.items_skipped += status.items.skipped
        run.totals.items_reused += status.items.reused or 0
    for record in stored.items.values():
        eligibility.note_place(node, record)


def outcome_in(status: Record) -> Record:
    return Record.trusted(**{name: getattr(status, name) for name in Record.model_fields})


def _restore_items(node: Node, stored: StoredNode) -> list[tuple[int | None, Record]]:
    """Count the items that have ended, and return the records of the others."""
    items, unfinished = node.progress.items, list[tuple[int | None, Record]]()
    assert items
    plain = (
        (index, Record.trusted(phase=NodePhase.SUCCEEDED, result=each))
        for index, each in stored.results.items()
    )
    for index, record in chain(stored.items.items(), plain):
        if index >= len(items.results):
            continue
        if not record.phase.terminal:
            unfinished.append((index, record))
            continue
        progress.count_item(node, index, record)
        if items.committed is not None:
            items.committed[index] = record.is_good
    return unfinished


def restore_jobs(state: State, node: Node, stored: StoredNode) -> list[tuple[Job, Record]]:
    """Create the jobs that a released node has on record. They stay new until `resume_jobs`."""
    status = stored.status
    recording.cancel_show_later(state, node)
    node.set_phase(status.phase)
    if status.items and status.items.members:
        progress.set_items(node, ItemSet([None] * status.items.total, members=list(status.items.members)))
    if node.progress.items is None:
        node.progress.address = status.result if node.task.service else None
        return [(_restore_job(node, None, status), status)]
    timeline.note_first_start(node, status.started_at)
    node.progress.items.segment = status.items.segment if status.items else None
    if node.vertex.is_open and status.items:
        progress.restore_open_items(node, status.items, status.usage, stored.unfinished)
        node.progress.items.error = status.error
    return [(_restore_job(node, index, record), record) for index, record in _restore_items(node, stored)]


def resume_jobs(state: State, node: Node, jobs: list[tuple[Job, Record]]) -> None:
    """Put restored jobs where their records say. One whose worker has gone counts as lost."""
    orphaned = [
        orphan
        for job, record in jobs
        if job.state is not JobState.FINISHED and (orphan := _resume(state, job, record))
    ]
    for job in orphaned:
        if job.worker and job.worker.key not in state.workers:
            attempts.lost(state, job, "it ended while no operator ran")
    if node.task.gang and any(job.worker for job in node.jobs.values()):
        gangs.reconcile(state, node)


def _restore_job(node: Node, index: int | None, record: Record) -> Job:
    job = node.add_job(Job(node, index))
    job.attempt, job.errors, job.losses = record.attempt, record.errors or 0, record.losses or 0
    job.error, job.retry_at, job.teardown = record.error, record.retry_at, record.teardown
    job.memory, job.alone = record.memory, bool(record.alone)
    job.history, job.steal = record.history, record.steal
    job.queued_at = None if index is None else record.queued_at
    if record.child:
        job.success = outcome_in(record)
    if node.progress.items and node.task.gang and record.teardown:
        node.progress.items.gang_error = record.error
    return job


def _resume(state: State, job: Job, record: Record) -> Job | None:
    """Put a job where its record says. Returns it if its worker is gone."""
    pool = job.node.pool
    if record.child or record.phase is not NodePhase.RUNNING or not (record.worker and record.assignment):
        regrouping = job.node.task.gang and any(other.teardown for other in job.node.jobs.values())
        if job.teardown or not regrouping:
            retries.resume(state, job)
        else:
            job.move_to(JobState.WAITING_FOR_GANG)
        return None
    key = Key(pool.key.namespace, record.worker)
    worker = state.workers.get(key) or Worker(key, pool, "", 1, state.now, host=record.host)
    _attach(state, job, worker, record.assignment, JobState.RUNNING)
    job.started = record.started_at
    if job.started:
        throttles.note_start(state, job)
    return None if key in state.workers else job


def _attach(state: State, job: Job, worker: Worker, assignment: str, step: JobState) -> None:
    job.needs = eligibility.needs_of(job)
    assignments.attach(state, job, worker, assignment, step)
    if worker.dedicated:
        assignments.reserve_pod(job, worker)


def reconcile(state: State, worker: Worker, holdings: list[wire.Holding], *, adopt: bool) -> None:
    """Compare what a worker holds with the jobs that it was sent.

    With `adopt`, take over an earlier operator's.
    """
    reported = {holding.id for holding in holdings}
    worker.assigned.superseded.clear()
    worker.assigned.defined = {}
    for holding in holdings:
        with working_on(holding.dispatch if holding.dispatch in state.runs else worker.key):
            job = worker.assigned.held.get(holding.id) or (_adopt(state, worker, holding) if adopt else None)
            if job is None:
                _discard(state, worker, holding)
            elif job.state is JobState.RESERVED:
                continue  # it was never sent
            elif holding.outcome:
                attempts.finished(state, job, holding.outcome)
            else:
                _update(state, job, holding)
    for assignment, job in list(worker.assigned.held.items()):
        if assignment not in reported and job.assignment == assignment and job.state is not JobState.RESERVED:
            attempts.returned(state, job, f"{worker.name} did not have it")


def _adopt(state: State, worker: Worker, holding: wire.Holding) -> Job | None:
    """Attach the job that a worker reports, and return it. None if a record supersedes that attempt."""
    run = state.runs.get(holding.dispatch)
    if run is None or holding.node not in run.nodes:
        return None
    if not 0 < len(holding.id) <= _ID_CHARS or holding.attempt > _ATTEMPTS:
        return None  # no operator made this id, and it would be written to a status
    node, index = run.nodes[holding.node], holding.index
    if node.pool is not worker.pool or node.progress.outcome or node.progress.stopping:
        return None
    if (node.task.gang or node.task.run_on or node.task.service) and not holding.teardown:
        return None  # such a job is always restored from its Node
    job = node.jobs.get(index)
    results = node.progress.items.results if node.progress.items else []
    unqueued = index is not None and 0 <= index < len(results) and results[index] is None
    if job is None and unqueued and not node.followed and holding.attempt == 1 and not holding.teardown:
        job = node.add_job(Job(node, index))
    if job is None or job.state not in (
        JobState.NEW,
        JobState.CHECKING_CACHE,
        JobState.THROTTLED,
        JobState.QUEUED,
        JobState.BACKOFF,
    ):
        return None
    if holding.attempt < job.attempt or holding.teardown != (job.teardown is not None):
        return None
    # A later attempt, or a start that had to be recorded first, shows that the Node was deleted.
    forgotten = holding.attempt > job.attempt or (eligibility.records_start(node) and not holding.teardown)
    job.attempt = holding.attempt
    queues.dequeue(state, job)
    _attach(state, job, worker, holding.id, JobState.SENT)
    timeline.add_event(state, job, "Adopted", worker.name)
    recording.show_later(state, node, active=True)
    if forgotten:
        recording.record_job(state, job)
    return job


def _update(state: State, job: Job, holding: wire.Holding) -> None:
    """Apply the messages about a job that were lost, in either direction, when the connection broke."""
    if holding.started is None:
        assignments.release_thief(state, job)
        job.move_to(JobState.SENT)
        job.pending_steal = None
    elif job.started is None:
        assignments.running(state, job, holding.started)
    if holding.address:
        services.ready(state, job, holding.address)
    if job.cancelled:
        job.cancelled = False
        assignments.cancel(state, job)


def _discard(state: State, worker: Worker, holding: wire.Holding) -> None:
    """Have a worker stop or forget an assignment that belongs to no job."""
    if holding.id in worker.assigned.unrecorded:
        return
    if holding.outcome:
        assignments.acknowledge(state, worker, holding.id)
    else:
        worker.assigned.superseded.add(holding.id)
        throttles.note_unaccounted(state, worker)
        state.send(worker, wire.Cancel([holding.id]))
