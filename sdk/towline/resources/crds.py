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
from towline.resources.cel_rules import RULES, TASKS_POLICY, Schema, tasks_policy
from towline.resources.descriptions import Described
from towline.resources.dispatch import Dispatch
from towline.resources.node import Node
from towline.resources.notification import ON_IN_YAML
from towline.resources.pool import WorkerPool, WorkerPoolSpec
from towline.resources.schedule import DispatchSchedule
from towline.resources.template import DispatchTemplate

_HEADER = "# Generated from sdk/towline/resources by `make crds`. Do not edit.\n"
_ANYTHING = "x-kubernetes-preserve-unknown-fields"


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
    return schema | ({"x-kubernetes-validations": RULES[model]} if model in RULES else {})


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
    definitions["tasks-policy"] = _bound_policy(TASKS_POLICY, tasks_policy())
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
