"""Rebuilds what an earlier operator or connection knew: first from Nodes, then from what workers report."""

from itertools import chain

from towline import wire
from towline.resources.node import NodePhase, Record
from towline_operator.core import (
    assignments,
    attempts,
    eligibility,
    gangs,
    lanes,
    progress,
    recording,
    retries,
    services,
)
from towline_operator.core.events import Key, StoredNode
from towline_operator.core.faults import working_on
from towline_operator.core.state import ItemSet, Job, Node, State, Step, Worker

_ID_CHARS = 32
_ATTEMPTS = 10**9


def restore_status(node: Node, stored: StoredNode) -> None:
    status, run = stored.status, node.run
    node.version, node.message = stored.version, status.message
    run.met.update(each.worker for each in (status, *stored.items.values()) if each.arrival and each.worker)
    if not status.phase.terminal:
        node.inherited, node.queued_at, node.steals = status, status.queued_at, status.steals
        node.story = [(each.at, each.event, each.detail, each.index) for each in status.story or ()]
        return
    failed = [each.error for each in stored.items.values() if each.phase is NodePhase.FAILED and each.error]
    progress.set_outcome(node, outcome_in(status), failed)
    node.recorded, node.key = True, status.key
    run.unrecorded -= 1
    if status.items and status.items.followed:
        progress.set_items(node, ItemSet([None] * status.items.total))
        _restore_items(node, stored)
        assert node.items and node.items.committed is not None
        node.items.committed = dict.fromkeys(range(status.items.total), False) | node.items.committed
        node.announced = True
    elif status.items:
        run.items_total += status.items.total
        run.items_finished += status.items.succeeded + status.items.failed + status.items.skipped
        run.items_failed += status.items.failed
        run.items_skipped += status.items.skipped
        run.items_reused += status.items.reused or 0
    for record in stored.items.values():
        progress.note_place(node, record)


def outcome_in(status: Record) -> Record:
    return Record.trusted(**{name: getattr(status, name) for name in Record.model_fields})


def _restore_items(node: Node, stored: StoredNode) -> list[tuple[int | None, Record]]:
    """Count the items that have ended, and return the records of the others."""
    items, unfinished = node.items, list[tuple[int | None, Record]]()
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
    """Give an open node the jobs that are on record. They go nowhere until `resume_jobs`."""
    status = stored.status
    recording.untouch(state, node)
    node.set_phase(status.phase)
    if status.items and status.items.members:
        progress.set_items(node, ItemSet([None] * status.items.total, members=list(status.items.members)))
    if node.items is None:
        node.address = status.result if node.task.service else None
        return [(_restore_job(node, None, status), status)]
    node.started_at = status.started_at
    node.items.segment = status.items.segment if status.items else None
    return [(_restore_job(node, index, record), record) for index, record in _restore_items(node, stored)]


def resume_jobs(state: State, node: Node, jobs: list[tuple[Job, Record]]) -> None:
    ghosts = [
        ghost for job, record in jobs if job.step is not Step.GONE and (ghost := _resume(state, job, record))
    ]
    for job in ghosts:
        if job.worker and job.worker.key not in state.workers:
            attempts.lost(state, job, "it ended while no operator ran")
    if node.task.gang and any(job.worker for job in node.jobs.values()):
        gangs.regroup(state, node)


def _restore_job(node: Node, index: int | None, record: Record) -> Job:
    job = node.jobs[index] = Job(node, index)
    job.attempt, job.errors, job.losses = record.attempt, record.errors or 0, record.losses or 0
    job.error, job.retry_at, job.teardown = record.error, record.retry_at, record.teardown
    job.memory, job.alone = record.memory, bool(record.alone)
    job.history, job.steal = record.history, record.steal
    job.queued_at = None if index is None else record.queued_at
    if record.child:
        job.success = outcome_in(record)
    if node.items and node.task.gang and record.teardown:
        node.items.blame = record.error
    return job


def _resume(state: State, job: Job, record: Record) -> Job | None:
    """Put a job where its record says. Returns it if its worker is gone."""
    pool = job.node.pool
    if record.child or record.phase is not NodePhase.RUNNING or not (record.worker and record.assignment):
        regrouping = job.node.task.gang and any(other.teardown for other in job.node.jobs.values())
        if job.teardown or not regrouping:
            retries.resume(state, job)
        return None
    key = Key(pool.key.namespace, record.worker)
    worker = state.workers.get(key) or Worker(key, pool, "", 1, state.now, state.now, host=record.host)
    _attach(state, job, worker, record.assignment, Step.RUNNING)
    job.started = record.started_at
    return None if key in state.workers else job


def _attach(state: State, job: Job, worker: Worker, assignment: str, step: Step) -> None:
    job.needs = eligibility.needs_of(job)
    assignments.attach(state, job, worker, assignment, step)
    if worker.dedicated:
        worker.guest, job.pod = job, worker


def reconcile(state: State, worker: Worker, holdings: list[wire.Holding], *, adopt: bool) -> None:
    """Square what a worker reports that it holds with what it was believed to hold."""
    reported = {holding.id for holding in holdings}
    worker.strays.clear()
    for holding in holdings:
        with working_on(holding.dispatch if holding.dispatch in state.runs else worker.key):
            job = worker.held.get(holding.id) or (_adopt(state, worker, holding) if adopt else None)
            if job is None:
                _disown(state, worker, holding)
            elif holding.outcome:
                attempts.finished(state, job, holding.outcome)
            else:
                _update(state, job, holding)
    for assignment, job in list(worker.held.items()):
        if assignment not in reported and job.assignment == assignment and job.step is not Step.BOOKED:
            attempts.returned(state, job, f"{worker.name} did not have it")


def _adopt(state: State, worker: Worker, holding: wire.Holding) -> Job | None:
    """The job that a holding is an attempt of, unless a record supersedes it."""
    run = state.runs.get(holding.dispatch)
    if run is None or holding.node not in run.nodes:
        return None
    if not 0 < len(holding.id) <= _ID_CHARS or holding.attempt > _ATTEMPTS:
        return None  # no operator made it, and it would go into a status
    node, index = run.nodes[holding.node], holding.index
    if node.pool is not worker.pool or node.outcome or node.stopping:
        return None
    if (node.task.gang or node.task.run_on or node.task.service) and not holding.teardown:
        return None  # its rank or address would be on record
    job = node.jobs.get(index)
    results = node.items.results if node.items else []
    unborn = index is not None and 0 <= index < len(results) and results[index] is None
    if job is None and unborn and not node.followed and holding.attempt == 1 and not holding.teardown:
        job = node.jobs[index] = Job(node, index, Step.QUEUED)
    if job is None or job.step not in (Step.LOOKING, Step.QUEUED, Step.BACKOFF):
        return None
    if holding.attempt < job.attempt or holding.teardown != (job.teardown is not None):
        return None
    # A later attempt, or a start that had to be recorded first, shows that the Node was deleted.
    forgotten = holding.attempt > job.attempt or (eligibility.records_start(node) and not holding.teardown)
    job.attempt = holding.attempt
    lanes.dequeue(state, job)
    _attach(state, job, worker, holding.id, Step.SENT)
    state.tell(job, "Adopted", worker.name)
    recording.touch(state, node, active=True)
    if forgotten:
        recording.record_job(state, job)
    return job


def _update(state: State, job: Job, holding: wire.Holding) -> None:
    """Catch up on whatever was said, either way, on a connection that broke."""
    if holding.started is None:
        assignments.release_thief(state, job)
        job.step, job.move = Step.SENT, None
    elif job.started is None:
        assignments.running(state, job, holding.started)
    if holding.address:
        services.ready(state, job, holding.address)
    if job.cancelled:
        job.cancelled = False
        assignments.cancel(state, job)


def _disown(state: State, worker: Worker, holding: wire.Holding) -> None:
    if holding.id in worker.unrecorded:
        return
    if holding.outcome:
        assignments.acknowledge(state, worker, holding.id)
    else:
        worker.strays.add(holding.id)
        state.send(worker, wire.Cancel([holding.id]))
