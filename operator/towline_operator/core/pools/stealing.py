"""Work stealing: moves unstarted jobs out of workers' queues when they would finish sooner elsewhere.

A thief is a worker with a free slot, and a victim is one with jobs that wait. The operator asks the victim to
give a job up, and moves the job only after the victim answers that it has not started. `_steal_order` says
which job moves first.
"""

import math
from collections import Counter
from itertools import islice
from typing import NamedTuple

from towline.protocol import wire
from towline_operator.core.jobs import assignments, attempts, setups
from towline_operator.core.model.job import Job, PendingSteal
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker
from towline_operator.core.queue import capacity, eligibility, estimates, holds, queues
from towline_operator.core.telemetry import timeline

LATENCY = 0.005  # seconds to revoke a job, hear the answer and assign it again
ANSWER_SECONDS = 1.0  # how long a thief keeps a slot for a victim that does not answer
_WORKERS_PER_EVENT = 16  # the most victims, and thieves, considered between ticks; a tick considers all
_THIEVES_PER_JOB = 16  # the most compared for a job with no stored inputs or preferred placement


class Candidate(NamedTuple):
    order: tuple[int, float, queues.Rank]
    job: Job
    wait: float  # seconds until it would start on its present worker


def why_not_stealable(job: Job) -> str | None:
    """Why a job that waits on a worker may not move at all."""
    if not job.node.pool.spec.stealing:
        return "stealing is off in its pool"
    return None if job.node.task.stealable else "it is not stealable"


def _movable(job: Job) -> bool:
    return job.state is JobState.SENT and not (
        job.pending_steal or job.cancelled or job.needs.free_slot or why_not_stealable(job)
    )


def _may_take(state: State, thief: Worker, job: Job) -> bool:
    return (
        thief.availability.ready
        and holds.reason(job) is None
        and holds.allows_move(job, thief)
        and setups.is_prepared(thief, job)
        and eligibility.why_ineligible(state, thief, job) is None
        and not (thief.assigned.held and next(iter(thief.assigned.held.values())).needs.alone)
    )


def gain(state: State, job: Job, wait: float, thief: Worker) -> float:
    """How much sooner a job would finish on a thief."""
    here = wait + estimates.transfer(state, job.worker, job)
    return here - (LATENCY + estimates.wait(state, thief) + estimates.transfer(state, thief, job))


def _steal_order(state: State, job: Job, thieves: list[Worker]) -> tuple[int, float, queues.Rank]:
    """A job's sort key; the lowest is stolen first.

    Higher priority comes first, then more run time for each second of fetching inputs, then the order of the
    pool's queue.
    """
    node = job.node
    transfer = min(estimates.transfer(state, thief, job) for thief in thieves) if job.objects else 0
    ratio = estimates.duration(state, node) / transfer if transfer else math.inf
    return -node.priority, -ratio, queues.rank(job)


def _candidates(state: State, victims: list[Worker], thieves: list[Worker]) -> list[Candidate]:
    """The jobs that wait on the victims and may move, in the order in which to steal them."""
    found = []
    for victim in victims:
        for job, wait in islice(
            estimates.starts(state, victim), max(0, victim.slots - len(victim.assigned.superseded)), None
        ):
            if job.worker is victim and _movable(job):
                found.append(Candidate(_steal_order(state, job, thieves), job, wait))
    return sorted(found, key=lambda candidate: candidate.order)


def _queue_has_better_job(state: State, pool: Pool, thief: Worker, job: Job, sooner: float) -> bool:
    """Whether the pool's queue has something better for the thief's slot."""
    for queue in pool.queues.values():
        head, run = queues.head(queue), queue.run
        if holds.allowance(head) < 1 or not _may_take(state, thief, head):
            continue
        awaits_members = head.node.task.run_on and head.node.progress.items is None
        if head.node.task.gang or awaits_members or capacity.copies_now(thief, head.needs) < 1:
            continue
        ahead = (
            queues.rank(head) < queues.rank(job)
            if run is job.node.run
            else run.share.held < job.node.run.share.held - 1
        )
        if ahead or sooner < capacity.SHORT_SECONDS:
            return True
    return False


def steal(state: State, pool: Pool, *, thorough: bool) -> None:
    """Let workers with a free slot (thieves) take jobs that wait in the queues of others (victims).

    With `thorough`, as on a tick, every worker is considered.
    """
    if not (pool.free and pool.backlogged and pool.spec.stealing):
        return
    least = 2 * capacity.SHORT_SECONDS if pool.queues else LATENCY
    victims = list(pool.backlogged if thorough else islice(pool.backlogged, _WORKERS_PER_EVENT))
    victims = [victim for victim in victims if estimates.wait(state, victim) > least]
    if not victims:
        return
    reserved = {worker for queue in pool.blocked for worker in queue.reserved}
    free = (worker for worker in pool.free if worker not in reserved and not worker.dedicated)
    thieves = list(free if thorough else islice(free, _WORKERS_PER_EVENT))
    if not thieves:
        return
    relieved: Counter[Worker] = Counter()
    for _, job, wait in _candidates(state, victims, thieves):
        victim = job.worker
        assert victim
        wait -= relieved[victim] * job.cost / victim.slots
        if wait <= LATENCY and not job.objects:
            continue
        allowed = (thief for thief in thieves if _has_room(thief, job) and _may_take(state, thief, job))
        selective = job.objects or job.node.task.placement.preferred
        able = list(allowed if selective else islice(allowed, _THIEVES_PER_JOB))
        if not able:
            for thief in (each for each in thieves if not eligibility.why_ineligible(state, each, job)):
                if not setups.is_prepared(thief, job):
                    setups.prepare_for(state, [thief], job, 1)
            continue
        sooner, _, thief = max(
            (
                (gain(state, job, wait, each), eligibility.preference(state, each, job.node), each)
                for each in able
            ),
            key=lambda option: (option[0], option[1], -option[2].load),
        )
        if sooner > 0 and not _queue_has_better_job(state, pool, thief, job, sooner):
            arrived = "had a free slot" if thief.assigned.has_worked else "became ready"
            _revoke(
                state,
                job,
                thief,
                f"{thief.name} {arrived} while this waited behind other work on {victim.name}",
            )
            relieved[victim] += 1
            if thief not in pool.free and not capacity.has_queue_room(thief):
                thieves.remove(thief)
            if not thieves:
                return


def _has_room(thief: Worker, job: Job) -> bool:
    """Whether a thief has room: a free slot or, for short jobs, its queue, which saves a round trip each."""
    if thief.load < thief.slots:
        return capacity.copies_now(thief, job.needs) > 0
    return thief.assigned.work + job.cost < capacity.SHORT_SECONDS * thief.slots and capacity.has_queue_room(
        thief
    )


def reclaim(state: State, pool: Pool) -> None:
    """Take back jobs that sit behind a long task while later ones start elsewhere.

    Other workers keep their queues full, so they would never have the free slot that a steal needs.
    """
    for victim in list(pool.backlogged):
        jobs = list(victim.assigned.held.values())
        for job in jobs[victim.slots :]:
            if job.pending_steal and state.now - job.pending_steal.asked_at > ANSWER_SECONDS:
                assignments.release_thief(state, job)
            if (
                job.node.run.control.paused
                and job.state is JobState.SENT
                and not (job.pending_steal or job.cancelled or job.teardown)
            ):
                _revoke(state, job, None, "the Dispatch was suspended")
        if not pool.queues or any(job.state is not JobState.RUNNING for job in jobs[: victim.slots]):
            continue
        wait = min((estimates.remaining(state, job) for job in jobs[: victim.slots]), default=0.0)
        for job in jobs[victim.slots :]:
            elsewhere = 2 * estimates.duration(state, job.node) + estimates.transfer(state, None, job)
            overtaken = job.sequence < pool.last_started and wait > elsewhere + capacity.SHORT_SECONDS
            if overtaken and _movable(job) and _would_finish_sooner_elsewhere(state, job, wait):
                assignments.stop_prefetching(victim)
                _revoke(
                    state,
                    job,
                    None,
                    f"later tasks started while this waited behind a long one on {victim.name}",
                )
        capacity.reindex(state, victim)


def _would_finish_sooner_elsewhere(state: State, job: Job, wait: float) -> bool:
    others = (worker for worker in job.node.pool.workers.values() if worker is not job.worker)
    return any(_may_take(state, worker, job) and gain(state, job, wait / 2, worker) > 0 for worker in others)


def _revoke(state: State, job: Job, thief: Worker | None, reason: str) -> None:
    """Ask a job's worker to give it up. With no `thief` the job goes back to the pool's queue."""
    assert job.worker and job.assignment
    job.pending_steal = PendingSteal(job.worker.name, reason, state.now, thief)
    timeline.add_event(state, job, "StealAsked", reason)
    state.send(job.worker, wire.Revoke([job.assignment]))
    if thief:
        assignments.reserve_thief(state, job, thief)


def withdraw(state: State, job: Job) -> None:
    """Take back a job that its client has cancelled, unless it has started."""
    job.withdrawn = True
    if not job.pending_steal:
        _revoke(state, job, None, "its client has cancelled it")


def released(state: State, job: Job) -> None:
    """Requeue a job that its worker has given up, and assign it to the thief if there is one."""
    victim, thief = job.worker, job.pending_steal and job.pending_steal.thief
    assert victim
    victim.pool.metrics.steals["moved"] += job.pending_steal is not None and not job.withdrawn
    attempts.returned(state, job, f"{victim.name} handed it back")
    if thief and job.state is JobState.QUEUED and _may_take(state, thief, job):
        assignments.assign(state, job, thief)
