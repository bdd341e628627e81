"""`forEach: {open: true}`: a client adds items while the run lasts. Each starts only once it is on record."""

from towline.protocol.open_items import Progress
from towline.resources.fields import format_duration
from towline.resources.node import Error, NodePhase
from towline_operator.core.jobs import attempts, progress
from towline_operator.core.model.commands import CancelDispatch, ItemsRecorded
from towline_operator.core.model.events import ItemsAdded, ItemsCancelled
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node, NodeWrite
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.pools import stealing
from towline_operator.core.queue import queues, throttles

MOST_UNFINISHED = 100_000  # beyond this, a client's items wait with the client
_UNSTARTED = (JobState.CHECKING_CACHE, JobState.THROTTLED, JobState.QUEUED)


def _find(state: State, uid: str, task: str) -> Node | None:
    run = state.runs.get(uid)
    return run.nodes[run.graph.ids[task]] if run and run.graph and task in run.graph.ids else None


def add(state: State, event: ItemsAdded) -> None:
    """Have the items written that are new. The client repeats those that are not taken."""
    node = _find(state, event.uid, event.task)
    if node is None or node.progress.stopping or node.progress.outcome or not node.run.added.open:
        return
    items = node.progress.items.open if node.progress.items else None
    if items is None or event.start > items.accepted:
        return
    if (
        node.writes.inherited
    ):  # a late write of the earlier operator may yet add items, until this one's lands
        recording.request_write(state, node)
    is_full = len(items.unfinished) + items.accepted - items.total >= MOST_UNFINISHED
    if not is_full and (new := event.items[items.accepted - event.start :]):
        items.accepted += len(new)
        recording.request_write(state, node).added += new


def written(state: State, node: Node, write: NodeWrite) -> None:
    """Queue the items that a write has committed, and tell the client."""
    items = node.progress.items
    assert items and items.open is not None and write.status and write.status.items
    if write.added:
        progress.add_items(state, node, write.added, write.status.items.batch)
        if items.next_job is None and not node.progress.outcome:
            queues.enqueue_next_item(state, node)
    state.commands.append(ItemsRecorded(node.run.ref.uid, node.task.name, write.segment))


def cancel(state: State, event: ItemsCancelled) -> None:
    """Cancel the items that have not started. A worker that holds one is asked to give it up first."""
    node = _find(state, event.uid, event.task)
    items = node and node.progress.items
    if not (node and items) or items.open is None or node.progress.stopping or node.progress.outcome:
        return
    if node.pool.unreported or not state.opened:
        return  # a worker may be running any of them; the client asks again
    for index in sorted(event.indexes, reverse=True):  # so that none is queued only to be cancelled next
        if index not in items.open.unfinished:
            continue
        job = node.jobs.get(index) or node.add_job(Job(node, index))
        if job.attempt > 1 or job.teardown:
            continue
        if job.state is JobState.SENT:
            stealing.withdraw(state, job)
        elif job.state is JobState.NEW or job.state in _UNSTARTED:
            queues.dequeue(state, job)
            throttles.release(state, job)
            attempts.withdrawn(state, job)


def close(state: State, run: Run) -> None:
    for node in run.tasks:
        if node.vertex.is_open and node.progress.items:
            progress.end_if_done(state, node)


def progress_of(state: State, uid: str, task: str, token: str | None = None, *, running: bool) -> Progress:
    """What is on record of a task's items and, if asked for, which of them have started."""
    node = _find(state, uid, task)
    if node is None:
        return Progress(ended=uid in state.finished or uid in state.gone)
    if node.flow.recorded or not node.vertex.is_open:
        return Progress(ended=True)
    items = node.progress.items
    if items is None or items.open is None or node.phase is NodePhase.WAITING:
        return Progress()
    # Until the core has seen a new client's token, items of the client before may still be on their way here.
    is_settled = token == node.run.control.client_token and node.writes.inherited is None
    found = Progress(
        is_settled and items.open.accepted == items.open.total, False, items.open.total, items.open.batch
    )
    found.segment = items.segment
    if running:
        found.running = [job.index or 0 for job in node.jobs.values() if _has_started(job)]
    return found


def _has_started(job: Job) -> bool:
    return job.state in (JobState.RUNNING, JobState.WAITING_FOR_CHILD) or job.attempt > 1


def client_seen(state: State, uid: str) -> None:
    if run := state.runs.get(uid):
        run.control.client_silence = 0.0


def count_silence(state: State, run: Run, elapsed: float) -> None:
    """Apply `spec.clientTimeout`. Only time in which the client could have reached the operator counts."""
    limit = run.control.client_timeout
    if limit is None or not state.accepting or run.control.cancel or run.spec.get("open") is not True:
        return
    before, run.control.client_silence = run.control.client_silence, run.control.client_silence + elapsed
    if before <= limit < run.control.client_silence:
        message = f"its client was gone for {format_duration(limit)}"
        run.status.error = Error(reason="ClientGone", message=message)
        state.commands.append(CancelDispatch(run.ref))
