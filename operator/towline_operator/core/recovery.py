"""Rebuilds what an earlier operator or connection knew: first from Nodes, then from what workers report."""

from towline import wire
from towline.resources.node import NodePhase, NodeStatus, Record
from towline_operator.core import (
    assignments,
    attempts,
    eligibility,
    gangs,
    lanes,
    progress,
    recording,
    retries,
)
from towline_operator.core.events import Key, StoredNode
from towline_operator.core.state import ItemSet, Job, Node, Run, State, Step, Worker


def restore(state: State, run: Run, stored_nodes: list[StoredNode]) -> None:
    """Start a run from what is on record of it, which for a new one is nothing."""
    assert run.graph
    stored = {each.node_id: each for each in stored_nodes if 0 <= each.node_id < len(run.nodes)}
    for each in sorted(stored.values(), key=lambda each: each.status.finished_at or 0.0):
        _restore_status(run.nodes[each.node_id], each)
    for node in (run.nodes[each] for each in run.graph.order):
        found = stored.get(node.id)
        if node.recorded and node.phase is not NodePhase.SUCCEEDED:
            progress.skip_descendants(state, node)
        elif node.outcome:
            continue
        elif node.unmet:
            if not found:
                recording.touch(state, node, active=False)
        elif found and found.status.phase is not NodePhase.WAITING:
            _restore_jobs(state, node, found)
        else:
            progress.release(state, node)


def _restore_status(node: Node, stored: StoredNode) -> None:
    status, run = stored.status, node.run
    node.version, node.message = stored.version, status.message
    if not status.phase.terminal:
        node.inherited, node.queued_at, node.steals = status, status.queued_at, status.steals
        node.story = [(each.at, each.event, each.detail, each.index) for each in status.story or ()]
        return
    progress.set_outcome(node, outcome_in(status))
    node.recorded = True
    run.unrecorded -= 1
    for record in stored.items.values():
        progress.note_place(node, record)
    if status.items:
        run.items_total += status.items.total
        run.items_finished += status.items.succeeded + status.items.failed
    if status.phase is NodePhase.SUCCEEDED:
        for child in node.vertex.children:
            run.nodes[child].unmet -= 1


def outcome_in(status: NodeStatus) -> Record:
    return Record.model_construct(**{name: getattr(status, name) for name in Record.model_fields})


def _restore_jobs(state: State, node: Node, stored: StoredNode) -> None:
    status = stored.status
    if not progress.open_node(state, node):
        return
    recording.untouch(state, node)
    if status.items and status.items.members:
        progress.set_items(node, ItemSet([None] * status.items.total, members=list(status.items.members)))
    records: dict[int | None, Record] = {None: status}
    if node.items:
        node.started_at = status.started_at
        node.items.segment = status.items.segment if status.items else None
        records = {index: each for index, each in stored.items.items() if index < len(node.items.results)}
    unfinished = []
    for index, record in records.items():
        if index is not None and record.phase.terminal:
            progress.count_item(node, index, record)
            node.run.status.error = node.run.status.error or record.error
        else:
            unfinished.append((_restore_job(node, index, record), record))
    node.set_phase(status.phase)
    progress.add_jobs(state, node)
    ghosts = [ghost for job, record in unfinished if (ghost := _resume(state, job, record))]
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
    if node.items and node.task.gang and record.teardown:
        node.items.blame = record.error
    return job


def _resume(state: State, job: Job, record: Record) -> Job | None:
    """Put a job where its record says. Returns it if its worker is gone."""
    pool = job.node.pool
    if record.phase is not NodePhase.RUNNING or not (record.worker and record.assignment):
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
    if run is None or not 0 <= holding.node < len(run.nodes):
        return None
    node, index = run.nodes[holding.node], holding.index
    if node.pool is not worker.pool or node.outcome or node.stopping:
        return None
    if eligibility.records_start(node) and not holding.teardown:
        return None  # it would be on record
    job = node.jobs.get(index)
    results = node.items.results if node.items else []
    unborn = index is not None and 0 <= index < len(results) and results[index] is None
    if job is None and unborn and holding.attempt == 1 and not holding.teardown:
        job = node.jobs[index] = Job(node, index, Step.QUEUED)
    if job is None or job.step not in (Step.QUEUED, Step.BACKOFF):
        return None
    if (job.attempt, job.teardown is not None) != (holding.attempt, holding.teardown):
        return None
    lanes.dequeue(state, job)
    _attach(state, job, worker, holding.id, Step.SENT)
    state.tell(job, "Adopted", worker.name)
    recording.touch(state, node, active=True)
    return job


def _update(state: State, job: Job, holding: wire.Holding) -> None:
    """Catch up on whatever was said, either way, on a connection that broke."""
    if holding.started is None:
        assignments.release_thief(state, job)
        job.step, job.move = Step.SENT, None
    elif job.started is None:
        assignments.started(state, job, holding.started)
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
