"""How a run is stopped early, and how it ends."""

from towline import limits
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_duration
from towline.resources.node import Error, NodePhase, Record
from towline_operator.core import holds, progress, results
from towline_operator.core.state import Node, Run, State


def halt(state: State, run: Run) -> None:
    """Stop every task but those that are there for this case."""
    if run.halted or run.graph is None:
        return
    run.halted, run.cut_short = True, run.open
    holds.update_pause(state, run)
    for node in run.tasks:
        if not node.outcome and node.task.run_if == "succeeded" and not _serves_a_handler(node):
            progress.stop(state, node, Record(phase=NodePhase.CANCELLED))


def _serves_a_handler(node: Node) -> bool:
    handlers = (child for child in node.children if child.task.run_if != "succeeded" and not child.outcome)
    return bool(node.task.service and node.announced and any(handlers))


def check_deadline(state: State, run: Run) -> None:
    started = run.status.started_at
    if (
        run.graph
        and run.timeout is not None
        and started
        and state.now - started > run.timeout
        and not run.halted
    ):
        message = f"the run took longer than its timeout, {format_duration(run.timeout)}"
        run.status.error = Error(reason="Timeout", message=message)
        halt(state, run)


def finish_if_done(state: State, run: Run) -> None:
    if run.unrecorded or run.open or run.status.phase.terminal:
        return
    if run.cancel and (run.phases[NodePhase.CANCELLED] or run.cut_short):
        finish(state, run, DispatchPhase.CANCELLED)
    elif run.cut_short or not all(node.is_good for node in run.tasks):
        finish(state, run, DispatchPhase.FAILED)
    else:
        try:
            run.status.result = results.result_of(run)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            reject(state, run, "BadResult", f"spec.result: {error}")
        else:
            run.status.error = None
            finish(state, run, DispatchPhase.SUCCEEDED)


def reject(state: State, run: Run, reason: str, message: str) -> None:
    run.status.error = Error(reason=reason, message=limits.head(message))
    finish(state, run, DispatchPhase.FAILED)


def finish(state: State, run: Run, phase: DispatchPhase) -> None:
    run.status.phase, run.status.finished_at = phase, state.now
    run.status.started_at = run.status.started_at or state.now
    state.urgent_runs[run] = None
