"""Putting a job on a worker, and taking it off again."""

from itertools import islice

from towline.protocol import wire
from towline.resources.node import NodePhase, Steal
from towline_operator.core.inputs import definitions, results
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.persistence import recording
from towline_operator.core.queue import capacity, eligibility, estimates, queues, throttles
from towline_operator.core.telemetry import spans, timeline

_GANG_PORTS = range(20_000, 30_000)  # below Linux's ephemeral ports


def attach(state: State, job: Job, worker: Worker, assignment: str, step: JobState) -> None:
    """Count a job as held by a worker. Nothing is sent."""
    queues.dequeue(state, job)
    run = job.node.run
    job.move_to(step)
    job.worker, job.assignment, job.sequence = worker, assignment, state.next_sequence()
    job.unschedulable_since = job.retry_at = None
    job.cost, job.running_since = estimates.duration(state, job.node), state.now
    worker.assigned.held[assignment] = job
    worker.assigned.work += job.cost
    run.share.held += not job.node.task.service
    run.share.served = job.sequence
    if job.node.vertex.is_open:
        held = run.share.open_items[worker] = run.share.open_items[worker] + 1
        run.share.stacked += held > worker.slots
    if job.node.throttle:
        throttles.take(state, job)
    capacity.reindex(state, worker)


def detach(state: State, job: Job) -> None:
    """Take a job off its worker's books. The caller moves it to its next state."""
    worker, run = job.worker, job.node.run
    assert worker and job.assignment
    release_thief(state, job)
    if job.node.throttle:
        throttles.release(state, job)
    del worker.assigned.held[job.assignment]
    worker.assigned.work = worker.assigned.work - job.cost if worker.load else 0.0
    worker.assigned.freed_at = state.now
    worker.assigned.no_prefetch &= job.state is not JobState.RUNNING
    run.share.held -= not job.node.task.service
    if job.node.vertex.is_open:
        held = run.share.open_items.pop(worker)
        run.share.stacked -= held > worker.slots
        if held > 1:
            run.share.open_items[worker] = held - 1
    for pool in run.pools:
        pool.changed_runs.add(run.ref.uid)
    if run.control.parallelism:
        state.changed_pools |= dict.fromkeys(run.pools)
    job.worker = job.assignment = job.started = job.pending_steal = None
    job.cancelled = job.ready = False
    if not job.node.task.service or worker.retiring or worker.key not in state.workers:
        leave_pod(job)  # a service restarts in the same pod, which keeps its address
    capacity.reindex(state, worker)


def reserve_pod(job: Job, worker: Worker) -> None:
    """Bind a dedicated worker to the job that it was started for."""
    worker.assigned.reserved_for, job.pod = job, worker


def leave_pod(job: Job) -> None:
    """Unbind a job from its dedicated worker, which the autoscaler then removes."""
    if job.pod:
        job.pod.assigned.reserved_for = None
        job.pod = job.assignment = None


def reserve_thief(state: State, job: Job, thief: Worker) -> None:
    """Keep room on a worker for a job that it is stealing."""
    thief.assigned.incoming[job] = None
    thief.assigned.work += job.cost
    capacity.reindex(state, thief)


def release_thief(state: State, job: Job) -> None:
    """Free the room that a thief kept for a job."""
    if job.pending_steal and (thief := job.pending_steal.thief):
        job.pending_steal.thief = None
        del thief.assigned.incoming[job]
        thief.assigned.work = thief.assigned.work - job.cost if thief.load else 0.0
        if thief.key in state.workers:
            capacity.reindex(state, thief)


def assign(state: State, job: Job, worker: Worker) -> None:
    """Give a queued job to a worker: send it now, or once its start is recorded if that is required."""
    node = job.node
    waits = eligibility.records_start(node) and not job.teardown
    # A dedicated pod is named after the assignment, which is therefore older than the pod.
    attach(
        state, job, worker, job.assignment or state.new_id(), JobState.RESERVED if waits else JobState.SENT
    )
    timeline.add_event(state, job, "Assigned", worker.name)
    move, job.pending_steal = job.pending_steal, None
    if move and move.source != worker.name:
        steal = Steal(
            at=state.now, source=move.source, target=worker.name, reason=move.reason, index=job.index
        )
        timeline.note_steal(node, steal)
        job.steal = None if job.index is None else steal
    if node.progress.items and node.progress.items.members and job.index is not None and not job.teardown:
        node.progress.items.members[job.index] = (
            eligibility.domain(state, worker, eligibility.rank_scope(node)) or ""
        )
    if waits:
        recording.record_job(state, job).jobs.append((job, job.sequence))
    else:
        send(state, job)


def define_dispatch(state: State, worker: Worker, job: Job) -> set[int]:
    """Send a worker the Dispatch's definition if it lacks it. Return the tasks that it has been sent."""
    run = job.node.run
    if run.ref.uid not in worker.assigned.defined:
        assert run.definition
        worker.assigned.defined[run.ref.uid] = set()
        state.send(worker, run.definition)
    return worker.assigned.defined[run.ref.uid]


def send(state: State, job: Job) -> None:
    """Send an attached job to its worker, after any definitions that the worker lacks."""
    node, worker = job.node, job.worker
    assert worker and job.assignment
    if job.state is JobState.RESERVED:
        job.move_to(JobState.SENT)
        capacity.reindex(state, worker)
    defined = define_dispatch(state, worker, job)
    if job.index is None:
        state.send(worker, definitions.for_one_job(node))
    elif node.id not in defined:
        defined.add(node.id)
        state.send(worker, definitions.shared_by_items(node))
    message = wire.Assign(job.assignment, node.run.ref.uid, node.id, job.attempt, job.index)
    message.brief = capacity.is_batchable(job)
    if state.config.tracing:
        message.untraced = spans.is_left_out(state, job)
    if job.index is not None and node.task.for_each is None:
        message.rank = _rank(job, job.index)
    if job.index is not None and node.vertex.parts:
        message.parts = results.item_paths(node, job.index)
    if job.index is not None and (node.followed or node.vertex.is_open):
        definitions.add_item(node, job.index, message)
    if job.reusable and not job.teardown:
        message.reusable = list(job.reusable)
    if lost := job.teardown:
        message.teardown = wire.Teardown(lost.assignment, lost.attempt, lost.worker, lost.host)
    state.send(worker, message)
    recording.show_later(state, node, active=True)


def _rank(job: Job, rank: int) -> wire.Rank:
    node, items = job.node, job.node.progress.items
    assert items and job.worker
    if job.teardown or node.task.run_on == "everyHost":
        return wire.Rank(rank, 0, len(items.results))
    if items.members:
        before = [node.pool.workers.get(name) for name in items.members[:rank]]
    else:
        before = [node.jobs[other].worker for other in range(rank)]
    local_rank = sum(worker is not None and worker.host == job.worker.host for worker in before)
    if items.members:
        return wire.Rank(rank, local_rank, len(items.results))
    first = node.jobs[0]
    assert first.worker
    address = f"[{first.worker.address}]" if ":" in first.worker.address else first.worker.address
    port = _GANG_PORTS[(first.sequence + int(first.running_since * 1000)) % len(_GANG_PORTS)]
    return wire.Rank(rank, local_rank, len(items.results), f"{address}:{port}")


def started(state: State, job: Job, at: float) -> None:
    """Mark a job as running since `at`, by the worker's clock."""
    node, worker = job.node, job.worker
    assert worker
    if job.pending_steal:
        refuse_steal(state, job)
    job.move_to(JobState.RUNNING)
    job.started, job.running_since, job.withdrawn = at, state.now, False
    if node.throttle:
        throttles.note_start(state, job)
    worker.assigned.has_worked = True
    worker.pool.last_started = max(worker.pool.last_started, job.sequence)
    if node.run.control.deleted:
        return
    if job.teardown:
        timeline.add_event(state, job, "TeardownStarted", worker.name)
        return
    timeline.add_event(state, job, "Started", worker.name)
    timeline.note_first_start(node, at)
    if not node.progress.outcome:
        node.set_phase(NodePhase.RUNNING)
        recording.show_later(state, node, active=True)


def running(state: State, job: Job, at: float) -> None:
    """As `started`, for a job that is still running. It is moved ahead of any job that it has overtaken."""
    started(state, job, at)
    worker = job.worker
    assert worker
    if job not in islice(worker.assigned.held.values(), worker.slots):
        worker.assigned.held = dict(
            sorted(worker.assigned.held.items(), key=lambda held: held[1].state is not JobState.RUNNING)
        )


def refuse_steal(state: State, job: Job) -> None:
    release_thief(state, job)
    job.pending_steal = None
    job.node.pool.metrics.steals["refused"] += 1
    timeline.add_event(state, job, "StealRefused", "it had started")


def cancel(state: State, job: Job) -> None:
    """Ask the worker to stop a job. Its slot stays taken until the worker says that it has."""
    assert job.worker and job.assignment
    if not job.cancelled:
        job.cancelled = True
        release_thief(state, job)
        state.send(job.worker, wire.Cancel([job.assignment]))


def acknowledge(state: State, worker: Worker, assignment: str) -> None:
    """Tell a worker that it may forget an outcome."""
    worker.assigned.unrecorded.discard(assignment)
    state.send(worker, wire.Recorded([assignment]))


def stop_prefetching(worker: Worker) -> None:
    """Queue nothing more on a worker until one of its tasks ends."""
    worker.assigned.no_prefetch = True


def drop_superseded(state: State, worker: Worker, assignments: list[str]) -> None:
    worker.assigned.superseded.difference_update(assignments)
    capacity.reindex(state, worker)


def forget_task(state: State, node: Node) -> None:
    """Tell workers that no more items of a task follow."""
    uid = node.run.ref.uid
    for worker in node.pool.workers.values():
        if node.id in (defined := worker.assigned.defined.get(uid, set())):
            defined.remove(node.id)
            state.send(worker, wire.Forget(uid, node.id))


def forget_dispatch(state: State, worker: Worker, uid: str) -> None:
    """Have a worker drop a Dispatch's definition and the outcome of its setup."""
    worker.setup.running.discard(uid)
    worker.setup.finished.pop(uid, None)
    worker.assigned.defined.pop(uid, None)
    state.send(worker, wire.Forget(uid))
