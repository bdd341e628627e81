"""The state, as the three resources show it."""

from functools import lru_cache
from typing import Any

from towline.protocol import limits, names
from towline.resources.dispatch import DispatchPhase, DispatchStatus, ItemCounts, TaskCounts
from towline.resources.fields import Condition, format_time
from towline.resources.node import USUAL_EVENTS, Error, Items, NodePhase, NodeStatus, Record, StoryEntry
from towline.resources.pool import WorkerPoolStatus
from towline_operator.core.inputs import retry_keys
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.queue import eligibility, queues, throttles


def error_of(job: Job, reason: str, message: str, **more: Any) -> Error:
    return Error(
        reason=reason, message=limits.head(message), task=job.node.task.name, index=job.index, **more
    )


def record_of(job: Job, phase: NodePhase | None = None, **outcome: Any) -> Record:
    """A job's record, from which a restarted operator can restore it."""
    if job.success and job.success.child:
        return job.success
    worker = None if job.teardown else job.worker
    outcome.setdefault("result", job.node.progress.address)
    # A job whose start is recorded before it is sent counts as running: a later operator cannot tell.
    running = worker and (job.state is JobState.RUNNING or eligibility.records_start(job.node))
    return Record.trusted(
        phase=phase or (NodePhase.RUNNING if running else NodePhase.PENDING),
        attempt=job.attempt,
        assignment=job.assignment if worker else None,
        worker=worker.name if worker else None,
        host=worker.host if worker else None,
        started_at=job.started if worker else None,
        error=None if phase is NodePhase.SUCCEEDED else job.error,
        errors=job.errors or None,
        losses=job.losses or None,
        retry_at=job.retry_at,
        memory=job.memory,
        alone=job.alone or None,
        teardown=job.teardown,
        key=retry_keys.of_job(job.node, job.index, job.fingerprint, job.versions),
        versions=job.versions,
        queued_at=job.queued_at,
        history=job.history,
        steal=job.steal,
        **outcome,
    )


def _condition(kind: str, holds: bool | None, reason: str, message: str | None, at: float) -> Condition:
    return Condition.trusted(
        type=kind,
        status="Unknown" if holds is None else "True" if holds else "False",
        reason=reason,
        message=message or "",
        last_transition_time=float(int(at)),
    )


def outcome_conditions(phase: NodePhase | DispatchPhase, message: str | None, at: float) -> list[Condition]:
    return list(_outcome_conditions(phase, message, int(at)))


@lru_cache(64, typed=True)
def _outcome_conditions(phase: NodePhase | DispatchPhase, message: str | None, at: int) -> list[Condition]:
    """All the tasks that end in one second share these."""
    succeeded = phase == "Succeeded" if phase.terminal else None
    return [
        _condition("Finished", phase.terminal, phase, None, at),
        _condition("Succeeded", succeeded, phase, message if phase.terminal else None, at),
    ]


def _counted(node: Node, reason: str, count: int) -> str:
    is_of_items = count > 0 and node.progress.items is not None
    return limits.head(f"{count:,} item{'s' * (count > 1)}: {reason}" if is_of_items else reason)


def _waits_for_approval(subject: str, node: Node) -> str:
    question = node.flow.request and node.flow.request.message
    return limits.head(f"{subject} waits for approval" + (f": {question}" if question else ""))


def node_status(state: State, node: Node) -> NodeStatus:
    items, job = node.progress.items, node.jobs.get(None)
    record = node.progress.outcome or (
        record_of(job) if job else Record(phase=node.phase, error=items and items.error)
    )
    status = NodeStatus.trusted(
        **vars(record) | {"queued_at": node.history.queued_at},
        epoch=state.config.epoch,
        steals=node.history.steals,
        message=node.progress.message
        or (record.error.message if node.progress.outcome and record.error else None),
    )
    if node.history.story and not items and tuple(entry[1] for entry in node.history.story) == USUAL_EVENTS:
        status.assigned_at = node.history.story[1][
            0
        ]  # a story would be half of the Node, and say nothing more
    elif node.history.story:
        status.story = [
            StoryEntry.trusted(at=at, event=event, detail=detail and limits.head(detail, 256), index=index)
            for at, event, detail, index in node.history.story
        ]
    if node.history.reuse:
        status.reuse = [_counted(node, reason, count) for reason, count in node.history.reuse.items()]
    elif node.writes.inherited and node.writes.inherited.reuse:
        status.reuse = node.writes.inherited.reuse
    if node.task.sleep is not None and node.wakes_at is not None:
        status.started_at = node.history.started_at
        if not node.progress.outcome:
            status.message = f"its sleep lasts until {format_time(node.wakes_at)}"
    if node.flow.request and node.history.started_at is not None:
        status.started_at, status.approval = node.history.started_at, node.flow.request
        if node.awaits_decision:
            status.message = _waits_for_approval("it", node)
    if node.throttle and job and job.state is JobState.THROTTLED:
        status.message = limits.head(f"it waits for {throttles.name_of(node.throttle)}")
    if items:
        status.started_at, status.usage = node.history.started_at, items.usage
        status.items = Items(
            total=len(items.results),
            succeeded=items.succeeded,
            failed=items.failed,
            skipped=items.skipped,
            reused=items.reused or None,
            followed=items.committed is not None or None,
            segment=items.segment,
            members=items.members and list(items.members),
        )
        if items.open is not None:
            status.items.open, status.items.batch, status.items.oldest = (
                True,
                items.open.batch,
                items.open.oldest,
            )
    if node.progress.outcome:
        status.conditions = outcome_conditions(record.phase, None, record.finished_at or state.now)
    return status


def describe_error(error: Error) -> str:
    item = "" if error.index is None else f" (item {error.index})"
    return limits.head(f"task {error.task!r}{item} failed: {error.message}" if error.task else error.message)


def pool_problem(pool: Pool) -> str | None:
    """Why the pool's workers do not come up."""
    if pool.missing_since is not None:
        return pool.refusal or "it does not exist"
    stuck = (
        f"{worker.name}: {worker.health.problem}" for worker in pool.workers.values() if worker.health.problem
    )
    return pool.invalid or next(stuck, pool.failure) or pool.refusal


def _blocker(state: State, run: Run) -> str | None:
    """The first thing that keeps a run from going on."""
    if run.blockers:
        return next(iter(run.blockers.values()))
    for pool in run.pools:
        if pool.missing_since is not None and state.now - pool.missing_since < 1:
            continue  # a default pool is being created
        problem = pool_problem(pool) or ("its maxWorkers is 0" if not pool.spec.max_workers else None)
        if problem and run.ref.uid in pool.run_queues:
            return f"WorkerPool {pool.key.name!r}: {problem}"
    for node in run.approvals.asked:
        if node.awaits_decision:
            where = "" if node.run is run else f" of {node.run.ref.name}"
            return _waits_for_approval(f"task {node.task.name!r}{where}", node)
    return None


def _unsent(run: Run) -> Error | None:
    """Why a notification has failed, if one has."""
    for ids in run.graph.notifications.values() if run.graph else ():
        for outcome in (run.nodes[each].progress.outcome for each in ids):
            if outcome and outcome.phase is NodePhase.FAILED:
                return outcome.error
    return None


def dispatch_status(state: State, run: Run) -> DispatchStatus:
    status = run.status.model_copy()
    if run.graph:
        counts = {phase.lower(): count for phase, count in run.phases.items()}
        status.tasks = TaskCounts(total=len(run.tasks), reused=run.totals.reused, **counts)
        status.progress = f"{len(run.tasks) - run.unrecorded}/{len(run.tasks)}"
    if run.graph and run.control.paused and not status.phase.terminal:
        status.phase = DispatchPhase.SUSPENDED
    if run.totals.items_total:
        status.items = ItemCounts(
            total=run.totals.items_total,
            finished=run.totals.items_finished,
            failed=run.totals.items_failed,
            skipped=run.totals.items_skipped,
            reused=run.totals.items_reused,
        )
    blocker = None if status.phase.terminal else _blocker(state, run)
    status.message = (
        limits.head(blocker) if blocker else describe_error(status.error) if status.error else None
    )
    if status.phase is DispatchPhase.SUCCEEDED and run.totals.items_failed:
        status.message = (
            f"{run.totals.items_failed:,} of {run.totals.items_total:,} items failed, which was tolerated"
        )
    if status.phase.terminal and (error := _unsent(run)):
        unsent = f"{error.task} was not sent: {error.message}"
        status.message = limits.head(f"{status.message}; {unsent}" if status.message else unsent)
    since = status.finished_at or status.started_at or run.created or state.now
    status.conditions = outcome_conditions(status.phase, status.message, since)
    return status


def pool_status(state: State, pool: Pool) -> WorkerPoolStatus:
    problem = pool_problem(pool)
    message = problem and limits.head(problem)
    healthy = _condition(
        "Healthy", not problem, "WorkersCannotStart" if problem else "Healthy", message, state.now
    )
    if pool.written and pool.written.conditions[0].status == healthy.status:
        healthy.last_transition_time = pool.written.conditions[0].last_transition_time
    workers = pool.workers.values()
    return WorkerPoolStatus(
        workers=len(workers),
        ready=sum(worker.availability.ready for worker in workers),
        busy=sum(worker.busy for worker in workers),
        queued=sum(map(queues.size, pool.queues.values())) + sum(max(0, w.load - w.slots) for w in workers),
        message=message,
        selector=f"{names.POOL_LABEL}={names.label_value(pool.key.name)}",
        conditions=[healthy],
    )
