"""Keeps one Dispatch or worker from stopping the operator again and again.

A rule that has raised may have left the state half changed, so the operator starts afresh from the records.
Before it goes, it counts the fault against the subject of the event or the job that it was working on.
"""

from towline.protocol import limits
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import Error
from towline_operator.core.model import faults
from towline_operator.core.model.commands import DeleteWorker, WriteDispatch
from towline_operator.core.model.events import Key
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import statuses

_FORGIVEN = 1  # the fault may have come from elsewhere


def verdict(state: State, error: Exception) -> WriteDispatch | DeleteWorker | None:
    """None for a fault in work that belongs to no one Dispatch or worker, such as sizing a pool."""
    subject = faults.subject_of(error)
    if isinstance(subject, Key):
        return DeleteWorker(subject, lost=True)
    run = state.runs.get(subject or "")
    return WriteDispatch(run.ref, _counted(state, run, error), []) if run else None


def _counted(state: State, run: Run, error: Exception) -> DispatchStatus:
    status = (run.writes.written or run.status).model_copy()
    status.operator_faults = (run.status.operator_faults or 0) + 1
    if status.operator_faults > _FORGIVEN or status.phase.terminal:
        text = f"the operator failed while it worked on this Dispatch; please report it: {error!r}"
        status.phase, status.finished_at, status.result = DispatchPhase.FAILED, state.now, None
        status.message = limits.head(text)
        status.error = Error(reason="OperatorFault", message=status.message)
        status.conditions = statuses.outcome_conditions(status.phase, status.message, state.now)
    return status
