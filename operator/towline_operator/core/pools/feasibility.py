"""Fails work that no worker will ever run: at once where that is certain, else after `pendingTimeout`."""

from towline.protocol import urls, wire
from towline.resources.fields import format_duration, format_quantity
from towline.resources.node import NodePhase, Record
from towline_operator.core.jobs import gangs, progress, setups
from towline_operator.core.model.faults import working_on
from towline_operator.core.model.job import Job
from towline_operator.core.model.pool import JobQueue, Pool
from towline_operator.core.model.state import State
from towline_operator.core.persistence import statuses
from towline_operator.core.pools import demand
from towline_operator.core.queue import capacity, eligibility, holds, queues

MISSING_POOL_SECONDS = 30.0  # a pool may be applied just after the Dispatch that names it
_CHECKED_AT_ONCE = 1000


def check(state: State, pool: Pool) -> None:
    """Fail each task in the pool's queues that cannot run."""
    if pool.unreported or pool.needs_resize:
        return
    if pool.revision and pool.missing_since is None:
        _check_ahead(state, pool)
    checked_at, pool.checked_at = pool.checked_at, state.now
    lacks_capacity = _lacks_capacity(pool)
    for queue in list(pool.queues.values()):
        with working_on(queue.run.ref.uid):
            _check_queue(state, queue, checked_at, lacks_capacity)


def _lacks_capacity(pool: Pool) -> bool:
    """Whether a scheduling gate or a ResourceQuota holds pods back, and none that got past it is stuck."""
    present = [worker.health for worker in pool.workers.values() if not worker.retiring]
    held_back = pool.over_quota_at is not None or any(each.gated for each in present)
    return held_back and not any(each.problem and not each.gated for each in present)


def _check_queue(state: State, queue: JobQueue, checked_at: float, lacks_capacity: bool) -> None:
    stranded_since = None
    while queue.count:
        job = queues.head(queue)
        if job.unschedulable_since and (job.pod.health.gated if job.pod else lacks_capacity):
            # The clock is paused, not reset, so pods that always crash after a gate still fail the job.
            job.unschedulable_since += state.now - max(checked_at, job.unschedulable_since)
        job.unschedulable_since = (
            job.unschedulable_since or stranded_since
        )  # the jobs behind a failed one have waited as long
        verdict = _failure(state, job)
        if verdict is None:
            break
        stranded_since = job.unschedulable_since
        error = statuses.error_of(job, *verdict).model_copy(update={"index": None})
        progress.stop(state, job.node, Record(phase=NodePhase.FAILED, error=error), tear_down=False)


def _check_ahead(state: State, pool: Pool) -> None:
    """A task that can never run fails now, and not after hours of its parents' work or in the queue."""
    nodes = pool.unchecked[:_CHECKED_AT_ONCE]
    del pool.unchecked[:_CHECKED_AT_ONCE]
    for node in (each for each in nodes if not each.progress.outcome):
        if node.flow.unmet or any(job.queue and job.queue.needs != job.needs for job in node.jobs.values()):
            with working_on(node.run.ref.uid):
                probe = Job(node, None)
                probe.needs = eligibility.needs_of(probe)
                if reason := _why_impossible(state, probe):
                    progress.fail(state, node, "Unplaceable", reason)


def _why_impossible(state: State, job: Job) -> str | None:
    if refused := job.node.pool.refused_secrets(job.needs):
        return (
            f"WorkerPool {job.node.pool.key.name!r} does not list the Secret {refused[0]!r} in spec.secrets"
        )
    if eligibility.has_refused_image(state, job.node):
        pool, image = job.node.pool.key.name, job.node.task.image
        return f"WorkerPool {pool!r} does not list the image {image!r} in spec.taskImages"
    if reason := _why_too_old(job) or _why_not_publishable(state, job):
        return reason
    gpus, most = job.node.task.resources.gpu, state.config.pod_gpus
    if most is not None and gpus > most:
        return f"it needs {gpus} gpu, and this machine has {most}"
    return _why_too_big(job) or _why_no_place(state, job) or _why_gang_cannot_fit(state, job)


def _failure(state: State, job: Job) -> tuple[str, str] | None:
    """The reason and message with which a queued job must fail; None while it may yet run."""
    pool = job.node.pool
    name = f"WorkerPool {pool.key.name!r}"
    if pool.missing_since is not None:
        waited = state.now - pool.missing_since > MISSING_POOL_SECONDS
        why = f"; {pool.refusal}" if pool.refusal else ""
        return ("Unplaceable", f"{name} does not exist in this namespace{why}") if waited else None
    if pool.invalid and not pool.revision:
        return "Unplaceable", f"{name}: {pool.invalid}"
    if failure := _setup_failure(state, job):
        return "SetupFailed", f"the Dispatch's setup failed: {failure}"
    if reason := _why_impossible(state, job):
        return "Unplaceable", reason
    if holds.reason(job) or _has_suitable_workers(state, job):
        job.unschedulable_since = None
        return None
    job.unschedulable_since = job.unschedulable_since or state.now
    if state.now - job.unschedulable_since < pool.spec.pending_timeout:
        return None
    why = statuses.pool_problem(pool) or ("no pod connected" if pool.spec.max_workers else "maxWorkers is 0")
    timeout = format_duration(pool.spec.pending_timeout)
    return "PendingTimeout", f"{name} had no worker that could run it for {timeout}: {why}"


def _setup_failure(state: State, job: Job) -> str | None:
    """The error, once the Dispatch's setup has used up its tries on every worker that might run the job."""
    run = job.node.run
    if not (run.setup.failures and job.node.needs_setup):
        return None
    if failure := setups.endless_failure(run, job.node.pool):
        return failure
    for worker in [job.pod] if job.pod else job.node.pool.workers.values():
        if error := setups.lasting_failure(run, worker):
            failure = error
        elif not worker.retiring and (worker in run.setup.failures or demand.might_run(state, worker, job)):
            return None
    return failure


def _why_too_old(job: Job) -> str | None:
    """Workers of an earlier revision do not count, since they are being replaced."""
    pool, protocol = job.node.pool, eligibility.protocol_for(job)
    if protocol == wire.OLDEST_PROTOCOL or job.teardown:
        return None
    known = [each for each in pool.workers.values() if each.revision == pool.revision and each.protocol]
    alike = [each for each in known if each.image == job.needs.image]
    if not alike or not all(eligibility.is_too_old(each, job) for each in alike):
        return None
    return (
        f"it needs a worker that speaks protocol {protocol}, and those of WorkerPool "
        f"{pool.key.name!r} speak {alike[0].protocol}; upgrade Towline in the pool's image"
    )


def _why_not_publishable(state: State, job: Job) -> str | None:
    for name, url in () if state.config.sees_files else job.node.task.publish.items():
        if isinstance(url, str) and url.startswith(urls.FILE):
            return f"publish {name!r}: file: works only in a local run; publish to a bucket"
    return None


def _why_too_big(job: Job) -> str | None:
    pool, needs = job.node.pool, job.needs
    if needs.pod or capacity.copies_in_new_worker(pool, needs):
        return None
    measured = [worker.capacity for worker in pool.workers.values() if capacity.is_measured(worker)]
    for resource, amount in needs.amounts:
        has = pool.capacity.get(resource, max((each.get(resource, 0.0) for each in measured), default=0.0))
        known = resource in pool.capacity or resource not in capacity.MEASURED or measured
        if known and has < amount:
            fix = "give it a pod of its own with isolation: pod"
            if resource in job.node.task.resources.custom:
                fix = f"set {resource!r} in the pool's capacity"
            return (
                f"it needs {format_quantity(amount)} {resource}, and a worker of WorkerPool "
                f"{pool.key.name!r} has {format_quantity(has)}; choose another pool, or {fix}"
            )
    return None


def _why_no_place(state: State, job: Job) -> str | None:
    node, needs = job.node, job.needs
    if job.teardown or not (needs.workers or needs.hosts or needs.labels or node.placement.required):
        return None
    if any(not w.retiring and demand.might_run(state, w, job) for w in node.pool.workers.values()):
        return None
    location = eligibility.location_for(state, job)
    if location is None:
        return f"no worker meets its placement ({eligibility.describe(node)}), and no new one could"
    # A host with some label may yet be added by a cluster autoscaler; one with a given name will not.
    if eligibility.hosts_at(state, location) == [] and (
        location.hosts or not _may_grow_hosts(node.pool, needs.labels)
    ):
        return f"no host meets its placement ({eligibility.describe(node)})"
    return None


def _may_grow_hosts(pool: Pool, labels: tuple[tuple[str, str], ...]) -> bool:
    return bool(labels) and all(
        value in (pool.selector.get(key), pool.labels.get(key)) for key, value in labels
    )


def _why_gang_cannot_fit(state: State, job: Job) -> str | None:
    node, pool, gang = job.node, job.node.pool, job.node.task.gang
    if gang is None or job.teardown or not pool.spec.max_workers:
        return None
    each = 1 if gang.spread else capacity.copies_in_new_worker(pool, job.needs)
    bounds = [(pool.spec.max_workers * each, f"WorkerPool {pool.key.name!r} can seat")]
    if node.run.control.parallelism:
        bounds.append((node.run.control.parallelism, "spec.parallelism allows"))
    location = eligibility.location_for(state, job)
    hosts = eligibility.hosts_at(state, location) if location else None
    if location is None:
        able = (w for w in pool.workers.values() if not w.retiring and demand.might_run(state, w, job))
        chosen = gangs.choose_workers(
            state, job, able, lambda worker: capacity.copies_when_empty(worker, job.needs)
        )
        bounds.append((len(chosen), "the workers that its placement allows can seat"))
    # Unless its hosts are named, a cluster autoscaler may bring more.
    if gang.spread not in (None, "worker") and location and location.hosts and hosts and state.hosts:
        domains = {
            host if gang.spread == "host" else state.hosts[host].get(gang.spread or "") for host in hosts
        }
        bounds.append(
            (len(domains - {None}), f"spread over {gang.spread!r}, the hosts that it names can seat")
        )
    most, what = min(bounds)
    return f"the gang has {gang.size} members, and {what} only {most}" if most < gang.size else None


def _has_suitable_workers(state: State, job: Job) -> bool:
    """Whether enough workers are up that could run a job, were they not busy."""
    pool, gang = job.node.pool, None if job.teardown else job.node.task.gang
    if job.needs.pod and not job.pod:
        return any(worker.dedicated and worker.has_connected for worker in pool.workers.values())
    up = (worker for worker in pool.workers.values() if worker.availability.ready or worker.assigned.held)
    able = (worker for worker in up if eligibility.why_ineligible(state, worker, job) is None)
    if gang:
        chosen = gangs.choose_workers(
            state, job, able, lambda worker: capacity.copies_when_empty(worker, job.needs)
        )
        return len(chosen) == gang.size or _is_full_and_busy(pool)
    return any(able) or _is_full_and_busy(pool)


def _is_full_and_busy(pool: Pool) -> bool:
    """Whether the pool is at `maxWorkers` and working, so that waiting is to be expected."""
    shared = [worker for worker in pool.workers.values() if not worker.dedicated]
    full = len(shared) >= pool.spec.max_workers and all(worker.has_connected for worker in shared)
    return full and any(worker.assigned.held for worker in shared)
