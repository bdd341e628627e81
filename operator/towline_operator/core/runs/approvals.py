"""Tasks with `approval`. They have no job: the request is in the Node's status, and the answer in its spec.

The shell sees to it that a decision is its author's own. An approval is never reused, since a retry may run
other code after it than the run that was approved.
"""

import heapq
from typing import Any

from towline.data import encoded
from towline.protocol import limits
from towline.resources.approval import ApprovalRequest, Decision
from towline.resources.fields import format_duration, format_time
from towline.resources.node import NodePhase, Record
from towline.resources.problems import Invalid, validate
from towline_operator.core.inputs import results, retry_keys
from towline_operator.core.jobs import progress
from towline_operator.core.model.events import NodeDeleted, StoredNode
from towline_operator.core.model.node import Node
from towline_operator.core.model.run import Run
from towline_operator.core.model.state import State
from towline_operator.core.persistence import recording
from towline_operator.core.runs import notifications
from towline_operator.core.telemetry import timeline


def prepare(node: Node) -> None:
    """Work out the request of a task whose parents have ended. Raises `BadReference`."""
    approval = node.task.approval
    assert approval
    message = limits.head(results.text_of(node.run, approval.message))
    node.flow.request = ApprovalRequest(message=message or None, approvers=approval.approvers or None)


def release(state: State, node: Node, started_at: float | None) -> None:
    """`started_at` is from the task's Node, if an earlier operator has asked already."""
    if started_at is not None:
        recording.cancel_show_later(state, node)
        progress.set_message(node, None)  # each status derives it, until there is a decision
        _wait_from(state, node, started_at)
        notifications.approval_asked(state, node)
        return
    timeline.note_queued(state, node)
    node.run.approvals.unasked.append(node)
    _ask_unless_paused(state, node.run)


def restore_decision(state: State, node: Node, stored: StoredNode) -> None:
    """Apply a decision on a request of an earlier operator, once the task has been released again."""
    if stored.status.approval and (decision := stored.spec.get("decision")):
        decide(state, node, decision)


def tick(state: State, run: Run) -> None:
    """Ask for the approvals that a suspension held back, and fail those whose `timeout` has passed."""
    _ask_unless_paused(state, run)
    asked, deadlines = run.approvals.asked, run.approvals.deadlines
    while asked and (asked[0].run.control.deleted or not asked[0].awaits_decision):
        asked.popleft()
    while deadlines and deadlines[0][0] <= state.now:
        node = run.nodes[heapq.heappop(deadlines)[1]]
        if not node.progress.outcome:
            timeout = format_duration(node.task.timeout or 0)
            progress.fail(state, node, "Timeout", f"nobody decided within its timeout, {timeout}")


def _ask_unless_paused(state: State, run: Run) -> None:
    if run.control.paused:
        return
    nodes, run.approvals.unasked = run.approvals.unasked, []
    for node in nodes:
        if not node.progress.outcome:
            _ask(state, node)


def _ask(state: State, node: Node) -> None:
    """An approval starts to wait. Nobody can decide until its Node is written, so that is done at once."""
    _wait_from(state, node, state.now)
    recording.cancel_show_later(state, node)
    recording.request_write(state, node)
    notifications.approval_asked(state, node)


def _wait_from(state: State, node: Node, started_at: float) -> None:
    assert node.flow.request
    timeline.note_first_start(node, started_at)
    node.set_phase(NodePhase.RUNNING)
    run: Run | None = node.run
    while run:  # users watch the run that they started
        run.approvals.asked.append(node)
        run = state.runs.get(run.parent.uid) if run.parent else None
    if node.task.timeout is not None:
        node.flow.request.expires_at = started_at + node.task.timeout
        heapq.heappush(node.run.approvals.deadlines, (started_at + node.task.timeout, node.id))


def decide(state: State, node: Node, fields: Any) -> None:
    """Apply `spec.decision` of a task's Node. It counts only while the task waits for one."""
    if not node.awaits_decision:
        if stored := node.flow.stored:  # after a restart, it may be released again only later
            stored.spec = stored.spec | {"decision": fields}
        return
    try:
        decision = validate(Decision, fields, subject="its decision")
    except Invalid as invalid:
        progress.fail(state, node, "BadInput", str(invalid))
        return
    if decision.approved:
        result = {"by": decision.by, "at": format_time(state.now), "value": encoded.escape(decision.value)}
        record = Record(phase=NodePhase.SUCCEEDED, result=encoded.dumps(result))
        record.key = retry_keys.of_job(node, None)
        progress.set_message(node, limits.head(f"approved by {decision.by}"))
        progress.end(state, node, record)
    else:
        reason = f": {decision.reason}" if decision.reason else ""
        progress.fail(state, node, "Rejected", f"rejected by {decision.by}{reason}")


def node_deleted(state: State, event: NodeDeleted) -> None:
    """Write a request again, since nobody could answer it without its Node."""
    run = state.runs.get(event.uid)
    if run and run.graph and event.task in run.graph.ids:
        node = run.nodes[run.graph.ids[event.task]]
        if node.awaits_decision:
            recording.request_write(state, node)
