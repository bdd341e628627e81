"""What a person would want to be told of a Dispatch or a pool. The shell decides how much of it to keep."""

from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import Error
from towline.resources.pool import WorkerPoolStatus
from towline_operator.core.model.commands import Notice
from towline_operator.core.model.job import Job
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker


def _about_run(state: State, run: Run, reason: str, message: str, *, warning: bool = False) -> None:
    state.commands.append(Notice(run.ref, reason, message, warning, run.status.trace_id))


def _name(task: str | None, index: int | None) -> str:
    return f"Task {task!r}" if index is None else f"Item {index} of task {task!r}"


def status_written(state: State, run: Run, status: DispatchStatus) -> None:
    phase, message = run.history.last_notice
    run.history.last_notice = status.phase, status.message
    if status.phase.terminal:
        seconds = (status.finished_at or 0.0) - (status.started_at or 0.0)
        text = f"{status.phase} after {seconds:.1f} s" + (f": {status.message}" if status.message else "")
        _about_run(state, run, str(status.phase), text, warning=status.phase is DispatchPhase.FAILED)
        return
    if status.phase is not phase:
        if status.phase is DispatchPhase.SUSPENDED:
            _about_run(state, run, "Suspended", "No task starts until it is resumed")
        elif phase is DispatchPhase.SUSPENDED:
            _about_run(state, run, "Resumed", "Tasks start again")
        else:
            _about_run(state, run, "Started", f"Started, in trace {status.trace_id}")
    if status.message and status.message != message and (run.blockers or not status.error):
        _about_run(state, run, "Waiting", status.message, warning=status.phase is not DispatchPhase.PENDING)


def recovered(state: State, run: Run) -> None:
    _about_run(state, run, "Recovered", "Taken up again after a restart of the operator")


def suspicious_yaml(state: State, run: Run, trace: str) -> None:
    _about_run(
        state, run, "CheckYaml", f"{trace}; if that is not meant, put the word in quotes", warning=True
    )


def retrying(state: State, job: Job, error: Error) -> None:
    name = _name(job.node.task.name, error.index)
    text = f"{name} runs again after attempt {job.attempt} ({error.reason}): {error.message}"
    _about_run(state, job.node.run, "TaskRetrying", text, warning=True)


def failed(state: State, run: Run, error: Error) -> None:
    text = f"{_name(error.task, error.index)} failed ({error.reason}): {error.message}"
    _about_run(state, run, "TaskFailed", text, warning=True)


def worker_created(state: State, worker: Worker) -> None:
    pool = worker.pool
    text = f"Started worker {worker.name}; the pool has {len(pool.workers)}"
    state.commands.append(Notice(pool.key, "WorkerStarted", text))


def worker_removed(state: State, worker: Worker) -> None:
    state.commands.append(Notice(worker.pool.key, "WorkerRemoved", f"Removed worker {worker.name}"))


def worker_lost(state: State, worker: Worker, reason: str) -> None:
    text = f"Worker {worker.name} was lost: {reason}"
    state.commands.append(Notice(worker.pool.key, "WorkerLost", text, warning=True))
    for run in dict.fromkeys(
        job.node.run for job in worker.assigned.held.values() if not job.node.run.control.deleted
    ):
        _about_run(state, run, "WorkerLost", text, warning=True)


def pool_changed(state: State, pool: Pool, status: WorkerPoolStatus) -> None:
    before = pool.written.message if pool.written else None
    if status.message and status.message != before:
        state.commands.append(Notice(pool.key, "WorkersCannotStart", status.message, warning=True))
    elif before and not status.message:
        state.commands.append(Notice(pool.key, "Healthy", "Workers can start again"))
