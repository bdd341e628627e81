"""Converts a workflow's `allocation` option to `spec.workers`, the spec of the run's own pool."""

import copy
from collections.abc import Mapping
from typing import Any

from towline.authoring.options import as_fields
from towline.errors import InvalidWorkflow
from towline.resources.fields import format_quantity, parse_quantity
from towline.resources.pool import WORKER_CONTAINER, WorkerPoolSpec, worker_container
from towline.resources.problems import validate

_RESOURCES = {"cpus": "cpu", "memory": "memory", "gpus": "nvidia.com/gpu"}


def pool_spec(allocation: Mapping[str, Any]) -> dict[str, Any]:
    fields = as_fields(allocation)
    template = copy.deepcopy(dict(fields.pop("template", {})))
    if "workers" in fields:
        fields = dict.fromkeys(("minWorkers", "maxWorkers"), fields.pop("workers")) | fields
    if labels := fields.pop("labels", None):
        template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    if priority_class := fields.pop("priorityClass", None):
        template.setdefault("spec", {})["priorityClassName"] = priority_class
    if image := fields.pop("image", None):
        _container(template)["image"] = image
    for option, resource in _RESOURCES.items():
        try:
            amount = parse_quantity(fields.pop(option, 0))
        except ValueError as error:
            raise InvalidWorkflow(f"allocation: {option}: {error}") from None
        for bound in ("requests", "limits") if amount else ():
            resources = _container(template).setdefault("resources", {})
            resources.setdefault(bound, {})[resource] = format_quantity(amount)
    fields |= {"template": template} if template else {}
    return validate(WorkerPoolSpec, fields, subject="allocation").to_json()


def _container(template: dict[str, Any]) -> dict[str, Any]:
    template.setdefault("spec", {}).setdefault("containers", [{"name": WORKER_CONTAINER}])
    return worker_container(template)
