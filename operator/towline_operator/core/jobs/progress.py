"""Creates a node's jobs, collects their outcomes, and ends or stops the node."""

from towline.protocol import limits
from towline.protocol.open_items import Item
from towline.resources.node import Error, Items, NodePhase, Record, Usage
from towline_operator.core.inputs import results, retry_keys
from towline_operator.core.jobs import assignments
from towline_operator.core.model.job import Job
from towline_operator.core.model.job_states import JobState
from towline_operator.core.model.node import ItemSet, Node
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.queue import eligibility, queues, throttles
from towline_operator.core.telemetry import notices


def set_items(node: Node, items: ItemSet) -> None:
    node.progress.items = items
    node.run.totals.items_total += len(items.results)
    if any(node.run.graph and node.run.graph.vertex(child).each == node.id for child in node.vertex.children):
        items.committed = {}


def add_items(state: State, node: Node, added: list[Item], batch: str | None) -> None:
    """Count the items that a write has added to an open forEach."""
    assert node.progress.items and node.progress.items.open is not None
    node.progress.items.open.commit(added, batch, state.now)
    node.run.totals.items_total += len(added)


def restore_open_items(node: Node, counts: Items, usage: Usage | None, unfinished: dict[int, Item]) -> None:
    """Take over an open forEach, of whose ended items only the counts are read."""
    items, totals = node.progress.items, node.run.totals
    assert items and items.open is not None
    items.open.total = items.open.accepted = counts.total
    items.open.batch, items.open.unfinished = counts.batch, unfinished
    items.succeeded, items.failed, items.skipped = counts.succeeded, counts.failed, counts.skipped
    items.reused, items.cursor = counts.reused or 0, items.open.oldest
    items.usage = usage
    totals.items_total += counts.total
    totals.items_finished += counts.total - len(unfinished)
    totals.items_failed += items.failed
    totals.items_skipped += items.skipped
    totals.items_reused += items.reused


def add_jobs(state: State, node: Node) -> None:
    """Queue each part of a released node that has neither a job nor an outcome."""
    if node.progress.outcome:
        return
    if node.progress.items is None:
        if not node.jobs:  # for `runOn`, this job stands in until the members are known
            queues.admit(state, node.add_job(Job(node, None)))
    elif node.task.for_each is None:
        for rank, result in enumerate(node.progress.items.results):
            if result is None and rank not in node.jobs:
                job = node.add_job(Job(node, rank))
                if rank == 0 or node.task.run_on:  # a gang's first member queues for all
                    queues.enqueue(state, job)
                else:
                    job.move_to(JobState.WAITING_FOR_GANG)
    elif not node.followed:
        queues.enqueue_next_item(state, node)
    end_if_done(state, node)


def count_item(node: Node, index: int, record: Record) -> None:
    """Add an ended item's record to its node's results and totals."""
    items = node.progress.items
    assert items
    items.results[index] = record.result or ""
    node.run.totals.items_finished += 1
    if record.phase is NodePhase.SUCCEEDED:
        items.succeeded += 1
        items.reused += record.reused_from is not None
        node.run.totals.items_reused += record.reused_from is not None
        items.uses_urls |= record.versions is not None
        if record.key and (record.versions or retry_keys.takes_paths(node, index)):
            items.key_sum += int(record.key, 16)
    elif record.phase is NodePhase.SKIPPED or (record.phase is NodePhase.CANCELLED and node.vertex.is_open):
        items.skipped += 1
        node.run.totals.items_skipped += 1
    else:
        items.failed += 1
        node.run.totals.items_failed += 1
        items.error = items.error or record.error
        if record.error and len(items.errors) < limits.FAILURES_SHOWN:
            items.errors.append(record.error)
    if record.usage:
        items.usage = _combined(items.usage, record.usage) if items.usage else record.usage
    if record.parts:
        items.parts[index] = record.parts
    if record.files and not node.vertex.is_open:
        items.files[index] = record.files
    eligibility.note_place(node, record)


def _combined(a: Usage, b: Usage) -> Usage:
    peak = max(a.peak_memory or 0, b.peak_memory or 0) or None
    return Usage.trusted(cpu_seconds=round(a.cpu_seconds + b.cpu_seconds, 3), peak_memory=peak)


def finish_job(state: State, job: Job, record: Record) -> None:
    """Give a job its final record, have that written, and end the node if it was the last."""
    node = job.node
    _forget(job)
    if record.phase is NodePhase.SUCCEEDED and not record.reused_from:
        recording.add_to_cache(state, job, record)
    if job.index is None:
        end(state, node, record)
        return
    if record.error and record.phase is NodePhase.FAILED:
        notices.failed(state, node.run, record.error)
    count_item(node, job.index, record)
    recording.record_job(state, job, record, soon=True)
    check_failures(state, node)
    end_if_done(state, node)


def _has_failed(node: Node) -> bool:
    items = node.progress.items
    return bool(items and items.failed and items.failed > node.task.failures_tolerated(len(items.results)))


def check_failures(state: State, node: Node) -> None:
    """Report that too many items have failed. The other items go on, unless the run has `failFast`."""
    run = node.run
    if node.progress.items and run.graph and _has_failed(node) and not node.progress.stopping:
        run.status.error = run.status.error or node.progress.items.error
        if run.graph.spec.fail_fast:
            stop(state, node, Record(phase=NodePhase.FAILED, error=node.progress.items.error))


def drop(state: State, job: Job) -> None:
    """Finish a job of a stopping node, with no outcome of its own."""
    _forget(job)
    end_if_done(state, job.node)


def _forget(job: Job) -> None:
    job.move_to(JobState.FINISHED)
    assignments.leave_pod(job)


def _awaits_items(node: Node) -> bool:
    added = node.progress.items.open if node.progress.items else None
    return added is not None and (node.run.added.open or added.accepted > added.total)


def end_if_done(state: State, node: Node) -> None:
    """Give a node its outcome if it has no job left, and will get none."""
    if node.jobs or node.progress.outcome:
        return
    items, followed = node.progress.items, node.followed
    if (
        items is None
        or node.unqueued_items
        or (followed and not followed.flow.recorded)
        or _awaits_items(node)
    ):
        if node.progress.stopping:
            end(state, node, node.progress.stopping)
    elif _has_failed(node):
        end(state, node, Record(phase=NodePhase.FAILED, error=items.error))
    elif followed and not followed.is_good and node.task.run_if == "succeeded":
        node.progress.message = limits.head(f"it follows {followed.task.name!r}, which did not succeed")
        end(state, node, node.progress.stopping or Record(phase=NodePhase.SKIPPED))
    else:
        node.progress.objects = []
        outcome = results.gather(node, node.progress.objects)
        outcome.key = retry_keys.of_all_items(node)
        outcome.versions = outcome.key if items.uses_urls else None
        if items.reused == len(items.results) > 0:
            outcome.reused_from = (node.run.graph and node.run.graph.spec.retry_of) or "the cache"
        end(state, node, outcome)


def end(state: State, node: Node, outcome: Record) -> None:
    """Set a node's outcome, and have it written."""
    if node.run.control.deleted:
        return
    outcome.finished_at = outcome.finished_at or state.now
    if (
        outcome.error
        and outcome.phase is NodePhase.FAILED
        and not (node.progress.items and node.progress.items.failed)
    ):
        notices.failed(state, node.run, outcome.error)
    set_outcome(node, outcome)
    recording.cancel_show_later(state, node)
    recording.request_write(state, node)


def set_outcome(node: Node, outcome: Record, item_errors: list[Error] | None = None) -> None:
    """`item_errors` are for a node that has ended under an earlier operator, and so has no `items`."""
    known, node.progress.outcome = node.progress.outcome, outcome
    node.set_phase(outcome.phase)
    node.run.totals.reused += (outcome.reused_from is not None) - bool(known and known.reused_from)
    eligibility.note_place(node, outcome)
    if node.task.approval or outcome.versions == retry_keys.OF_APPROVAL:
        node.run.status.has_approvals = True
    elif outcome.versions:
        node.run.status.uses_urls = True
    if not (outcome.is_good or node.vertex.notification):
        node.run.status.error = node.run.status.error or outcome.error
        if outcome.error and not known:
            errors = _errors(
                node, outcome.error, node.progress.items.errors if node.progress.items else item_errors or []
            )
            node.run.totals.errors += errors[: limits.FAILURES_SHOWN - len(node.run.totals.errors)]


def _errors(node: Node, error: Error, of_items: list[Error]) -> list[Error]:
    """A gang fails as one. Any other task has a failure for each item that failed."""
    others = [] if node.task.gang else [each for each in of_items if each.index != error.index]
    return sorted([error, *others], key=lambda each: -1 if each.index is None else each.index)


def set_message(node: Node, message: str | None) -> None:
    node.progress.message = message


def end_group(group: Node, outcome: Record) -> None:
    """A group has no jobs and no Node, so nothing is written."""
    group.progress.outcome = outcome


def free_memory(node: Node) -> None:
    """Call once a node's outcome is recorded. Its items stay only for a task that follows them."""
    node.progress.objects = None
    if node.progress.items and node.progress.items.committed is None:
        node.progress.items = None


def error_in(node: Node, reason: str, message: str) -> Error:
    return Error(reason=reason, message=limits.head(message), task=node.task.name)


def fail(state: State, node: Node, reason: str, message: str) -> None:
    """Stop a node as failed, with no retry."""
    stop(state, node, Record(phase=NodePhase.FAILED, error=error_in(node, reason, message)))


def stop(state: State, node: Node, outcome: Record, *, tear_down: bool = True) -> None:
    """End a node early, once its attempts and children have really ended and lost attempts are torn down."""
    node.progress.stopping = node.progress.stopping or outcome
    if (only := node.jobs.get(None)) and only.history and not node.progress.stopping.history:
        node.progress.stopping = node.progress.stopping.model_copy(
            update={"history": only.history, "attempt": only.attempt}
        )
    for job in list(node.jobs.values()):
        if job.teardown and tear_down:
            continue
        if job.state in (JobState.SENT, JobState.RUNNING):
            assignments.cancel(state, job)
        elif job.state is JobState.WAITING_FOR_CHILD:
            job.cancelled = True
            state.changed_children[job.child_key] = None
        else:
            if job.worker:
                assignments.detach(state, job)
            queues.dequeue(state, job)
            throttles.release(state, job)
            _forget(job)
    end_if_done(state, node)
