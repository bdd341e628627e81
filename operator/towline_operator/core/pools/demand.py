"""How many workers a pool needs, and where."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter

from towline_operator.core.inputs import definitions
from towline_operator.core.jobs import gangs
from towline_operator.core.model.commands import Location, Spread
from towline_operator.core.model.job import Job, Needs
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.pools import stealing
from towline_operator.core.queue import capacity, eligibility, estimates, holds, queues

_KIND = attrgetter("node", "needs", "state", "pending_steal")  # the same for most of a queue of items
_SLACK = 1e-6


@dataclass(slots=True)
class GangDemand:
    """The workers that one gang lacks. They are created together, as a pod group."""

    prefix: str  # of the group's name
    count: int
    location: Location
    spread: Spread | None
    gated: list[Worker]  # its present group, which is too small


@dataclass(slots=True)
class Demand:
    needed: set[Worker] = field(default_factory=set)  # of the workers that it has
    missing: list[Location] = field(default_factory=list)  # one for each that it lacks
    gangs: list[GangDemand] = field(default_factory=list)  # what gangs lack, besides


def _share(pool: Pool, needs: Needs) -> float:
    """The part of a worker that one such job takes."""
    return 1 / max(1, capacity.copies_in_new_worker(pool, needs))


def might_run(state: State, worker: Worker, job: Job) -> bool:
    """Whether a worker can run a job or, if it has no host yet, was started so that it could."""
    if worker.host or worker.has_connected:
        return eligibility.why_ineligible(state, worker, job) is None
    location = eligibility.location_for(state, job)
    return location is not None and location in (Location(), worker.location or location)


def _waiting(state: State, pool: Pool, supply: list[Worker]) -> list[tuple[Job, float]]:
    """Jobs that want a slot, each with how many like it there are."""
    waiting: list[tuple[Job, float]] = []
    running: Counter[Run] = Counter()
    for worker in pool.backlogged:
        first: dict[tuple[Run, Needs], Job] = {}
        alike: Counter[tuple[Run, Needs]] = Counter()
        for _, group in groupby(islice(worker.assigned.held.values(), worker.slots, None), _KIND):
            job, *others = group
            if job.state is JobState.SENT:
                running[job.node.run] -= 1 + len(others)
                first.setdefault(key := (job.node.run, job.needs), job)
                if not job.pending_steal and not stealing.why_not_stealable(job):
                    alike[key] += 1 + len(others)
        waiting += [(job, alike[key]) for key, job in first.items() if key in alike]
    waiting += [
        (queues.head(queue), queues.size(queue)) for queue in pool.queues.values() if not queue.needs.pod
    ]

    startup = pool.startup or state.config.worker_startup
    spare_seconds = sum(
        worker.slots * max(0.0, startup - _busy_seconds(state, worker))
        for worker in supply
        if worker.availability.ready
    )
    wanted = []
    for job, count in waiting:
        if holds.reason(job):
            continue
        run, gang = job.node.run, job.node.task.gang
        seconds = estimates.known_duration(state, job.node)
        if seconds is not None and job.needs == Needs(free_slot=job.needs.free_slot):
            done = min(
                count, spare_seconds // max(seconds, _SLACK)
            )  # these finish before a new pod could start
            count, spare_seconds = count - done, spare_seconds - done * seconds
        if run.control.parallelism:
            count = max(0, min(count, run.control.parallelism - run.share.taken - running[run]))
            running[run] += int(count) * (gang.size if gang else 1)
        if count:
            wanted.append((job, count))
    return wanted


def _busy_seconds(state: State, worker: Worker) -> float:
    running = islice(worker.assigned.held.values(), worker.slots)
    return sum(estimates.remaining(state, job) for job in running) / worker.slots


def assess(state: State, pool: Pool, supply: list[Worker]) -> Demand:
    """Work out which workers are needed and how many are missing.

    Ready ones are counted before starting ones.
    """
    supply = sorted(
        supply, key=lambda worker: (not worker.availability.ready, worker.host is None, -worker.last_needed)
    )
    demand = Demand({worker for worker in supply if worker.busy})
    spare = {
        worker: 1
        - sum(
            _share(pool, job.needs)
            for job in (*worker.assigned.held.values(), *worker.assigned.incoming)[: worker.slots]
        )
        for worker in supply
    }
    spare = {worker: part for worker, part in spare.items() if part > _SLACK}
    lacking: dict[Location, float] = {}
    waiting = _waiting(state, pool, supply)
    for job, count in sorted(waiting, key=lambda each: each[0].needs == Needs()):  # jobs with needs go first
        if job.node.task.gang and not job.teardown:
            _assess_gang(state, job, supply, spare, demand)
            continue
        used, count = _take_spare(state, job, count, spare, gated=True)
        demand.needed.update(used)
        if count > 0 and (location := eligibility.location_for(state, job)) is not None:
            lacking[location] = lacking.get(location, 0.0) + count * _share(pool, job.needs)
    for location, workers in lacking.items():
        demand.missing += [location] * min(math.ceil(workers - _SLACK), pool.spec.max_workers)
    return demand


def _take_spare(
    state: State, job: Job, count: float, spare: dict[Worker, float], *, gated: bool
) -> tuple[list[Worker], float]:
    """Count jobs against the spare parts of workers. Returns the workers used, and the jobs left over."""
    share, used = _share(job.node.pool, job.needs), []
    for worker in list(spare):
        if count <= 0:
            break
        if worker.health.gated and (worker.group or not gated):
            continue
        if (taken := min(count, int(spare[worker] / share + _SLACK))) and might_run(state, worker, job):
            count -= taken
            used.append(worker)
            spare[worker] -= taken * share
            if spare[worker] < _SLACK:
                del spare[worker]
    return used, count


def _assess_gang(
    state: State, job: Job, supply: list[Worker], spare: dict[Worker, float], demand: Demand
) -> None:
    """A gang that waits for capacity keeps no idle worker, or two could each hold half of a quota for ever.

    For the same reason, in a full pool only the first gang that lacks workers keeps those that it has.
    Of gated pods it counts only on its own group, since any other may be admitted alone or never.
    """
    node, pool, gang = job.node, job.node.pool, job.node.task.gang
    assert gang
    prefix = f"gang-{definitions.fingerprint(node.run.ref.uid, node.task.name)[:16]}-"
    gated = [w for w in supply if w.health.gated and w.group and w.group.name.startswith(prefix)]
    if gang.spread:
        used, lacking, spread = _spread_over(state, job, [w for w in supply if not w.health.gated])
    else:
        used, members = _take_spare(state, job, gang.size, spare, gated=False)
        lacking, spread = math.ceil(members * _share(pool, job.needs) - _SLACK), None
    is_behind_another = demand.gangs and len(supply) >= pool.spec.max_workers
    if not lacking or not (gated or pool.over_quota_at or is_behind_another):
        demand.needed.update(used)
    if lacking:
        demand.needed.update(gated)
    if lacking > len(gated) and (location := eligibility.location_for(state, job)) is not None:
        demand.gangs.append(GangDemand(prefix, lacking, location, spread, gated))


def _spread_over(state: State, job: Job, supply: list[Worker]) -> tuple[list[Worker], int, Spread | None]:
    """The workers that a spread gang counts on, how many more it needs, and how those must keep apart."""
    gang = job.node.task.gang
    assert gang and gang.spread
    able = [worker for worker in supply if might_run(state, worker, job)]
    able.sort(key=lambda worker: worker.load >= worker.slots)
    chosen = gangs.choose_workers(state, job, able, lambda _: 1)
    unscheduled = [worker for worker in supply if worker.host is None and not worker.has_connected]
    if gang.spread == "worker":
        return chosen + unscheduled, gang.size - sum(worker.load < worker.slots for worker in chosen), None
    # An unscheduled pod may yet land where the gang needs it.
    lacking = 0 if unscheduled else gang.size - len(chosen)
    return chosen + unscheduled, lacking, Spread(gang.spread, tuple(sorted(worker.name for worker in able)))


def upcoming(state: State, pool: Pool) -> int:
    """The workers that the next stages of running graphs will want, if that is soon enough to wait for."""
    horizon = pool.spec.idle_timeout + 2 * (pool.startup or state.config.worker_startup)
    nodes = set()
    for each in {other for run in pool.runs for other in run.pools}:
        for job in (job for worker in each.workers.values() for job in worker.assigned.held.values()):
            if estimates.remaining(state, job) < horizon:
                nodes.add(job.node)
    children = {child for node in nodes for child in node.children}
    groups = {child for child in children if child.vertex.is_group}
    children = (children - groups).union(*(group.children for group in groups))
    slots = sum(
        math.inf if child.task.has_items else 1
        for child in children
        if child.pool is pool and child.flow.unmet and not child.task.only_waits
    )
    return math.ceil(min(slots / pool.spec.slots, pool.spec.max_workers))


def pins(pool: Pool) -> list[set[str | None]]:
    """For each unfinished task that names workers or must be with another, those on which it may run."""
    found: list[set[str | None]] = []
    for node in (node for run in pool.runs for node in run.tasks if not node.progress.outcome):
        rule, relations = node.task.placement.required, node.placement.required
        own: list[set[str | None]] = [set(rule.workers)] if rule else []
        own += (
            eligibility.places(node, each) for each in relations if each.together and each.scope == "worker"
        )
        if own := [each for each in own if each]:
            found.append(set.intersection(*own) or set.union(*own))
    return found


def pinned_workers(pool: Pool) -> set[str | None]:
    return set().union(*pins(pool))
