"""How nodes become runnable and end, and with them the run."""

from towline import limits, wire
from towline.references import BadReference
from towline.resources.dispatch import DispatchPhase
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core import assignments, definitions, lanes, recording, results
from towline_operator.core.state import ItemSet, Job, Node, Run, State, Step


def release(state: State, node: Node) -> None:
    """All of a node's parents have succeeded, and that is on record."""
    node.queued_at = state.now
    if open_node(state, node):
        node.story = [(state.now, "Queued", None, None)]
        add_jobs(state, node)


def open_node(state: State, node: Node) -> bool:
    """Work out a runnable node's items and inputs. False if that ended it."""
    task = node.task
    node.set_phase(NodePhase.PENDING)
    recording.touch(state, node, active=False)
    try:
        node.inputs = definitions.stored_inputs(node) or None
        if task.for_each is not None:
            set_items(node, results.items_of(node))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        text = f"forEach: {error}" if isinstance(error, BadReference) else f"a $value is malformed: {error!r}"
        fail(state, node, "BadInput", text)
        return False
    if task.gang:
        set_items(node, ItemSet([None] * task.gang.size))
    return True


def set_items(node: Node, items: ItemSet) -> None:
    node.items = items
    node.run.items_total += len(items.results)


def add_jobs(state: State, node: Node) -> None:
    """Queue whatever part of an open node has no job yet."""
    if node.items is None:
        if not node.jobs:  # for `runOn`, this job stands in until the members are known
            node.jobs[None] = Job(node, None)
            lanes.enqueue(state, node.jobs[None])
    elif node.task.for_each is not None:
        lanes.enqueue_next_item(state, node)
    else:
        for rank, result in enumerate(node.items.results):
            if result is None and rank not in node.jobs:
                node.jobs[rank] = Job(node, rank)
                if rank == 0 or node.task.run_on:  # a gang's first member queues for all
                    lanes.enqueue(state, node.jobs[rank])
    end_if_done(state, node)


def count_item(node: Node, index: int, record: Record) -> None:
    items = node.items
    assert items
    items.results[index] = record.result or ""
    node.run.items_finished += 1
    if record.phase is NodePhase.SUCCEEDED:
        items.succeeded += 1
    else:
        items.failed += 1
        items.error = items.error or record.error
    if record.parts:
        items.parts[index] = record.parts
    note_place(node, record)


def note_place(node: Node, record: Record) -> None:
    if node.ran_on is not None and record.worker:
        node.ran_on.add((record.worker, record.host))


def conclude(state: State, job: Job, record: Record) -> None:
    """A job has its outcome."""
    node = job.node
    _forget(job)
    if job.index is None:
        end(state, node, record)
        return
    count_item(node, job.index, record)
    recording.record_job(state, job, record, soon=True)
    node.run.status.error = node.run.status.error or record.error
    end_if_done(state, node)


def drop(state: State, job: Job) -> None:
    """A job of a node that is stopping has gone, with no outcome of its own."""
    _forget(job)
    end_if_done(state, job.node)


def _forget(job: Job) -> None:
    job.step = Step.GONE
    job.node.jobs.pop(job.index, None)


def end_if_done(state: State, node: Node) -> None:
    if node.jobs or node.outcome:
        return
    items = node.items
    if items and not node.unborn and items.error:
        end(state, node, Record(phase=NodePhase.FAILED, error=items.error))
    elif items and not node.unborn:
        node.objects = []
        result, parts = results.gather(node, node.objects)
        end(state, node, Record(phase=NodePhase.SUCCEEDED, result=result, parts=parts or None))
    elif node.stopping:
        end(state, node, node.stopping)


def end(state: State, node: Node, outcome: Record) -> None:
    if node.run.deleted:
        return
    outcome.finished_at = outcome.finished_at or state.now
    set_outcome(node, outcome)
    recording.untouch(state, node)
    recording.must_write(state, node)


def set_outcome(node: Node, outcome: Record) -> None:
    node.outcome = outcome
    node.set_phase(outcome.phase)
    note_place(node, outcome)
    if outcome.phase is NodePhase.FAILED:
        node.run.status.error = node.run.status.error or outcome.error


def fail(state: State, node: Node, reason: str, message: str) -> None:
    """Fail a whole node for a cause that no retry would mend."""
    error = Error(reason=reason, message=limits.head(message), task=node.task.name)
    stop(state, node, Record(phase=NodePhase.FAILED, error=error))


def stop(state: State, node: Node, outcome: Record, *, tear_down: bool = True) -> None:
    """End a node early, once its attempts have really ended and lost ones are torn down."""
    node.stopping = node.stopping or outcome
    for job in list(node.jobs.values()):
        if job.teardown and tear_down:
            continue
        if job.step in (Step.SENT, Step.RUNNING):
            assignments.cancel(state, job)
            continue
        if job.worker:
            assignments.detach(state, job)
        lanes.dequeue(state, job)
        assignments.leave_pod(job)
        _forget(job)
    end_if_done(state, node)


def recorded(state: State, node: Node) -> None:
    """A node's outcome is on record: only now may anything follow from it."""
    run = node.run
    node.recorded = True
    run.unrecorded -= 1
    for worker in node.pool.workers.values() if node.definition else ():
        if node.id in (defined := worker.defined.get(run.ref.uid, set())):
            defined.remove(node.id)
            state.send(worker, wire.Forget(run.ref.uid, node.id))
    node.items = node.definition = node.inputs = node.objects = node.story = node.steals = None
    if node.phase is NodePhase.SUCCEEDED:
        for child in (run.nodes[each] for each in node.vertex.children):
            child.unmet -= 1
            if not child.unmet and not child.outcome:
                release(state, child)
    else:
        skip_descendants(state, node)
    finish_if_done(state, run)


def skip_descendants(state: State, node: Node) -> None:
    reason = node.message if node.phase is NodePhase.SKIPPED else None
    reason = reason or limits.head(f"it depends on {node.task.name!r}, which did not succeed")
    phase = NodePhase.CANCELLED if node.phase is NodePhase.CANCELLED else NodePhase.SKIPPED
    stack = list(node.vertex.children)
    while stack:
        child = node.run.nodes[stack.pop()]
        if not child.outcome:
            child.message = reason
            end(state, child, Record(phase=phase))
            stack += child.vertex.children


def cancel(state: State, run: Run) -> None:
    for node in run.nodes:
        if not node.outcome:
            stop(state, node, Record(phase=NodePhase.CANCELLED))


def finish_if_done(state: State, run: Run) -> None:
    if run.unrecorded or run.status.phase.terminal:
        return
    if run.phases[NodePhase.CANCELLED]:
        finish(state, run, DispatchPhase.CANCELLED)
    elif run.phases[NodePhase.SUCCEEDED] < len(run.nodes):
        finish(state, run, DispatchPhase.FAILED)
    else:
        try:
            run.status.result = results.result_of(run)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            reject(state, run, "BadResult", f"spec.result: {error}")
        else:
            run.status.error = None
            finish(state, run, DispatchPhase.SUCCEEDED)


def reject(state: State, run: Run, reason: str, message: str) -> None:
    run.status.error = Error(reason=reason, message=limits.head(message))
    finish(state, run, DispatchPhase.FAILED)


def finish(state: State, run: Run, phase: DispatchPhase) -> None:
    run.status.phase, run.status.finished_at = phase, state.now
    state.urgent_runs[run] = None
