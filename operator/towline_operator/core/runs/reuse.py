"""Reuses outcomes from the Dispatch that is retried, and from the cache.

The operator never contacts a user's URL. So a task that reads or publishes one goes to a worker even so, with
its earlier outcomes, and the worker reports one of those if the objects have not changed.
"""

from collections.abc import Iterator

from towline.graph import Graph
from towline.protocol import wire
from towline.resources.node import NodePhase, Record
from towline_operator.core.inputs import cache_keys, results, retry_keys
from towline_operator.core.jobs import children, progress
from towline_operator.core.model.events import DAMAGED, LookedUp
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import Node
from towline_operator.core.model.state import State
from towline_operator.core.queue import queues
from towline_operator.core.telemetry import timeline

_KEPT = ("result", "parts", "files", "child", "key", "worker", "host", "started_at", "finished_at")


def _as_reused(record: Record, source: str) -> Record:
    kept = {name: getattr(record, name) for name in _KEPT}
    return Record(phase=NodePhase.SUCCEEDED, reused_from=record.reused_from or source, **kept)


def note_refreshed(graph: Graph, node: Node) -> None:
    """Call for parents first. A task that merely follows a refreshed one may depend on its work."""
    node.flow.follows_refreshed = bool(graph.spec.refresh) and any(
        parent.flow.follows_refreshed or (not parent.vertex.is_group and graph.refreshes(parent.task))
        for parent in retry_keys.followed_by(node)
    )


def _must_rerun(node: Node) -> bool:
    return node.flow.follows_refreshed or cache_keys.is_refreshed(node)


def _is_reusable(node: Node) -> bool:
    if node.vertex.is_open:
        return False  # the same index may be another item in each run
    return node.task.name in node.run.previous and node.task.run_if == "succeeded" and not node.task.service


def _companions_succeeded(node: Node) -> bool:
    """Tasks that must run in one place are reused all or none, since that place may be gone."""
    companions = (
        other for relation in node.placement.required if relation.together for other in relation.others
    )
    return all(
        not _must_rerun(other)
        and any(each.is_good and each.key != DAMAGED for _, each in other.earlier(None))
        for other in companions
    )


def _matching(node: Node, index: int | None, fingerprint: str | None = None) -> Iterator[tuple[str, Record]]:
    for source, record in (
        node.earlier(index) if _companions_succeeded(node) and not _must_rerun(node) else ()
    ):
        if record.versions == retry_keys.OF_APPROVAL:
            continue
        key = retry_keys.of_job(node, index, fingerprint, record.versions)
        if record.key == key and (record.result is None or results.has_parts(node, index, record)):
            yield source, record


def _why_not_reused(node: Node, index: int | None, fingerprint: str | None) -> str | None:
    """Why a retry does not reuse a job's earlier success. None if it had none."""
    succeeded = (each for each in node.earlier(index) if each[1].phase is NodePhase.SUCCEEDED)
    source, record = next(succeeded, (None, None))
    if record is None:
        return None
    if _must_rerun(node):
        reason = "it is refreshed" if cache_keys.is_refreshed(node) else "it follows a task that is refreshed"
    elif record.key == DAMAGED:
        reason = "its outcome there is damaged, or has lost an object"
    elif not _companions_succeeded(node):
        reason = "a task with which it must share a place runs again"
    elif record.versions == retry_keys.OF_CHILD:
        reason = "the workflow that it returned uses URLs, which its tasks check again"
    elif record.versions == retry_keys.OF_APPROVAL:
        reason = "the workflow that it returned has an approval, which is asked for again"
    elif record.key == retry_keys.of_job(node, index, fingerprint, record.versions):
        reason = "its outcome there lacks a part that this run picks"
    elif retry_keys.takes_paths(node, index) and fingerprint is None:
        reason = "it takes a Path, whose files cannot be checked"
    else:
        files = ", the files at its Paths" * retry_keys.takes_paths(node, index)
        reason = f"its code, its inputs{files} or a task that it follows has changed"
    return f"not reused from {source}: {reason}"


def take_earlier_outcomes(state: State, node: Node) -> None:
    """Give a node that has just been released what the retried Dispatch recorded for it."""
    if not _is_reusable(node) or node.followed:
        return
    if node.progress.items and node.task.for_each is not None:
        for index, result in enumerate(node.progress.items.results):
            if result is None and index not in node.jobs:
                take(state, node, index)
    elif not node.task.has_items and not node.jobs:
        take(state, node, None)
    elif node.task.gang and not node.jobs and node.progress.items and not node.progress.items.succeeded:
        found = [next(_matching(node, rank), None) for rank in range(len(node.progress.items.results))]
        if all(each and each[1].phase is NodePhase.SUCCEEDED for each in found):
            for rank in range(len(found)):
                take(state, node, rank)


def take(state: State, node: Node, index: int | None) -> bool:
    """Give a job that does not exist yet its earlier outcome, or else the workflow that it had returned."""
    if not _is_reusable(node) or node.vertex.uses_urls or cache_keys.needs_fingerprint(state, node, index):
        return False
    return _take(state, Job(node, index))


def _take(state: State, job: Job) -> bool:
    node = job.node
    found = list(_matching(node, job.index, job.fingerprint))
    if done := next((each for each in found if each[1].phase is NodePhase.SUCCEEDED), None):
        timeline.note_reuse(node, f"reused: {done[0]} had the same code and inputs")
        queues.dequeue(state, job)
        progress.finish_job(state, job, _as_reused(done[1], done[0]))
        return True
    timeline.note_reuse(node, _why_not_reused(node, job.index, job.fingerprint))
    if found and (node.progress.services or any(retry_keys.services_above(state, node.run))):
        return False  # the workflow that it returned may hold a service's old address
    if begun := next((record for _, record in found if record.child), None):
        assert begun.child
        queues.dequeue(state, job)
        node.add_job(job)
        record = Record(phase=NodePhase.RUNNING, key=begun.key, files=begun.files, started_at=state.now)
        children.delegate(state, job, record, begun.child.spec)
        return True
    return False


def looked_up(state: State, event: LookedUp) -> None:
    """Finish a job with the cache's outcome, or queue it after a miss."""
    run = state.runs.get(event.uid)
    job = run.nodes[event.node_id].jobs.get(event.index) if run else None
    if job is None or job.state is not JobState.CHECKING_CACHE:
        return
    node, (cached, job.fingerprint, reason, ahead) = job.node, event.finding
    if node.progress.items and ahead:
        node.progress.items.fingerprints = ahead
    if cached and not results.has_parts(node, job.index, cached):
        cached, reason = None, "cache miss: its entry lacks a part that this run picks"
    if node.vertex.uses_urls:
        _leave_to_worker(state, job, cached, reason)
        return
    if _is_reusable(node) and cache_keys.needs_fingerprint(state, node, job.index) and _take(state, job):
        return
    timeline.note_reuse(node, reason if cache_keys.is_cached(node) else None)
    if cached is None:
        queues.enqueue(state, job)
        return
    record = _as_reused(cached, "the cache")
    record.key, record.child = retry_keys.of_job(node, job.index, job.fingerprint), None
    queues.dequeue(state, job)
    progress.finish_job(state, job, record)


def _leave_to_worker(state: State, job: Job, cached: Record | None, reason: str | None) -> None:
    node = job.node
    earlier = _matching(node, job.index, job.fingerprint) if _is_reusable(node) else ()
    found = [each for each in earlier if each[1].phase is NodePhase.SUCCEEDED][:1]
    if _is_reusable(node) and not found:
        timeline.note_reuse(node, _why_not_reused(node, job.index, job.fingerprint))
    if cached:
        found.append(("the cache", cached))
    elif cache_keys.is_cached(node):
        timeline.note_reuse(node, reason)
    job.reusable = tuple(
        wire.Reusable(
            each.reused_from or source, each.versions, each.result, each.parts or {}, each.files or {}
        )
        for source, each in found
        if each.result is not None
    )
    queues.enqueue(state, job)
