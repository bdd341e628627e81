"""The admission policy with which the API server checks who approves or rejects a task."""

from typing import Any

from towline.protocol import names

NAME = f"approvals.{names.GROUP}"

_VARIABLES = {
    "asked": "oldObject != null && oldObject.?status.?approval.hasValue()",
    "wasDecided": "variables.asked && has(oldObject.spec.decision)",
    "decides": "has(object.spec.decision) && !variables.wasDecided",
    "waits": "variables.asked && oldObject.status.phase == 'Running'",
    # From the stored status, so that no request can bring its own list.
    "approvers": "variables.asked ? oldObject.status.approval.?approvers.orValue([]) : []",
}
_VALIDATIONS = [
    {
        "expression": "!variables.wasDecided || object.spec.?decision == oldObject.spec.?decision",
        "message": "a decision is final",
    },
    {
        "expression": "!variables.asked || object.?status.?approval == oldObject.?status.?approval",
        "message": "the request for an approval cannot change",
    },
    {
        "expression": "!variables.decides || variables.waits",
        "message": "this task does not wait for an approval",
    },
    {
        "expression": "!variables.decides || object.spec.decision.by == request.userInfo.username",
        "messageExpression": "'spec.decision.by must be your own name, ' + request.userInfo.username",
        "message": "spec.decision.by must be your own name",
    },
    {
        "expression": "!variables.decides || size(variables.approvers) == 0 || variables.approvers.exists("
        "name, name == request.userInfo.username || name in request.userInfo.?groups.orValue([]))",
        "message": "neither you nor a group of yours is among this task's approvers",
    },
]


def spec() -> dict[str, Any]:
    nodes = {"apiGroups": [names.GROUP], "apiVersions": ["*"], "resources": ["dispatchnodes"]}
    concerned = "has(object.spec.decision) || oldObject != null && oldObject.?status.?approval.hasValue()"
    return {
        "matchConstraints": {"resourceRules": [nodes | {"operations": ["CREATE", "UPDATE"]}]},
        "matchConditions": [{"name": "is-an-approval", "expression": concerned}],
        "variables": [{"name": name, "expression": each} for name, each in _VARIABLES.items()],
        "validations": [each | {"reason": "Forbidden"} for each in _VALIDATIONS],
    }
