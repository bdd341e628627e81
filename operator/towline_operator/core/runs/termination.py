"""How a run is stopped early, and how it ends."""

from towline.protocol import limits
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_duration
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core.inputs import results
from towline_operator.core.jobs import progress
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import suspension


def halt(state: State, run: Run) -> None:
    """Cancel every task, except `runIf` tasks and the services that they need."""
    if run.control.halted or run.graph is None:
        return
    run.control.halted, run.control.halted_while_open = True, run.added.open
    suspension.update_pause(state, run)
    for node in run.tasks:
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
    ):
        message = f"the run took longer than its timeout, {format_duration(run.control.timeout)}"
        run.status.error = Error(reason="Timeout", message=message)
        halt(state, run)


def finish_if_done(state: State, run: Run) -> None:
    if run.unrecorded or run.added.open or run.status.phase.terminal:
        return
    if run.control.cancel and (run.phases[NodePhase.CANCELLED] or run.control.halted_while_open):
        finish(state, run, DispatchPhase.CANCELLED)
    elif run.control.halted_while_open or not all(node.is_good for node in run.tasks):
        finish(state, run, DispatchPhase.FAILED)
    else:
        objects: list[bytes] = []
        try:
            run.status.result = results.result_of(run, objects)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reject(state, run, "BadResult", f"spec.result: {error}")
        else:
            run.status.error = None
            recording.store_with_status(run, objects)
            finish(state, run, DispatchPhase.SUCCEEDED)


def reject(state: State, run: Run, reason: str, message: str) -> None:
    """Fail a run for a cause that is not a task's failure."""
    run.status.error = Error(reason=reason, message=limits.head(message))
    finish(state, run, DispatchPhase.FAILED)


def finish(state: State, run: Run, phase: DispatchPhase) -> None:
    """Set the final phase. The run is dropped once that status is written."""
    run.status.phase, run.status.finished_at = phase, state.now
    run.status.started_at = run.status.started_at or state.now
    state.urgent_runs[run] = None
