"""The three ways in which a job leaves a worker: it finishes, it comes back unstarted, or it is lost."""

from towline.protocol import limits, wire
from towline.resources.fields import format_quantity
from towline.resources.node import Error, LostAttempt, NodePhase, Record
from towline.resources.pool import worker_container
from towline_operator.core.inputs import results
from towline_operator.core.jobs import assignments, children, gangs, progress, retries, services
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.persistence import recording, statuses
from towline_operator.core.queue import eligibility, estimates, queues
from towline_operator.core.telemetry import spans, timeline

_TEARDOWN_LOSSES = 3  # a teardown that keeps killing its workers is given up
_VERSIONS_CHARS = 32


def _error_in(job: Job, outcome: wire.Outcome) -> Error | None:
    """The error of an outcome: the task's own failure, or a result that cannot be recorded."""
    if failure := outcome.failure:
        exception = (
            failure.exception if failure.exception and results.is_well_formed(failure.exception) else None
        )
        traceback = failure.traceback and limits.tail(failure.traceback)
        reason = limits.head(failure.reason, 64)
        workdir = failure.workdir if failure.workdir and results.is_well_formed(failure.workdir) else None
        more = {"traceback": traceback, "exception": exception, "workdir": workdir}
        item = failure.item and limits.head(failure.item, limits.ITEM_CHARS)
        return statuses.error_of(job, reason, failure.message, item=item, **more)
    if job.node.task.service:
        return statuses.error_of(job, "Exited", "the service exited")
    if outcome.child and (objection := children.why_no_child(job)):
        return statuses.error_of(job, "BadResult", objection)
    if not (outcome.child or outcome.parts or outcome.files) and results.is_well_formed(outcome.result or ""):
        return None
    values = (outcome.child or outcome.result or "", *outcome.parts.values(), *outcome.files.values())
    undue = (outcome.child and outcome.result) or outcome.files.keys() - job.node.task.outputs.keys()
    if undue or not all(map(results.is_well_formed, values)):
        return statuses.error_of(job, "BadResult", "the worker reported a result that cannot be read")
    if problem := results.why_too_large(outcome.parts, outcome.files):
        return statuses.error_of(job, "BadResult", problem)
    return None


def finished(state: State, job: Job, outcome: wire.Outcome) -> None:
    """Take the outcome that a worker reports for a job."""
    node, worker, assignment = job.node, job.worker, job.assignment
    assert worker and assignment
    if job.state is JobState.SENT:  # in a batch
        assignments.started(state, job, outcome.started)
    node.run.blockers.pop(job, None)
    if job.teardown or node.progress.outcome or node.run.control.deleted:
        _torn_down(state, job, outcome.failure.message if outcome.failure else None)
        assignments.acknowledge(state, worker, assignment)
        return
    job.started = outcome.started
    timeline.note_first_start(node, outcome.started)
    timeline.note_start(job, outcome.started)
    error = _error_in(job, outcome)
    if error is None and not outcome.reused_from:
        transfer = outcome.fetch_seconds + outcome.store_seconds
        estimates.learn(state, node, max(0.0, outcome.ended - outcome.started - transfer))
    worker.assigned.unrecorded.add(assignment)
    if node.progress.items and node.task.gang:
        node.progress.items.unacknowledged.append((worker, assignment))
    else:
        recording.request_write(state, node, soon=True).outcomes.append((worker, assignment))
    _end_attempt(state, job, error, outcome)


def lost(state: State, job: Job, reason: str, *, out_of_memory: bool = False, shared: bool = False) -> None:
    """Handle a job whose worker is lost. It spends a retry only if it may have started."""
    node, worker = job.node, job.worker
    assert worker and job.assignment
    node.run.blockers.pop(job, None)
    job.was_lost = True
    worker.pool.metrics.steals["lost"] += job.pending_steal is not None
    job.teardowns_lost += job.teardown is not None and job.state is JobState.RUNNING
    if job.teardown and job.teardowns_lost >= _TEARDOWN_LOSSES:
        _torn_down(state, job, "its workers were lost")
    elif job.teardown or node.progress.outcome or node.run.control.deleted or not _may_have_started(job):
        returned(state, job, f"{worker.name} was lost")
    else:
        if out_of_memory:
            error = statuses.error_of(job, retries.OUT_OF_MEMORY, f"worker {worker.name} ran out of memory")
        else:
            error = statuses.error_of(job, retries.LOST, f"worker {worker.name} was lost: {reason}")
        _end_attempt(
            state, job, error, wire.Outcome(job.started or state.now, state.now, shared=shared), gone=True
        )


def _may_have_started(job: Job) -> bool:
    return job.state is JobState.RUNNING or (
        job.state is JobState.SENT and eligibility.records_start(job.node)
    )


def returned(state: State, job: Job, reason: str) -> None:
    """Requeue a job that has left its worker without starting."""
    node, move = job.node, job.pending_steal
    assignments.detach(state, job)
    if node.progress.outcome or node.run.control.deleted or (node.progress.stopping and not job.teardown):
        progress.drop(state, job)
        return
    if job.withdrawn:
        withdrawn(state, job)
        return
    timeline.add_event(state, job, "StealConfirmed" if move else "Returned", None if move else reason)
    if job.index is None:
        node.set_phase(NodePhase.PENDING)
    if node.task.gang and not job.teardown:
        job.move_to(JobState.WAITING_FOR_GANG)
        gangs.reconcile(state, node)
        return
    job.pending_steal = move
    queues.enqueue(state, job)
    if eligibility.records_start(node):
        recording.record_job(state, job)  # the Node says that it is running, which is no longer true
    else:
        recording.show_later(state, node, active=True)


def withdrawn(state: State, job: Job) -> None:
    """Record an item that its client has cancelled, and that no worker has."""
    progress.finish_job(state, job, Record.trusted(phase=NodePhase.CANCELLED, finished_at=state.now))


def _end_attempt(
    state: State, job: Job, error: Error | None, outcome: wire.Outcome, gone: bool = False
) -> None:
    """Decide what follows an attempt: an outcome, a child Dispatch, a retry or a teardown."""
    node, worker = job.node, job.worker
    assert worker and job.assignment
    timeline.add_event(state, job, error.reason if error else "Succeeded", error.message if error else None)
    if error:
        record = statuses.record_of(job, NodePhase.FAILED, finished_at=outcome.ended)
    else:
        record = _success(job, worker, outcome)
    _record_telemetry(state, job, outcome, record, error)
    if gone and node.task.executor:
        job.teardown = LostAttempt(
            assignment=job.assignment, attempt=job.attempt, worker=worker.name, host=worker.host
        )
    was_cancelled = job.cancelled
    assignments.detach(state, job)
    if node.task.gang:
        job.ended = record if error else timeline.with_worker_arrival(node.run, worker, record), error
        _end_member(state, job, record, error, was_cancelled)
    elif error is None and not outcome.child:
        progress.finish_job(state, job, timeline.with_worker_arrival(node.run, worker, record))
    elif node.progress.stopping:
        _stopped(
            state,
            job,
            timeline.with_worker_arrival(node.run, worker, record) if job.index is None else record,
        )
    elif error is None:
        children.delegate(
            state, job, timeline.with_worker_arrival(node.run, worker, record), outcome.child or ""
        )
    elif _runs_again(state, job, error, worker, shared=outcome.shared):
        retries.schedule_retry(state, job, record, error)
    elif job.teardown:
        retries.wait_for_write(state, job)
    else:
        _fail(state, job, timeline.with_worker_arrival(node.run, worker, record))


def _success(job: Job, worker: Worker, outcome: wire.Outcome) -> Record:
    job.ignored_index, job.revision = outcome.ignored_index, worker.revision
    if uses_urls := job.node.vertex.uses_urls:
        job.versions = outcome.versions and outcome.versions[:_VERSIONS_CHARS]
    record = statuses.record_of(
        job,
        NodePhase.SUCCEEDED,
        finished_at=outcome.ended,
        result=outcome.result,
        parts=outcome.parts or None,
        files=outcome.files or None,
    )
    if uses_urls:
        _note_reuse(job, outcome, record)
    return record


def _note_reuse(job: Job, outcome: wire.Outcome, record: Record) -> None:
    """The worker has decided whether an earlier outcome still holds."""
    if outcome.reused_from:
        record.reused_from = source = limits.head(outcome.reused_from, 253)
        timeline.note_reuse(job.node, f"reused: {source} had the same code and inputs")
    elif job.reusable:
        timeline.note_reuse(job.node, "not reused: an object at one of its input URLs has changed")


def _record_telemetry(
    state: State, job: Job, outcome: wire.Outcome, record: Record, error: Error | None
) -> None:
    node = job.node
    if node.task.service and node.progress.stopping and node.progress.stopping.is_good:
        error = None  # it was stopped because it is no longer needed
    if stages := timeline.stages_of(outcome):
        record.stages = stages
    if outcome.cpu_seconds is not None:
        record.usage = timeline.usage_of(outcome)
    timeline.measure(job, outcome, error)
    if state.config.tracing and (span := spans.attempt_ended(state, job, outcome, record, error)):
        recording.request_write(state, node, soon=True).spans.append(span)


def _runs_again(state: State, job: Job, error: Error, worker: Worker, *, shared: bool) -> bool:
    """Whether a failed attempt is retried. This spends the retry."""
    memory = (worker.capacity | ({} if worker.dedicated else worker.pool.capacity)).get("memory", 0.0)
    if error.reason == retries.OUT_OF_MEMORY and retries.raise_memory(
        job, error, shared=shared, limit=memory
    ):
        assignments.leave_pod(job)
        return True
    if error.reason == retries.OUT_OF_MEMORY and memory and _has_memory_limit(job, worker):
        error.message = f"it ran out of memory, with {format_quantity(memory)}"
    return (services.may_restart if job.node.task.service else retries.charge)(state, job, error)


def _has_memory_limit(job: Job, worker: Worker) -> bool:
    """A pool's capacity may come from a request, which does not cap what a task uses."""
    if worker.dedicated and "memory" in dict(job.needs.amounts):
        return True
    resources = worker_container(worker.pool.spec.template).get("resources") or {}
    return "memory" in (resources.get("limits") or {}) and "memory" not in worker.pool.spec.capacity


def _stopped(state: State, job: Job, record: Record) -> None:
    """End the attempt of a task that was being stopped."""
    stopping = job.node.progress.stopping
    assert stopping
    if job.index is None:
        job.node.progress.stopping = record.model_copy(
            update={"phase": stopping.phase, "error": stopping.error, "result": stopping.result}
        )
    if job.teardown:
        retries.wait_for_write(state, job)
    else:
        progress.drop(state, job)


def _fail(state: State, job: Job, record: Record) -> None:
    node, error = job.node, job.error
    record.error, record.errors, record.losses = error, job.errors or None, job.losses or None
    progress.finish_job(state, job, record)
    if (
        error and error.reason == "CodeError" and not node.progress.outcome
    ):  # every other item would fail alike
        progress.stop(state, node, Record(phase=NodePhase.FAILED, error=error))


def _end_member(state: State, job: Job, record: Record, error: Error | None, was_cancelled: bool) -> None:
    """End the attempt of a gang member. The gang's outcome waits for all members."""
    items = job.node.progress.items
    assert items
    if error and was_cancelled and items.gang_error is None:
        error = statuses.error_of(job, retries.LOST, "a member of the gang never reached its worker")
    # Members fail when a peer vanishes, often before the operator hears of that, so a loss is the cause.
    if error and (items.gang_error is None or error.reason == retries.LOST):
        items.gang_error = job.error = error
    job.move_to(JobState.WAITING_FOR_GANG if error else JobState.MEMBER_SUCCEEDED)
    job.success = None if error else record
    if job.teardown:
        retries.wait_for_write(state, job)
    gangs.reconcile(state, job.node)


def _torn_down(state: State, job: Job, problem: str | None) -> None:
    """Go on after the teardown of a lost attempt: with the retry, or with the failure."""
    node = job.node
    assignments.detach(state, job)
    job.teardown, job.teardowns_lost = None, 0
    timeline.add_event(state, job, "TeardownFailed" if problem else "TornDown", problem)
    if node.progress.outcome or node.run.control.deleted or node.progress.stopping:
        progress.drop(state, job)
    elif node.task.gang:
        job.move_to(JobState.WAITING_FOR_GANG)
        gangs.reconcile(state, node)
    elif _is_exhausted(job):
        _fail(state, job, statuses.record_of(job, NodePhase.FAILED, finished_at=state.now))
    else:
        retries.wait_for_write(state, job)


def _is_exhausted(job: Job) -> bool:
    budget = job.node.task.retries
    if job.node.task.service:
        return job.losses > 0 and budget.on_loss == 0
    return job.losses > budget.on_loss or job.errors > budget.on_error
