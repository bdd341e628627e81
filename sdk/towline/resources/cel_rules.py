"""The CEL rules with which the API server checks the resources. `crds` puts them in the generated files."""

from typing import Any

from pydantic import BaseModel

from towline.protocol import names
from towline.resources.dispatch import GRAPH_FIELDS, DispatchPhase, DispatchSpec, DispatchStatus
from towline.resources.node import NodePhase
from towline.resources.pool import WorkerPoolSpec

Schema = dict[str, Any]

TASKS_POLICY = f"tasks.{names.GROUP}"
_MUTABLE = (
    "cancel",
    "suspend",
    "open",
    "parallelism",
    "timeout",
    "archive_after",
    "ttl_after_finished",
    "client_token",
    "client_timeout",
)


def _rule(rule: str, message: str) -> Schema:
    return {"rule": rule, "message": message}


def _same(name: str) -> str:
    # CEL sees a field that holds arbitrary JSON only through dyn(), and can bound the cost of comparing
    # two such values only when each is wrapped in a list.
    new, old = f"dyn(self).{name}", f"dyn(oldSelf).{name}"
    return f"has({new}) ? has({old}) && [{new}] == [{old}] : !has({old})"


def _cannot_change(name: str, kind: str = "Dispatch") -> str:
    return f"{name} cannot change once the {kind} is applied; create a new {kind}"


def _unchanged(name: str, kind: str = "Dispatch") -> Schema:
    return _rule(_same(name), _cannot_change(name, kind)) | {"fieldPath": f".{name}"}


def _final(phases: type[DispatchPhase | NodePhase], same: str) -> Schema:
    terminal = [phase.value for phase in phases if phase.terminal]
    return _rule(
        f"!has(oldSelf.phase) || !(oldSelf.phase in {terminal}) || {same}", "a terminal status is final"
    )


def _fields(model: type[BaseModel], but: tuple[str, ...]) -> list[str]:
    return [info.alias or name for name, info in model.model_fields.items() if name not in but]


_CANCEL_IS_FINAL = _rule(
    "!has(oldSelf.cancel) || !oldSelf.cancel || has(self.cancel) && self.cancel", "cancel cannot be unset"
)
_STATUS_IS_KEPT = _rule("!has(oldSelf.status) || has(self.status)", "the status cannot be removed")
_ONE_THING = _rule("has(self.call) != has(dyn(self).command)", "exactly one of call and command must be set")
_ARGUMENTS = _rule(
    "!has(dyn(self).command) || "
    "(!has(dyn(self).args) || size(dyn(self).args) == 0) && "
    "(!has(dyn(self).kwargs) || size(dyn(self).kwargs) == 0)",
    "args and kwargs go with call; put a command's arguments in command",
)

# By model: what its validators check, and what an update may change.
RULES: dict[str, list[Schema]] = {
    "Dispatch": [_STATUS_IS_KEPT],
    "DispatchSpec": [
        _rule(
            "has(self.tasks) && size(self.tasks) > 0 ? !has(self.packedTasks) : "
            "has(self.packedTasks) || has(self.open) || has(self.template)",
            "a Dispatch needs at least one task, in either tasks or packedTasks",
        ),
        *(
            _rule(
                f"!has(self.template) || !has(dyn(self).{name})",
                f"a Dispatch that names a template cannot have {name}",
            )
            for name in GRAPH_FIELDS
        ),
        _CANCEL_IS_FINAL,
        _rule(
            "has(self.open) ? has(oldSelf.open) && (oldSelf.open || !self.open) : !has(oldSelf.open)",
            "open can only change from true to false",
        ),
        *map(_unchanged, _fields(DispatchSpec, but=(*_MUTABLE, "tasks"))),  # see `tasks_policy`
    ],
    "DispatchStatus": [
        _final(
            DispatchPhase,
            " && ".join(f"({_same(name)})" for name in _fields(DispatchStatus, but=("archive",))),
        )
    ],
    "UrlSource": [
        _rule(
            "has(self.secret) == has(self.key) && has(self.secret) != has(self.env)",
            "urlFrom takes either secret and key, or env",
        )
    ],
    "SetupStep": [_ONE_THING, _ARGUMENTS],
    "TaskDefinition": [  # and, through `tasks_policy`, each task of a Dispatch
        _rule(
            f"has(dyn(self).sleep) || has(self.approval) || has(self.template) || ({_ONE_THING['rule']})",
            _ONE_THING["message"],
        ),
        _ARGUMENTS,
        *(
            _rule(
                f"!has(dyn(self).{kind}) || !has(self.call) && !has(dyn(self).command) && "
                "!has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) && !has(self.service)",
                f"{kind} cannot have call, command, forEach, runOn, gang or service",
            )
            for kind in ("sleep", "approval")
        ),
        _rule("!has(dyn(self).sleep) || !has(self.approval)", "at most one of sleep and approval may be set"),
        _rule(
            "!has(self.throttle) || !has(self.gang) && !has(self.runOn) && !has(self.service) && "
            "!has(dyn(self).sleep) && !has(self.approval)",
            "throttle cannot go with gang, runOn, service, sleep or approval",
        ),
        _rule(
            "!has(self.throttle) || has(self.throttle.concurrency) || has(self.throttle.rate)",
            "a throttle needs concurrency or rate",
        ),
        _rule(
            "!has(self.template) || !has(self.call) && !has(dyn(self).command) && "
            "!has(dyn(self).sleep) && !has(self.approval)",
            "template cannot have call, command, sleep or approval",
        ),
        _rule("!has(self.parse) || has(dyn(self).command)", "parse goes with command"),
        _rule(
            "!has(self.stdout) || has(dyn(self).command) && !has(self.parse)",
            "stdout goes with command, and not with parse",
        ),
        _rule(
            "!has(self.service) || "
            "!has(dyn(self).forEach) && !has(self.runOn) && !has(self.gang) && !has(self.group)",
            "a service cannot have forEach, runOn, gang or group",
        ),
        _rule(
            "has(dyn(self).forEach) ? !has(self.runOn) && !has(self.gang) : "
            "!has(self.runOn) || !has(self.gang)",
            "at most one of forEach, runOn and gang may be set",
        ),
        _rule(
            "(!has(self.isolation) || self.isolation != 'pod') && !has(self.image) || "
            "!has(self.runOn) && !has(self.gang)",
            "runOn and gang use the pool's workers, so they cannot have isolation: pod or an image",
        ),
    ],
    "DispatchSchedule": [_STATUS_IS_KEPT],
    "Node": [_STATUS_IS_KEPT],
    "NodeSpec": [
        *(_unchanged(name, "Node") for name in ("dispatch", "task", "definition")),
        _rule(
            "!has(oldSelf.nodeId) || has(self.nodeId) && self.nodeId == oldSelf.nodeId",
            "nodeId cannot change",
        ),
        _CANCEL_IS_FINAL,
    ],
    "NodeStatus": [_final(NodePhase, "self == oldSelf")],
    "WorkerPoolSpec": [
        _rule(
            "!has(self.minWorkers) || "
            f"self.minWorkers <= (has(self.maxWorkers) ? self.maxWorkers : {WorkerPoolSpec().max_workers})",
            "minWorkers must not exceed maxWorkers",
        )
    ],
}


def _for_each_task(rule: Schema) -> Schema:
    broken = f"object.spec.tasks.filter(self, !({rule['rule']}))"
    return {
        "expression": f"oldObject != null || !has(object.spec.tasks) || size({broken}) == 0",
        "messageExpression": f"'task ' + {broken}[0].name + {': ' + rule['message']!r}",
        "message": rule["message"],
    }


def tasks_policy() -> Schema:
    """The spec of the admission policy that checks `spec.tasks`.

    In the CRD these rules would cost the API server seconds for 10,000 tasks, at each write of the status
    too, since it rebuilds the schema for every field that a rule reads.
    """
    dispatches = {"apiGroups": [names.GROUP], "apiVersions": ["*"], "resources": ["dispatches"]}
    fixed = {
        "expression": "oldObject == null || object.spec.?tasks == oldObject.spec.?tasks",
        "message": _cannot_change("tasks"),
    }
    return {
        "matchConstraints": {"resourceRules": [dispatches | {"operations": ["CREATE", "UPDATE"]}]},
        "validations": [fixed, *map(_for_each_task, RULES["TaskDefinition"])],
    }
