"""Generates the CustomResourceDefinitions from the resource models.

`python -m towline.resources.crds CHECKOUT` rewrites `crds/` and the chart's copy.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from towline.protocol import names
from towline.resources import approvals_policy
from towline.resources.descriptions import Described
from towline.resources.dispatch import GRAPH_FIELDS, Dispatch, DispatchPhase, DispatchSpec, DispatchStatus
from towline.resources.node import Node, NodePhase
from towline.resources.notification import ON_IN_YAML
from towline.resources.pool import WorkerPool, WorkerPoolSpec
from towline.resources.schedule import DispatchSchedule
from towline.resources.template import DispatchTemplate

Schema = dict[str, Any]

_HEADER = "# Generated from sdk/towline/resources by `make crds`. Do not edit.\n"
_ANYTHING = "x-kubernetes-preserve-unknown-fields"
_MUTABLE: tuple[str, ...] = (
    "cancel",
    "suspend",
    "open",
    "parallelism",
    "timeout",
    "archive_after",
    "ttl_after_finished",
)
_MUTABLE += ("client_token", "client_timeout")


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
_RULES: dict[str, list[Schema]] = {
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
        *map(_unchanged, _fields(DispatchSpec, but=(*_MUTABLE, "tasks"))),  # see `_tasks_policy`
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
    "TaskDefinition": [  # and, through `_tasks_policy`, each task of a Dispatch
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


def _column(name: str, path: str, kind: str = "string", wide: bool = False) -> Schema:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_AGE = _column("Age", ".metadata.creationTimestamp", "date")


@dataclass(frozen=True)
class Kind:
    model: type[BaseModel]
    plural: str
    singular: str
    short: str
    columns: list[Schema]
    subresources: Schema = field(default_factory=dict)


KINDS = (
    Kind(
        Dispatch,
        "dispatches",
        "dispatch",
        "dp",
        [
            _column("Phase", ".status.phase"),
            _column("Progress", ".status.progress"),
            _AGE,
            _column("Message", ".status.message"),
            _column("Result", ".status.result", wide=True),
        ],
        {"status": {}},
    ),
    # Never the plural `nodes`: `kubectl delete nodes --all` would take the cluster's machines.
    # No status subresource, so that one create records a short task.
    Kind(
        Node,
        "dispatchnodes",
        "dispatchnode",
        "dnode",
        [
            _column("Dispatch", ".spec.dispatch"),
            _column("Task", ".spec.task"),
            _column("Phase", ".status.phase"),
            _column("Worker", ".status.worker"),
            _column("Attempt", ".status.attempt", "integer"),
            _AGE,
            _column("Host", ".status.host", wide=True),
            _column("Error", ".status.error.message", wide=True),
        ],
    ),
    Kind(
        DispatchTemplate,
        "dispatchtemplates",
        "dispatchtemplate",
        "dpt",
        [
            _column("Generation", ".metadata.generation", "integer"),
            _AGE,
            _column("Message", ".status.message"),
        ],
        {"status": {}},
    ),
    Kind(
        WorkerPool,
        "workerpools",
        "workerpool",
        "wp",
        [
            _column("Min", ".spec.minWorkers", "integer"),
            _column("Max", ".spec.maxWorkers", "integer"),
            _column("Workers", ".status.workers", "integer"),
            _column("Ready", ".status.ready", "integer"),
            _column("Busy", ".status.busy", "integer"),
            _column("Queued", ".status.queued", "integer"),
            _AGE,
            _column("Message", ".status.message"),
        ],
        {
            "status": {},
            "scale": {
                "specReplicasPath": ".spec.minWorkers",
                "statusReplicasPath": ".status.workers",
                "labelSelectorPath": ".status.selector",
            },
        },
    ),
    Kind(
        DispatchSchedule,
        "dispatchschedules",
        "dispatchschedule",
        "dps",
        [
            _column("Cron", ".spec.cron"),
            _column("Timezone", ".status.times.timezone"),
            _column("Phase", ".status.phase"),
            _column("Active", ".status.active", "integer"),
            _column("Last", ".status.lastTime"),
            _column("Next", ".status.nextTime"),
            _AGE,
            _column("Message", ".status.message"),
            _column("Passed over", ".status.lastPassedOver", wide=True),
        ],
        {"status": {}},
    ),
)


def _structural(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """JSON Schema as the API server takes it: no references, no unions, and no defaults.

    A default on a task's field would be stored, and would then override `spec.defaults`.
    """
    schema = {key: value for key, value in schema.items() if key not in ("title", "default")}
    if choices := schema.pop("anyOf", None):
        (only,) = (choice for choice in choices if choice != {"type": "null"})
        return _structural(only | schema, definitions)
    if reference := schema.pop("$ref", None):
        model = reference.rpartition("/")[2]
        return _with_rules(model, _structural(definitions[model] | schema, definitions))

    if "exclusiveMinimum" in schema:
        schema |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        schema["properties"] = {
            name: _structural(child, definitions) for name, child in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if key in schema:
            anything = schema[key] in (True, {})
            schema[key] = (
                {_ANYTHING: True, "nullable": True} if anything else _structural(schema[key], definitions)
            )
    if "items" in schema:
        schema["x-kubernetes-list-type"] = "atomic"  # or managedFields would grow with each item
    if "additionalProperties" in schema:
        schema["x-kubernetes-map-type"] = "atomic"
    if "type" not in schema and "x-kubernetes-int-or-string" not in schema:
        schema[_ANYTHING] = True
    return schema


def _with_rules(model: str, schema: Schema) -> Schema:
    if model == "Notification":
        fields, meaning = (
            schema["properties"],
            "The same as `on`, which YAML reads as true unless it is quoted.",
        )
        fields[ON_IN_YAML] = fields["on"] | {"description": meaning}
    return schema | ({"x-kubernetes-validations": _RULES[model]} if model in _RULES else {})


def _schema(model: type[BaseModel]) -> Schema:
    whole = model.model_json_schema(schema_generator=Described)
    definitions = whole.pop("$defs")
    whole["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    schema = _with_rules(model.__name__, _structural(whole, definitions))
    if model is WorkerPool:
        _complete_pool(schema["properties"]["spec"])
    # A Dispatch's schema would double the CRDs' size, and its rules forbid edits. The operator checks this
    # spec, and the API server checks each run that is made of it.
    if model is DispatchSchedule:
        fields = schema["properties"]["spec"]["properties"]
        fields["dispatch"] = {
            "type": "object",
            "description": fields["dispatch"]["description"],
            _ANYTHING: True,
        }
    # The operator writes a whole Node at once, so managedFields for each field would only waste time.
    if model is Node:
        for part in ("spec", "status"):
            schema["properties"][part]["x-kubernetes-map-type"] = "atomic"
    return schema


def _complete_pool(spec: Schema) -> None:
    """Add a pool's defaults. `kubectl scale`, the printer columns and the rule on bounds need them stored."""
    defaults = WorkerPoolSpec().model_dump(mode="json", by_alias=True)
    spec["default"] = {name: value for name, value in defaults.items() if isinstance(value, int | str)}
    for name, value in spec["default"].items():
        spec["properties"][name]["default"] = value
    # An open object, not a map of values, so that patches and server-side apply can reach inside it.
    template = spec["properties"]["template"]
    spec["properties"]["template"] = {
        "type": "object",
        "description": template["description"],
        _ANYTHING: True,
    }


def definition(kind: Kind) -> Schema:
    version = {
        "name": names.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "additionalPrinterColumns": kind.columns,
        **({"subresources": kind.subresources} if kind.subresources else {}),
        "schema": {"openAPIV3Schema": _schema(kind.model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind.model.__name__,
                "plural": kind.plural,
                "singular": kind.singular,
                "shortNames": [kind.short],
                "categories": ["towline"],
            },
            "versions": [version],
        },
    }


def _for_each_task(rule: Schema) -> Schema:
    broken = f"object.spec.tasks.filter(self, !({rule['rule']}))"
    return {
        "expression": f"oldObject != null || !has(object.spec.tasks) || size({broken}) == 0",
        "messageExpression": f"'task ' + {broken}[0].name + {': ' + rule['message']!r}",
        "message": rule["message"],
    }


def _tasks_policy() -> list[Schema]:
    """The rules for `spec.tasks`. In the CRD they would cost the API server seconds for 10,000 tasks, at each
    write of the status too, since it rebuilds the schema for every field that a rule reads."""
    dispatches = {"apiGroups": [names.GROUP], "apiVersions": ["*"], "resources": ["dispatches"]}
    fixed = {
        "expression": "oldObject == null || object.spec.?tasks == oldObject.spec.?tasks",
        "message": _cannot_change("tasks"),
    }
    spec = {
        "matchConstraints": {"resourceRules": [dispatches | {"operations": ["CREATE", "UPDATE"]}]},
        "validations": [fixed, *map(_for_each_task, _RULES["TaskDefinition"])],
    }
    return _bound_policy(f"tasks.{names.GROUP}", spec)


def _bound_policy(name: str, policy: Schema) -> list[Schema]:
    specs = {
        "ValidatingAdmissionPolicy": policy,
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        for kind, spec in specs.items()
    ]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _yaml(documents: list[Schema]) -> str:
    return _HEADER + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)


def files() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    texts, definitions = {}, {kind.plural: [definition(kind)] for kind in KINDS}
    definitions["tasks-policy"] = _tasks_policy()
    definitions["approvals-policy"] = _bound_policy(approvals_policy.NAME, approvals_policy.spec())
    for name, documents in definitions.items():
        texts[f"crds/{name}.yaml"] = _yaml(documents)
        for document in documents:
            document["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
        # In templates/, since Helm never upgrades what is in a chart's crds/.
        texts[f"helm/towline/templates/crds/{name}.yaml"] = (
            "{{- if .Values.crds.install }}\n" + _yaml(documents) + "{{- end }}\n"
        )
    return texts


if __name__ == "__main__":
    for relative, text in files().items():
        path = Path(sys.argv[1], relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
