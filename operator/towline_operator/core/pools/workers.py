"""A worker's life: its pod appears, it connects and sends messages, and it is retired or lost."""

import math

from towline.protocol import limits, wire
from towline_operator.core.jobs import assignments, attempts, recovery, services, setups
from towline_operator.core.model import faults
from towline_operator.core.model.commands import DeleteWorker
from towline_operator.core.model.events import Key, WorkerDisconnected, WorkerEnded, WorkerSaid, WorkerSeen
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import LinkState, Worker, WorkerPhase
from towline_operator.core.persistence import counters
from towline_operator.core.pools import caches, stealing
from towline_operator.core.queue import capacity, estimates, queues, throttles
from towline_operator.core.telemetry import notices

SILENCE_SECONDS = 30.0
_LONGEST_BACKOFF = 60.0
_LATEST_TIME = 1e11  # beyond this, a time cannot be written as a date
_ROUNDING = 1e-5
_ADDRESS_CHARS = 253


def add(state: State, key: Key, pool: Pool, revision: str, dedicated: bool) -> Worker:
    worker = Worker(key, pool, revision, 1 if dedicated else pool.spec.slots, state.now, dedicated)
    worker.labels, worker.scaling.needed_at = pool.labels, state.now
    state.workers[key] = pool.workers[key.name] = worker
    return worker


def seen(state: State, event: WorkerSeen) -> None:
    """Track a worker's pod, which may be one that an earlier operator created."""
    if event.worker in state.gone:
        return
    worker = state.workers.get(event.worker)
    if worker is None:
        pool = state.pool(Key(event.worker.namespace, event.pool))
        worker = add(state, event.worker, pool, event.revision, event.dedicated)
        worker.health.link = LinkState.UNREPORTED if event.admitted else LinkState.STARTING
        worker.scaling.protected, worker.image = event.protected, event.image
        pool.unreported += event.admitted
        if event.admitted:
            throttles.note_unaccounted(state, worker)
        worker.created_at = min(event.created or state.now, state.now)
    worker.host, worker.labels = event.host or worker.host, event.labels or worker.labels
    worker.health.admitted |= event.admitted
    worker.health.problem = None if worker.has_connected else event.problem
    if worker.health.gated and not event.gated:
        worker.created_at = state.now  # the wait counts towards neither its start-up nor its lifetime
    worker.health.gated, worker.group = event.gated, event.group
    if worker.created_at > (worker.pool.over_quota_at or math.inf):
        worker.pool.over_quota_at = None
    if event.terminating:
        _cordon(state, worker)
        worker.health.phase = WorkerPhase.DELETING
    capacity.reindex(state, worker)


def handle_messages(state: State, event: WorkerSaid) -> None:
    for message in event.messages:
        worker = state.workers.get(event.worker)
        if worker is None:
            _dismiss(state, event.worker, "it is not a worker of this operator")
            return
        if isinstance(message, wire.Hello):
            _handle_hello(state, worker, message)
        elif worker.connected:
            job = worker.assigned.held.get(getattr(message, "id", ""))
            try:  # this costs nothing, where `working_on` would take three calls for each item
                _handle(state, worker, message)
            except BaseException as error:
                faults.mark(error, job.node.run.ref.uid if job else worker.key)
                raise


def _handle_hello(state: State, worker: Worker, hello: wire.Hello) -> None:
    """Accept a connection, and reconcile what the worker holds with what the core believes."""
    pool, unreported = worker.pool, worker.unreported
    state.outbox.pop(worker.key, None)  # those messages were for the previous connection
    if not worker.has_connected and worker.location is not None:
        pool.startup = estimates.blend(pool.startup, state.now - worker.created_at)
        worker.scaling.needed_at = state.now
    if unreported:
        worker.health.ready_at = _valid_time(state, hello.linked_at)
    pool.unreported -= unreported
    worker.health.link, worker.health.silence, worker.health.problem = LinkState.CONNECTED, 0.0, None
    worker.slots, worker.address = min(max(hello.slots, 1), 1024), hello.address[:_ADDRESS_CHARS]
    worker.capacity = {
        name: has for name, has in hello.capacity.items() if name in capacity.MEASURED and 0 < has < math.inf
    }
    worker.protocol = hello.protocol
    caches.reset(worker, hello.volume)
    caches.add(worker, hello.cached)
    state.send(worker, wire.Welcome(state.config.epoch, hello.protocol))
    if hello.draining and not worker.retiring:
        worker.health.phase = WorkerPhase.RETIRING
    for holding in hello.holdings:
        holding.started = holding.started and _valid_time(state, holding.started)
        holding.outcome = holding.outcome and _with_valid_times(state, holding.outcome)
    recovery.reconcile(state, worker, hello.holdings, adopt=unreported)
    setups.restore(state, worker, hello)
    if worker.retiring:
        state.send(worker, wire.Cordon())
    _check_setup(state, worker)


def _valid_time(state: State, reported: float) -> float:
    return reported if 0 < reported < _LATEST_TIME else state.now


def _with_valid_times(state: State, outcome: wire.Outcome) -> wire.Outcome:
    if not 0 < outcome.started <= outcome.ended < _LATEST_TIME:
        outcome.started = _valid_time(state, outcome.started)
        outcome.ended = _valid_time(state, outcome.ended)
    spent = outcome.fetch_seconds, outcome.setup_seconds, outcome.teardown_seconds, outcome.store_seconds
    if not (min(spent) >= 0 and sum(spent) <= outcome.ended - outcome.started + _ROUNDING):
        outcome.fetch_seconds = outcome.setup_seconds = outcome.teardown_seconds = outcome.store_seconds = 0.0
    return outcome


def _handle(state: State, worker: Worker, message: wire.FromWorker) -> None:
    match message:
        case wire.Finished():
            if (job := worker.assigned.held.get(message.id)) and job.state is not JobState.RESERVED:
                attempts.finished(state, job, _with_valid_times(state, message.outcome))
            elif message.id not in worker.assigned.unrecorded:
                assignments.acknowledge(state, worker, message.id)
                assignments.drop_superseded(state, worker, [message.id])
        case wire.Started():
            if (job := worker.assigned.held.get(message.id)) and job.state is JobState.SENT:
                assignments.running(state, job, _valid_time(state, message.at))
        case wire.Ready() if job := worker.assigned.held.get(message.id):
            services.ready(state, job, message.address)
        case wire.Released():
            for assignment in message.ids:
                if (job := worker.assigned.held.get(assignment)) and job.state is JobState.SENT:
                    stealing.released(state, job)
            assignments.drop_superseded(state, worker, message.ids)
        case wire.Kept():
            for job in filter(None, map(worker.assigned.held.get, message.ids)):
                if job.pending_steal:
                    assignments.refuse_steal(state, job)
        case wire.Draining():
            retire(state, worker)
        case wire.Empty() if worker.retiring:
            delete(state, worker)
        case wire.Prepared():
            setups.prepared(state, worker, message.setup, message.error)
            _check_setup(state, worker)
        case wire.Cached():
            caches.remove(worker, message.removed)
            caches.add(worker, message.added)
            if message.bandwidth and 1 <= message.bandwidth < math.inf:
                state.bandwidth = estimates.blend(state.bandwidth, message.bandwidth)
        case wire.Stalled() if job := worker.assigned.held.get(message.id):
            job.node.run.blockers.pop(job, None)
            if message.reason:
                reason = limits.head(message.reason)
                job.node.run.blockers[job] = f"task {job.node.task.name!r} waits for the store: {reason}"
        case wire.Count():
            counters.request(state, worker, message)


def fail_to_start(state: State, worker: Worker, reason: str) -> None:
    """Retire a worker that will never be of use, and back off before the next."""
    _failed_to_start(state, worker, reason)
    retire(state, worker)


def note_problem(state: State, key: Key, problem: str | None) -> None:
    if worker := state.workers.get(key):
        worker.health.problem = problem


def _check_setup(state: State, worker: Worker) -> None:
    """Retire a worker whose pool's setup has failed, or note that it has become ready."""
    pool = worker.pool
    capacity.reindex(state, worker)
    if (error := worker.setup.finished.get(wire.POOL_SETUP)) and not worker.retiring:
        fail_to_start(state, worker, f"its setup failed: {error}")
    elif worker.availability.ready:
        pool.failure, pool.failures, pool.retry_at = None, 0, 0.0
        if worker.health.ready_at is None:
            worker.health.ready_at = state.now
            pool.metrics.startups.observe(state.now - worker.created_at)


def _failed_to_start(state: State, worker: Worker, reason: str) -> None:
    pool = worker.pool
    pool.failure = f"{worker.name}: {reason}"
    if state.now >= pool.retry_at:  # workers that were started together count as one failure
        pool.retry_at = state.now + min(2.0 ** min(pool.failures, 10), _LONGEST_BACKOFF)
        pool.failures += 1


def disconnected(state: State, event: WorkerDisconnected) -> None:
    if (worker := state.workers.get(event.worker)) and worker.connected:
        worker.health.link, worker.health.silence = LinkState.DISCONNECTED, event.silent_for
        state.outbox.pop(worker.key, None)
        for job in (*worker.assigned.held.values(), *worker.assigned.incoming):
            assignments.release_thief(state, job)
        capacity.reindex(state, worker)


def count_silence(state: State, elapsed: float) -> None:
    """Give up on workers that could have connected for `SILENCE_SECONDS`, and have not."""
    if not state.accepting:
        return
    for worker in list(state.workers.values()):
        is_starting = worker.health.link is LinkState.STARTING and not (
            worker.health.admitted or worker.deleting
        )
        if not (worker.connected or is_starting):
            worker.health.silence += elapsed
            if worker.health.silence >= SILENCE_SECONDS:
                ended(state, WorkerEnded(worker.key, f"it was silent for {SILENCE_SECONDS:.0f} s"))


def retire(state: State, worker: Worker) -> None:
    """Give a worker nothing more, and remove it once it confirms that it is empty."""
    _cordon(state, worker)
    if worker.health.link is LinkState.STARTING:
        delete(state, worker)


def _cordon(state: State, worker: Worker) -> None:
    """Take back a worker's unsent jobs, and tell it to hand back its queue."""
    if not worker.retiring:
        worker.health.phase = WorkerPhase.RETIRING
        for job in list(worker.assigned.incoming):
            assignments.release_thief(state, job)
        for job in list(worker.assigned.held.values()):
            if job.state is JobState.RESERVED:
                attempts.returned(state, job, f"{worker.name} is leaving")
        _unbind_job(state, worker)
        state.send(worker, wire.Cordon())
        capacity.reindex(state, worker)


def _unbind_job(state: State, worker: Worker) -> None:
    """Requeue the job that a dedicated worker was started for, if that has not been assigned yet."""
    if (job := worker.assigned.reserved_for) and not job.worker:
        queues.dequeue(state, job)
        assignments.leave_pod(job)
        if job.state is JobState.QUEUED:
            queues.enqueue(state, job)


def delete(state: State, worker: Worker) -> None:
    if not worker.deleting:
        worker.health.phase = WorkerPhase.DELETING
        state.commands.append(DeleteWorker(worker.key))
        notices.worker_removed(state, worker)


def ended(state: State, event: WorkerEnded) -> None:
    """Treat a worker as gone for good, and retry or fail its jobs."""
    if event.worker in state.gone:
        return
    state.gone[event.worker] = state.now
    state.commands.append(DeleteWorker(event.worker, lost=True))
    worker = state.workers.pop(event.worker, None)
    if worker is None:
        return
    pool = worker.pool
    del pool.workers[worker.name]
    caches.reset(worker)
    pool.unreported -= worker.unreported
    started_up = worker.unreported or (worker.has_connected and wire.POOL_SETUP not in worker.setup.running)
    if not started_up and not worker.retiring:
        _failed_to_start(state, worker, event.reason)
        pool.over_quota_at = state.now if event.over_quota else None
    elif worker.assigned.held or not worker.retiring:
        pool.metrics.workers_lost += 1
        notices.worker_lost(state, worker, event.reason)
    state.outbox.pop(worker.key, None)
    if worker.connected:
        _dismiss(state, worker.key, event.reason)
        worker.health.link = LinkState.DISCONNECTED
    for job in list(worker.assigned.incoming):
        assignments.release_thief(state, job)
    shared = sum(job.state is JobState.RUNNING for job in worker.assigned.held.values()) > 1
    while worker.assigned.held:
        job = next(iter(worker.assigned.held.values()))
        with faults.working_on(job.node.run.ref.uid):
            attempts.lost(state, job, event.reason, out_of_memory=event.out_of_memory, shared=shared)
    _unbind_job(state, worker)
    setups.worker_ended(state, worker, event.reason)
    capacity.reindex(state, worker)


def _dismiss(state: State, key: Key, reason: str) -> None:
    """Tell a worker to kill its tasks and exit."""
    state.outbox[key] = [wire.Dismiss(reason)]
