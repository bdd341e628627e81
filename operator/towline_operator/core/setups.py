"""Setup steps: a worker takes tasks only after those of its pool, and of the task's Dispatch."""

from towline import limits, wire
from towline.resources.task import SetupStep
from towline_operator.core import assignments, definitions, progress
from towline_operator.core.state import Job, Pool, Run, SetupFailure, State, Worker

_TRIES = 3  # on each worker, before tasks fail for it
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 60.0
_KEPT_FOR_VERDICT = 2.0  # longer than a tick, which is when tasks fail for it


def _host_key(worker: Worker, setup: str) -> tuple[str, str | None]:
    return setup or worker.revision, worker.host


def _turn(worker: Worker, setup: str, steps: list[SetupStep]) -> bool | None:
    """Whether a worker is to run the `host` steps; None while it must wait for another that does."""
    pool = worker.pool
    if _host_key(worker, setup) in pool.hosts_prepared or all(step.per != "host" for step in steps):
        return False
    neighbours = (other for other in pool.workers.values() if other.host == worker.host)
    return None if any(setup in other.preparing for other in neighbours) else True


def prepare_pool(state: State, pool: Pool) -> None:
    for worker in pool.unprepared:
        if wire.POOL_SETUP not in worker.preparing:
            host_steps = _turn(worker, wire.POOL_SETUP, pool.spec.setup)
            if host_steps is not None:
                worker.preparing.add(wire.POOL_SETUP)
                state.send(worker, definitions.of_pool_setup(pool, host_steps))


def is_prepared(worker: Worker, job: Job) -> bool:
    run = job.node.run
    return not _has_setup(run) or run.ref.uid in worker.prepared


def prepare_for(state: State, workers: list[Worker], job: Job, wanted: int) -> None:
    """Have up to `wanted` of these workers run the setup of a job's Dispatch."""
    run = job.node.run
    assert run.graph
    uid = run.ref.uid
    lacking = [worker for worker in workers if uid not in worker.prepared and uid not in worker.preparing]
    under_way = sum(uid in worker.preparing for worker in workers)
    for worker in lacking[: max(0, wanted - under_way)]:
        host_steps = _turn(worker, uid, run.graph.spec.setup)
        if host_steps is not None:
            worker.preparing.add(uid)
            assignments.define_dispatch(state, worker, job)
            state.send(worker, wire.Prepare(uid, host_steps))


def _is_live(state: State, worker: Worker, setup: str) -> bool:
    run = state.runs.get(setup)
    return setup == wire.POOL_SETUP or bool(run in worker.pool.runs and run and _has_setup(run))


def _has_setup(run: Run) -> bool:
    return bool(run.definition and run.definition.setup)


def prepared(state: State, worker: Worker, setup: str, error: str | None) -> None:
    worker.preparing.discard(setup)
    if not _is_live(state, worker, setup):
        state.send(worker, wire.Forget(setup))
        return
    worker.prepared[setup] = error and limits.head(error)
    if error is None:
        worker.pool.hosts_prepared.add(_host_key(worker, setup))
    if setup == wire.POOL_SETUP:
        return
    run = state.runs[setup]
    earlier = run.setup_failures.pop(worker, None)
    if error is None:
        run.setups_lost = 0
    elif earlier and earlier.retry_at:  # the same failure, reported on a new connection
        run.setup_failures[worker] = earlier
    else:
        count = earlier.count + 1 if earlier else 1
        backoff = min(_FIRST_BACKOFF * 2.0 ** min(count - 1, 10), _LONGEST_BACKOFF)
        backoff = max(backoff, _KEPT_FOR_VERDICT) if count >= _TRIES else backoff
        run.setup_failures[worker] = SetupFailure(limits.head(error), count, state.now + backoff)


def lasting_failure(run: Run, worker: Worker) -> str | None:
    """The error of a Dispatch's setup that has used up its tries on a worker."""
    failure = run.setup_failures.get(worker)
    return failure.error if failure and failure.retry_at and failure.count >= _TRIES else None


def endless_failure(run: Run, pool: Pool) -> str | None:
    """The error of a setup that fails on worker after worker, in a pool that always has an untried one."""
    if run.setups_lost <= _TRIES * pool.spec.max_workers:
        return None
    if any(worker.prepared.get(run.ref.uid, "") is None for worker in pool.workers.values()):
        return None
    return next((each.error for worker, each in run.setup_failures.items() if worker.pool is pool), None)


def retry_failed(state: State, run: Run) -> None:
    """After a backoff a worker forgets a failed setup, and so runs it again for the next task."""
    uid = run.ref.uid
    run.troubles.pop("setup", None)
    for worker, failure in list(run.setup_failures.items()):
        if worker.key not in state.workers:
            del run.setup_failures[worker]
            run.setups_lost += 1
            continue
        if failure.retry_at or uid in worker.preparing:
            run.troubles["setup"] = f"its setup failed on {worker.name}: {failure.error}"
        due = failure.retry_at and failure.retry_at <= state.now and worker.connected
        if due and not any(job.node.run is run for job in worker.held.values()):
            failure.retry_at = None
            worker.prepared.pop(uid, None)
            worker.defined.pop(uid, None)
            state.send(worker, wire.Forget(uid))


def restore(state: State, worker: Worker, hello: wire.Hello) -> None:
    worker.preparing = {setup for setup in hello.preparing if _is_live(state, worker, setup)}
    worker.prepared = {}
    for setup, error in hello.prepared.items():
        prepared(state, worker, setup, error)


def abandon(state: State, worker: Worker, reason: str) -> None:
    """A worker has ended. A setup that keeps killing workers must not go on for ever."""
    for run in filter(None, map(state.runs.get, worker.preparing)):
        run.setups_lost += 1
        for lane in [lane for lane in worker.pool.lanes.values() if lane.run is run]:
            for node in {entry[5].node for entry in lane.heap if entry[5].lane is lane}:
                if run.setups_lost > max(node.task.retries.on_loss, worker.pool.spec.max_workers):
                    progress.fail(
                        state, node, "SetupFailed", f"workers keep ending during its setup: {reason}"
                    )
