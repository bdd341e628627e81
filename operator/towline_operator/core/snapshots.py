"""Reads the state into plain data: the numbers from which the metrics are made, and the items that run."""

from collections import Counter

from towline.resources.dispatch import DispatchPhase
from towline.resources.node import Record
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.metrics import PoolSnapshot, Snapshot
from towline_operator.core.model.pool import Pool
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import LinkState, Worker
from towline_operator.core.persistence import statuses
from towline_operator.core.queue import queues
from towline_operator.core.telemetry import timeline

PRIVATE = "(private)"  # stands for all the pools that Dispatches of a namespace have to themselves


def take(state: State) -> Snapshot:
    runs = state.runs.values()
    pools: dict[tuple[str, ...], PoolSnapshot] = {
        (namespace, PRIVATE): PoolSnapshot(each) for namespace, each in state.metrics.private.items()
    }
    for pool in state.pools.values():
        if pool.missing_since is None:
            key = (pool.key.namespace, PRIVATE if pool.private else pool.key.name)
            _add(pools.setdefault(key, PoolSnapshot(pool.metrics)), pool)
    return Snapshot(
        live=Counter(DispatchPhase.SUSPENDED if run.control.paused else run.status.phase for run in runs),
        finished=state.metrics.dispatches,
        pools=pools,
        writes_in_flight=state.writes,
        write_backlog=sum(len(run.writes.due_nodes) + len(run.writes.awaited_nodes) for run in runs),
    )


def running_items(run: Run) -> dict[str, dict[int, Record]]:
    """By task and index. It looks only at what workers hold, however many items wait."""
    found: dict[str, dict[int, Record]] = {}
    for worker in (each for pool in run.pools for each in pool.workers.values()):
        for job in worker.assigned.held.values():
            if job.node.run is run and job.index is not None and job.state is JobState.RUNNING:
                record = statuses.record_of(job).model_copy(update={"arrival": timeline.arrival_of(worker)})
                found.setdefault(job.node.task.name, {})[job.index] = record
    return found


def _add(snapshot: PoolSnapshot, pool: Pool) -> None:
    snapshot.queued += sum(map(queues.size, pool.queues.values()))
    snapshot.max_workers += pool.spec.max_workers
    snapshot.healthy &= not statuses.pool_problem(pool)
    for worker in pool.workers.values():
        held = len(worker.assigned.held)
        snapshot.queued += max(0, held - worker.slots)
        snapshot.slots += worker.slots if worker.availability.ready or held else 0
        snapshot.busy_slots += min(held, worker.slots)
        snapshot.workers[_state_of(worker)] += 1


def _state_of(worker: Worker) -> str:
    if worker.retiring:
        return "retiring"
    if worker.health.link in (LinkState.UNREPORTED, LinkState.DISCONNECTED):
        return "disconnected"
    return "busy" if worker.assigned.held else "idle" if worker.availability.ready else "starting"
