"""Setup steps: a worker takes tasks only after those of its pool, and of the task's Dispatch."""

from towline.protocol import limits, wire
from towline.resources.task import SetupStep
from towline_operator.core.inputs import definitions
from towline_operator.core.jobs import assignments, progress
from towline_operator.core.model.job import Job
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run, SetupFailure
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker

_TRIES = 3  # on each worker, before tasks fail for it
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 60.0
_LASTING_FAILURE_SECONDS = 2.0  # longer than a tick, so that `feasibility` sees it


def _host_key(worker: Worker, setup: str) -> tuple[str, str | None]:
    return setup or worker.revision, worker.host


def _runs_host_steps(worker: Worker, setup: str, steps: list[SetupStep]) -> bool | None:
    """Whether a worker is to run the `host` steps; None while it must wait for another that does."""
    pool = worker.pool
    if _host_key(worker, setup) in pool.hosts_prepared or all(step.per != "host" for step in steps):
        return False
    neighbours = (other for other in pool.workers.values() if other.host == worker.host)
    return None if any(setup in other.setup.running for other in neighbours) else True


def prepare_pool(state: State, pool: Pool) -> None:
    """Start the pool's setup on each connected worker that lacks it."""
    for worker in pool.unprepared:
        if wire.POOL_SETUP not in worker.setup.running:
            host_steps = _runs_host_steps(worker, wire.POOL_SETUP, pool.spec.setup)
            if host_steps is not None:
                worker.setup.running.add(wire.POOL_SETUP)
                state.send(worker, definitions.of_pool_setup(pool, host_steps))


def is_prepared(worker: Worker, job: Job) -> bool:
    return not job.node.needs_setup or job.node.run.ref.uid in worker.setup.finished


def prepare_for(state: State, workers: list[Worker], job: Job, wanted: int) -> None:
    """Have up to `wanted` of these workers run the setup of a job's Dispatch."""
    run = job.node.run
    assert run.graph
    uid = run.ref.uid
    lacking = [
        worker for worker in workers if uid not in worker.setup.finished and uid not in worker.setup.running
    ]
    under_way = sum(uid in worker.setup.running for worker in workers)
    for worker in lacking[: max(0, wanted - under_way)]:
        host_steps = _runs_host_steps(worker, uid, run.graph.spec.setup)
        if host_steps is not None:
            worker.setup.running.add(uid)
            assignments.define_dispatch(state, worker, job)
            state.send(worker, wire.Prepare(uid, host_steps))


def _is_live(state: State, worker: Worker, setup: str) -> bool:
    run = state.runs.get(setup)
    return setup == wire.POOL_SETUP or bool(run in worker.pool.runs and run and _has_setup(run))


def _has_setup(run: Run) -> bool:
    return bool(run.definition and run.definition.setup)


def prepared(state: State, worker: Worker, setup: str, error: str | None) -> None:
    """Take a worker's report that a setup has ended."""
    worker.setup.running.discard(setup)
    if not _is_live(state, worker, setup):
        state.send(worker, wire.Forget(setup))
        return
    worker.setup.finished[setup] = error and limits.head(error)
    if error is None:
        worker.pool.hosts_prepared.add(_host_key(worker, setup))
    if setup == wire.POOL_SETUP:
        return
    run = state.runs[setup]
    earlier = run.setup.failures.pop(worker, None)
    if error is None:
        run.setup.workers_lost = 0
    elif earlier and earlier.retry_at:  # the same failure, reported on a new connection
        run.setup.failures[worker] = earlier
    else:
        count = earlier.count + 1 if earlier else 1
        backoff = min(_FIRST_BACKOFF * 2.0 ** min(count - 1, 10), _LONGEST_BACKOFF)
        backoff = max(backoff, _LASTING_FAILURE_SECONDS) if count >= _TRIES else backoff
        run.setup.failures[worker] = SetupFailure(limits.head(error), count, state.now + backoff)


def lasting_failure(run: Run, worker: Worker) -> str | None:
    """The error of a Dispatch's setup that has used up its tries on a worker."""
    failure = run.setup.failures.get(worker)
    return failure.error if failure and failure.retry_at and failure.count >= _TRIES else None


def endless_failure(run: Run, pool: Pool) -> str | None:
    """The error of a setup that fails on worker after worker, in a pool that always has an untried one."""
    if run.setup.workers_lost <= _TRIES * pool.spec.max_workers:
        return None
    if any(worker.setup.finished.get(run.ref.uid, "") is None for worker in pool.workers.values()):
        return None
    return next((each.error for worker, each in run.setup.failures.items() if worker.pool is pool), None)


def retry_failed(state: State, run: Run) -> None:
    """After a backoff a worker forgets a failed setup, and so runs it again for the next task."""
    uid = run.ref.uid
    run.blockers.pop("setup", None)
    for worker, failure in list(run.setup.failures.items()):
        if worker.key not in state.workers:
            del run.setup.failures[worker]
            run.setup.workers_lost += 1
            continue
        if failure.retry_at or uid in worker.setup.running:
            run.blockers["setup"] = f"its setup failed on {worker.name}: {failure.error}"
        due = failure.retry_at and failure.retry_at <= state.now and worker.connected
        if due and not any(job.node.run is run for job in worker.assigned.held.values()):
            failure.retry_at = None
            assignments.forget_dispatch(state, worker, uid)


def restore(state: State, worker: Worker, hello: wire.Hello) -> None:
    """Take the state of its setups from a worker that has just connected."""
    worker.setup.running = {setup for setup in hello.preparing if _is_live(state, worker, setup)}
    worker.setup.finished = {}
    for setup, error in hello.prepared.items():
        prepared(state, worker, setup, error)


def worker_ended(state: State, worker: Worker, reason: str) -> None:
    """Count a worker that ended during a setup, and fail the tasks of a setup that keeps killing workers."""
    for run in filter(None, map(state.runs.get, worker.setup.running)):
        run.setup.workers_lost += 1
        for queue in [queue for queue in worker.pool.queues.values() if queue.run is run]:
            for node in {entry[5].node for entry in queue.heap if entry[5].queue is queue}:
                most = max(node.task.retries.on_loss, worker.pool.spec.max_workers)
                if node.needs_setup and run.setup.workers_lost > most:
                    progress.fail(
                        state, node, "SetupFailed", f"workers keep ending during its setup: {reason}"
                    )
