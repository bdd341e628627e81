"""Where an attempt's time went, for its record and for the metrics."""

from collections import Counter

from towline.protocol import limits, wire
from towline.resources.node import Arrival, Error, PastAttempt, Record, Stages, Steal, Usage
from towline_operator.core.model.commands import SHORTEST_STAGE
from towline_operator.core.model.events import StoredNode
from towline_operator.core.model.job import Job
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.model.worker import Worker

_PAST_MESSAGE_CHARS = 256
_OUTCOMES = {
    "WorkerLost": "lost",
    "OutOfMemory": "out_of_memory",
    "Timeout": "timeout",
    "Cancelled": "cancelled",
}


def waiting_since(job: Job, started: float) -> float:
    """When the present attempt could have started. A pause before a retry is no part of its wait."""
    since = job.queued_at or job.node.history.queued_at or started
    if job.history:
        since = max(job.history[-1].finished_at, job.requeued_at)
    return min(since, started)


def note_start(job: Job, started: float) -> None:
    """Correct the time of queueing for a job that started before this operator queued it."""
    node = job.node
    if node.history.queued_at and node.history.queued_at > started:
        node.history.queued_at = started
    if job.queued_at and job.queued_at > started:
        job.queued_at = started


def measure(job: Job, outcome: wire.Outcome, error: Error | None) -> None:
    """Add an ended attempt to its pool's metrics."""
    metrics = job.node.pool.metrics
    metrics.attempts[_OUTCOMES.get(error.reason, "failed") if error else "succeeded"] += 1
    metrics.waits.observe(outcome.started - waiting_since(job, outcome.started))
    metrics.durations.observe(max(0.0, outcome.ended - outcome.started))


def stages_of(outcome: wire.Outcome) -> Stages | None:
    spent = outcome.fetch_seconds, outcome.setup_seconds, outcome.teardown_seconds, outcome.store_seconds
    if max(spent) < SHORTEST_STAGE:
        return None
    # Rounded down, so that together they never exceed the attempt.
    fetch, setup, teardown, store = [
        int(each * 1e4) / 1e4 if each >= SHORTEST_STAGE else None for each in spent
    ]
    return Stages(fetch=fetch, setup=setup, teardown=teardown, store=store)


def usage_of(outcome: wire.Outcome) -> Usage | None:
    """None for figures that no process can have, which a status could not hold."""
    cpu, memory = outcome.cpu_seconds, outcome.peak_memory
    if cpu is None or not (0 <= cpu <= limits.SECONDS and 0 <= memory <= limits.QUANTITY):
        return None
    return Usage(cpu_seconds=round(cpu, 3), peak_memory=memory or None)


def arrival_of(worker: Worker) -> Arrival | None:
    if (ready := worker.health.ready_at) is None:
        return None
    return Arrival(requested_at=min(worker.created_at, ready), ready_at=ready, slots=worker.slots)


def with_worker_arrival(run: Run, worker: Worker, record: Record) -> Record:
    """Add when a worker arrived to the run's first final record from that worker."""
    if worker.name not in run.history.workers and worker.health.ready_at is not None:
        run.history.workers.add(worker.name)
        record.arrival = arrival_of(worker)
    return record


def add_to_history(job: Job, record: Record, error: Error) -> None:
    """Keep a summary of an attempt that is about to be retried."""
    assert record.finished_at is not None
    past = PastAttempt(
        attempt=job.attempt,
        worker=record.worker,
        started_at=record.started_at,
        finished_at=record.finished_at,
        reason=error.reason,
        message=limits.head(error.message, _PAST_MESSAGE_CHARS),
        usage=record.usage,
    )
    job.history = [*(job.history or ()), past][-limits.PAST_ATTEMPTS :]
    if record.arrival and record.worker:  # the record with the arrival will be replaced
        job.node.run.history.workers.discard(record.worker)


def add_event(state: State, job: Job, event: str, detail: str | None = None) -> None:
    """Add to `status.story` of a job's Node, which `towline explain` prints."""
    node = job.node
    if node.history.story is None:
        node.history.story = []
    node.history.story.append((state.now, event, detail, job.index))
    if len(node.history.story) > limits.STORY_ENTRIES:
        del node.history.story[1]  # the first entry stays


def note_queued(state: State, node: Node) -> None:
    node.history.queued_at, node.history.story = state.now, [(state.now, "Queued", None, None)]


def note_first_start(node: Node, at: float | None) -> None:
    node.history.started_at = node.history.started_at or at


def note_steal(node: Node, steal: Steal) -> None:
    node.history.steals = [*(node.history.steals or ()), steal][-limits.STEAL_ENTRIES :]


def note_reuse(node: Node, reason: str | None, jobs: int = 1) -> None:
    """Count why jobs did or did not take an earlier outcome. With no `jobs`, it holds for the whole node."""
    if reason:
        node.history.reuse = node.history.reuse or Counter()
        if reason in node.history.reuse or len(node.history.reuse) < limits.REUSE_ENTRIES:
            node.history.reuse[reason] += jobs


def restore(node: Node, stored: StoredNode) -> None:
    status = stored.status
    node.run.history.workers.update(
        each.worker for each in (status, *stored.items.values()) if each.arrival and each.worker
    )
    if not status.phase.terminal:
        node.history.queued_at, node.history.steals = status.queued_at, status.steals
        node.history.story = [(each.at, each.event, each.detail, each.index) for each in status.story or ()]


def free_memory(node: Node) -> None:
    node.history.story = node.history.steals = node.history.reuse = None
