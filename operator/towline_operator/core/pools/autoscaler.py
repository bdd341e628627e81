"""Starts and removes workers: up in one step, down only when they have long been idle."""

from collections import Counter

from towline.protocol import names
from towline_operator.core.jobs import assignments
from towline_operator.core.model.commands import CreateWorker, Location, ProtectWorker, RequestPool, Spread
from towline_operator.core.model.events import Key, PodGroup
from towline_operator.core.model.job import Job
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.pools import demand, hosts, workers
from towline_operator.core.queue import eligibility, holds, queues
from towline_operator.core.telemetry import notices

_REQUEST_INTERVAL = 2.0
_PROTECT_AFTER = 1.0  # seconds of work
_UNPROTECT_AFTER = 5.0  # seconds without work
_SHRINK_INTERVAL = 1.0  # between checks, while idle workers are kept for a later stage


def scale(state: State, pool: Pool) -> None:
    """Create, replace and remove a pool's workers to meet its demand."""
    if pool.missing_since is not None or pool.needs_resize:
        _request_pool(state, pool)
    if pool.unreported or pool.invalid:
        return
    _replace_outdated(state, pool)
    hosts.retire_disrupted(state, pool)
    _retire_broken_groups(state, pool)
    if pool.missing_since is not None:
        return
    _start_dedicated(state, pool)
    shared = [worker for worker in pool.workers.values() if not worker.dedicated]
    supply = [worker for worker in shared if not worker.retiring]
    wanted = demand.assess(state, pool, supply)
    for worker in wanted.needed:
        worker.scaling.needed_at = state.now
    _grow(state, pool, wanted, supply, room=pool.spec.max_workers - len(shared))
    _shrink(state, pool, wanted, supply)
    _protect(state, pool)


def _request_pool(state: State, pool: Pool) -> None:
    """Ask the shell to create a pool that tasks name and that does not exist."""
    if pool.runs and (pool.requested_at is None or state.now - pool.requested_at > _REQUEST_INTERVAL):
        pool.requested_at = state.now
        state.commands.append(RequestPool(pool.key, pool.private))


def _replace_outdated(state: State, pool: Pool) -> None:
    for worker in list(pool.workers.values()):
        awaited = not (worker.has_connected or worker.health.gated)
        never_came = awaited and state.now - worker.created_at > pool.spec.pending_timeout + 1
        lifetime = pool.spec.max_lifetime
        expired = (
            lifetime is not None and worker.availability.ready and state.now - worker.created_at > lifetime
        )
        if (
            (expired and not worker.dedicated)
            or worker.revision != pool.revision
            or never_came
            or (worker.dedicated and _is_unneeded(state, worker))
        ):
            workers.retire(state, worker)


def _retire_broken_groups(state: State, pool: Pool) -> None:
    """Remove the gated pods of a group that lacks a member, since no queue would ever admit them."""
    if gated := [worker for worker in pool.workers.values() if worker.health.gated]:
        present = Counter(worker.group for worker in pool.workers.values() if not worker.retiring)
        for worker in gated:
            if worker.group and present[worker.group] < worker.group.size:
                workers.retire(state, worker)


def _is_unneeded(state: State, worker: Worker) -> bool:
    """Whether a dedicated worker has done its job, or is on a host where that job may no longer run."""
    job = worker.assigned.reserved_for
    return job is None or bool(
        job.queue and worker.host and eligibility.broken_relation(state, worker, job.node)
    )


def _may_create(state: State, pool: Pool) -> bool:
    """Whether to create a worker now. While workers fail to start, one at a time is tried, with a backoff."""
    if not pool.failures:
        return True
    trying = any(not (w.availability.ready or w.retiring or w.health.problem) for w in pool.workers.values())
    return state.now >= pool.retry_at and not trying


def _create(
    state: State,
    pool: Pool,
    name: str,
    location: Location,
    for_job: Job | None = None,
    *,
    group: PodGroup | None = None,
    spread: Spread | None = None,
) -> Worker:
    key = Key(pool.key.namespace, name)
    worker = workers.add(state, key, pool, pool.revision, dedicated=for_job is not None)
    worker.location, worker.image = location, for_job.node.task.image if for_job else None
    worker.group = group
    notices.worker_created(state, worker)
    resources = dict(for_job.needs.amounts) if for_job else dict(pool.capacity)
    state.commands.append(
        CreateWorker(
            key,
            pool.key.name,
            pool.spec,
            pool.revision,
            location,
            worker.dedicated,
            resources,
            worker.image,
            group,
            spread,
        )
    )
    return worker


def _start_dedicated(state: State, pool: Pool) -> None:
    """Create a pod for each queued job that needs its own, up to `maxWorkers`."""
    dedicated = [
        w
        for w in pool.workers.values()
        if w.dedicated and not (w.assigned.reserved_for and w.assigned.reserved_for.node.task.service)
    ]
    waiting = [queue for queue in pool.queues.values() if queue.needs.pod]
    for queue in sorted(waiting, key=lambda queue: (queue.run.share.held, queues.rank(queues.head(queue)))):
        booked = sum(
            w.assigned.reserved_for is not None
            and w.assigned.reserved_for.node.run is queue.run
            and not w.assigned.held
            for w in dedicated
        )
        while queue.count and _may_create(state, pool):
            job = queues.head(queue)
            location = eligibility.location_for(state, job)
            # Services are not counted: their dependents could wait for ever for pods that they hold.
            full = len(dedicated) >= pool.spec.max_workers and not job.node.task.service
            if full or job.pod or location is None or holds.reason(job) or booked >= holds.allowance(job):
                break
            queues.dequeue(state, job)
            job.assignment = state.new_id()
            name = names.resource_name(queue.run.ref.uid, job.node.task.name, job.assignment)
            pod = _create(state, pool, name, location, job)
            assignments.reserve_pod(job, pod)
            queues.enqueue(state, job)
            dedicated += [] if job.node.task.service else [pod]
            booked += 1


def _grow(state: State, pool: Pool, wanted: demand.Demand, supply: list[Worker], room: int) -> None:
    lacking = len(wanted.missing) + sum(gang.count - len(gang.gated) for gang in wanted.gangs)
    left = room
    for gang in wanted.gangs:
        left -= _create_group(state, pool, gang, left)
    missing = wanted.missing + [Location()] * (pool.spec.min_workers - len(supply) - lacking)
    for location in missing[: max(left, 0)]:
        if _may_create(state, pool):
            _create(state, pool, _new_name(state, pool), location)
    if room <= 0 and lacking and not any(worker.retiring for worker in pool.workers.values()):
        _make_room(state, pool, wanted, supply, lacking)


def _new_name(state: State, pool: Pool) -> str:
    return f"{names.slug(pool.key.name, 36)}-worker-{state.new_id()}"


def _create_group(state: State, pool: Pool, gang: demand.GangDemand, room: int) -> int:
    """Create as many of a gang's workers as there is room for, all in one step. Returns the room taken."""
    size = min(gang.count, room)
    if size <= 0 or not _may_create(state, pool):
        return 0
    for worker in gang.gated:  # a group cannot grow, so a larger one replaces it
        workers.retire(state, worker)
    # Gated pods that are being deleted are about to give their room back.
    if size == gang.count or not any(w.health.gated and w.retiring for w in pool.workers.values()):
        group = PodGroup(f"{gang.prefix}{state.new_id()}", size)
        for _ in range(size):
            _create(state, pool, _new_name(state, pool), gang.location, group=group, spread=gang.spread)
    return size


def _make_room(state: State, pool: Pool, wanted: demand.Demand, supply: list[Worker], lacking: int) -> None:
    """In a full pool, retire idle workers that suit no waiting job, so that suitable ones can start."""
    waiting = [queues.head(queue) for queue in pool.queues.values()]
    waiting += [
        job for worker in pool.backlogged for job in list(worker.assigned.held.values())[worker.slots :]
    ]
    if not any(job.needs.hosts or job.needs.labels or job.needs.own for job in waiting):
        return
    useless = [worker for worker in supply if worker.availability.ready and worker not in wanted.needed]
    useless = [worker for worker in useless if not any(worker.setup.finished.values())]
    if useless and _may_create(state, pool):
        kept = demand.pinned_workers(pool)
        unpinned = [each for each in useless if each.name not in kept]
        for worker in unpinned[:lacking] or _replaceable(pool, useless, supply)[:1]:
            workers.retire(state, worker)


def _replaceable(pool: Pool, pinned: list[Worker], supply: list[Worker]) -> list[Worker]:
    """Those without which each task that is pinned to them still has another."""
    present = {worker.name for worker in supply}
    last = {name for each in demand.pins(pool) if len(left := each & present) == 1 for name in left}
    return [worker for worker in pinned if worker.name not in last]


def _shrink(state: State, pool: Pool, wanted: demand.Demand, supply: list[Worker]) -> None:
    """Unscheduled workers go first, then starting ones, then idle ones. A busy one is never removed."""
    spec = pool.spec
    supply = sorted(supply, key=lambda w: (w.host is not None, w.has_connected, w.busy, w.last_needed))
    excess = max(0, len(supply) - spec.max_workers)
    for worker in supply[:excess]:
        workers.retire(state, worker)  # a busy one finishes its tasks first
    supply = supply[excess:]
    idle = [w for w in supply if w not in wanted.needed and state.now - w.last_needed >= spec.idle_timeout]
    if not idle or len(supply) <= spec.min_workers or state.now < pool.shrink_at:
        return
    pool.shrink_at = state.now + _SHRINK_INTERVAL
    surplus = len(supply) - max(spec.min_workers, demand.upcoming(state, pool))
    kept = demand.pinned_workers(pool)
    for worker in [each for each in idle if each.name not in kept][: max(surplus, 0)]:
        workers.retire(state, worker)


def _protect(state: State, pool: Pool) -> None:
    """Mark busy workers as unsafe for a cluster autoscaler to evict, and unmark idle ones."""
    for worker in pool.workers.values():
        if worker.busy != worker.scaling.was_busy:
            worker.scaling.was_busy, worker.scaling.busy_changed = worker.busy, state.now
        settled = state.now - worker.scaling.busy_changed >= (
            _PROTECT_AFTER if worker.busy else _UNPROTECT_AFTER
        )
        if settled and worker.scaling.protected != worker.busy and not worker.deleting:
            worker.scaling.protected = worker.busy
            state.commands.append(ProtectWorker(worker.key, worker.scaling.protected))
