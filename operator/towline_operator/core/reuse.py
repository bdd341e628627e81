"""Outcomes that need not be worked for: those of the Dispatch that is retried, and those in the cache."""

from collections.abc import Iterator

from towline.resources.node import NodePhase, Record
from towline_operator.core import children, keys, lanes, progress, results
from towline_operator.core.events import LookedUp
from towline_operator.core.state import Job, Node, State, Step

_KEPT = ("result", "parts", "files", "child", "key", "worker", "host", "started_at", "finished_at")


def _as_reused(record: Record, source: str) -> Record:
    kept = {name: getattr(record, name) for name in _KEPT}
    return Record(phase=NodePhase.SUCCEEDED, reused_from=record.reused_from or source, **kept)


def _is_reusable(node: Node) -> bool:
    return node.task.name in node.run.previous and node.task.run_if == "succeeded" and not node.task.service


def _companions_succeeded(node: Node) -> bool:
    """Tasks that must run in one place are reused all or none, since that place may be gone."""
    companions = (other for relation in node.required if relation.together for other in relation.others)
    return all(any(record.is_good for _, record in other.earlier(None)) for other in companions)


def _matching(node: Node, index: int | None) -> Iterator[tuple[str, Record]]:
    key = keys.of_job(node, index)
    for source, record in node.earlier(index) if _companions_succeeded(node) else ():
        if record.key == key and (record.result is None or results.has_parts(node, index, record)):
            yield source, record


def take_earlier_outcomes(state: State, node: Node) -> None:
    """Call for a node that has just opened."""
    if not _is_reusable(node) or node.followed:
        return
    if node.items and node.task.for_each is not None:
        for index, result in enumerate(node.items.results):
            if result is None and index not in node.jobs:
                take(state, node, index)
    elif not node.task.has_items and not node.jobs:
        take(state, node, None)
    elif node.task.gang and not node.jobs and node.items and not node.items.succeeded:
        found = [next(_matching(node, rank), None) for rank in range(len(node.items.results))]
        if all(each and each[1].phase is NodePhase.SUCCEEDED for each in found):
            for rank in range(len(found)):
                take(state, node, rank)


def take(state: State, node: Node, index: int | None) -> bool:
    """Give a job that does not exist yet its earlier outcome, or else the workflow that it had returned."""
    found = list(_matching(node, index)) if _is_reusable(node) else []
    if done := next((each for each in found if each[1].phase is NodePhase.SUCCEEDED), None):
        progress.conclude(state, Job(node, index), _as_reused(done[1], done[0]))
        return True
    if found and (node.services or any(keys.services_above(state, node.run))):
        return False  # the workflow that it returned may hold an address that is no more
    if begun := next((record for _, record in found if record.child), None):
        assert begun.child
        job = node.jobs[index] = Job(node, index)
        record = Record(phase=NodePhase.RUNNING, key=begun.key, files=begun.files, started_at=state.now)
        children.delegate(state, job, record, begun.child.spec)
        return True
    return False


def looked_up(state: State, event: LookedUp) -> None:
    run = state.runs.get(event.uid)
    job = run.nodes[event.node_id].jobs.get(event.index) if run else None
    if job is None or job.step is not Step.LOOKING:
        return
    node = job.node
    if event.record is None or not results.has_parts(node, job.index, event.record):
        lanes.enqueue(state, job)
        return
    record = _as_reused(event.record, "the cache")
    record.key, record.child = keys.of_job(node, job.index), None
    lanes.dequeue(state, job)
    progress.conclude(state, job, record)
