"""What a notification posts."""

import html
import json
from typing import Any

from towline.protocol import wire
from towline.resources.fields import format_time
from towline_operator.core.model.node import Node


def of_notification(node: Node) -> wire.Webhook | None:
    entry = node.vertex.notification
    if entry is None:
        return None
    facts = _facts(node)
    return wire.Webhook(
        json.dumps(_for_slack(facts) if entry.format == "slack" else facts), entry.url_from.env
    )


def _facts(node: Node) -> dict[str, Any]:
    run, status = node.run, node.run.status
    facts: dict[str, Any] = {
        "id": f"{run.ref.uid}/{node.id}",
        "event": node.flow.event,
        "dispatch": run.ref.name,
        "namespace": run.ref.namespace,
        "startedAt": status.started_at and format_time(status.started_at),
        "scheduledTime": run.definition and run.definition.scheduled_time,
        "traceId": status.trace_id,
    }
    if node.vertex.announces is not None:
        approval = run.nodes[node.vertex.announces]
        request = approval.flow.request
        assert request
        facts |= {"task": approval.task.name, "message": request.message, "approvers": request.approvers}
        facts["expiresAt"] = request.expires_at and format_time(request.expires_at)
    elif node.flow.event == "failed" and (error := status.error):
        facts |= {name: getattr(error, name) for name in ("task", "index", "reason", "message")}
    return {name: value for name, value in facts.items() if value is not None}


def _for_slack(facts: dict[str, Any]) -> dict[str, Any]:
    what = "waits for approval" if facts["event"] == "approval" else facts["event"]
    text = f"{facts['namespace']}/{facts['dispatch']} {what}"
    if "task" in facts:
        text += f" at task {facts['task']}" + (f", item {facts['index']}" if "index" in facts else "")
    if "message" in facts:
        text += f": {facts['message']}"
    # Slack reads mentions and links in angle brackets, and wants exactly &, < and > escaped.
    return {"text": html.escape(text, quote=False), "mrkdwn": False}
