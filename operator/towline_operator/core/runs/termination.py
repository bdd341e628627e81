"""How a run is stopped early, and how it ends."""

from collections.abc import Iterator
from functools import partial

from towline.graph.notifications import failure_entries
from towline.protocol import limits
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_duration
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core.inputs import results
from towline_operator.core.jobs import progress
from towline_operator.core.model import slices
from towline_operator.core.model.events import DispatchLoaded
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import notifications, suspension


def halt(state: State, run: Run) -> None:
    """Cancel every task, except `runIf` tasks and the services that they need."""
    if run.control.cancel:
        notifications.cancel(state, run)
    if run.control.halted or run.graph is None:
        return
    run.control.halted, run.control.halted_while_open = True, run.added.open
    suspension.update_pause(state, run)
    # What workers hold is cancelled at once. Other jobs are held back until their slice comes.
    held = nodes_on_workers(run)
    for node in held:
        _cancel(state, node)
    others = (node for node in run.tasks if node not in held)
    size = slices.SIZE if state.opened else len(run.tasks) + 1
    state.in_slices(run, slices.each(others, partial(_cancel, state), size))


def nodes_on_workers(run: Run) -> dict[Node, None]:
    workers = (worker for pool in run.pools for worker in pool.workers.values())
    jobs = (job for worker in workers for job in worker.assigned.held.values())
    return dict.fromkeys(job.node for job in jobs if job.node.run is run)


def _cancel(state: State, node: Node) -> None:
    if not node.progress.outcome and node.task.run_if == "succeeded" and not _serves_a_handler(node):
        progress.stop(state, node, Record(phase=NodePhase.CANCELLED))


def _serves_a_handler(node: Node) -> bool:
    handlers = (
        child for child in node.children if child.task.run_if != "succeeded" and not child.progress.outcome
    )
    return bool(node.task.service and node.flow.released_early and any(handlers))


def check_deadline(state: State, run: Run) -> None:
    started = run.status.started_at
    if (
        run.graph
        and run.control.timeout is not None
        and started
        and state.now - started > run.control.timeout
        and not run.control.halted
        and not _is_only_notifying(run)
    ):
        message = f"the run took longer than its timeout, {format_duration(run.control.timeout)}"
        run.status.error = Error(reason="Timeout", message=message)
        halt(state, run)


def _is_only_notifying(run: Run) -> bool:
    """Whether the outcome is settled. An earlier operator may have cancelled tasks, and not recorded why."""
    lacks_cause = run.phases[NodePhase.CANCELLED] and not run.status.error
    return bool(run.unrecorded) and notifications.are_all_that_is_left(run) and not lacks_cause


def finish_if_done(state: State, run: Run) -> None:
    if run.status.phase.terminal or not notifications.are_all_that_is_left(run):
        return
    if run.control.notifying and run.unrecorded:
        return
    objects: list[bytes] = []
    phase, result = _conclude(run, objects)
    if run.unrecorded:
        run.control.notifying = True
        notifications.run_ends(state, run, phase)
        return
    if phase is DispatchPhase.SUCCEEDED:
        run.status.result = result
        recording.store_with_status(run, objects)
    finish(state, run, phase)


def _own_tasks(run: Run) -> Iterator[Node]:
    return (node for node in run.tasks if not node.vertex.notification)


def _has_failures(run: Run) -> bool:
    all_succeeded = run.phases[NodePhase.SUCCEEDED] == len(run.tasks)  # which spares a scan of a large graph
    return not (all_succeeded or all(node.is_good for node in _own_tasks(run)))


def _conclude(run: Run, objects: list[bytes]) -> tuple[DispatchPhase, str | None]:
    """The phase and the result that the run's own tasks lead to. This settles `status.error` too."""
    if run.control.cancel and (
        run.control.halted_while_open or any(node.phase is NodePhase.CANCELLED for node in _own_tasks(run))
    ):
        return DispatchPhase.CANCELLED, None
    if run.status.notify or run.control.halted_while_open or _has_failures(run):
        return DispatchPhase.FAILED, None
    try:
        result = results.result_of(run, objects)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        run.status.error = Error(reason="BadResult", message=limits.head(f"spec.result: {error}"))
        return DispatchPhase.FAILED, None
    run.status.error = None
    return DispatchPhase.SUCCEEDED, result


def reject(state: State, run: Run, reason: str, message: str) -> None:
    """Fail a run that cannot start or go on. One that has never started sends its notifications first."""
    if not run.status.notify:
        run.status.error = Error(reason=reason, message=limits.head(message))
    is_new = not (run.status.started_at or run.status.notify or run.control.cancel)
    if not (is_new and (entries := failure_entries(run.spec))):
        finish(state, run, DispatchPhase.FAILED)
        return
    # It starts once this is recorded, or a restarted operator might take those Nodes for its own tasks'.
    run.status.notify, run.status.phase = entries, DispatchPhase.RUNNING
    run.loaded = DispatchLoaded(run.ref.uid, [])
    state.urgent_runs[run] = None


def finish(state: State, run: Run, phase: DispatchPhase) -> None:
    """Set the final phase. The run is dropped once that status is written."""
    run.status.phase, run.status.finished_at = phase, state.now
    run.status.started_at = run.status.started_at or state.now
    state.urgent_runs[run] = None
