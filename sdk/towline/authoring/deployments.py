"""Makes a template of a Python workflow.

A workflow's body depends on its arguments, so the template is one task, which returns the workflow.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from towline.authoring import arguments
from towline.authoring.builder import name_of
from towline.authoring.dispatches import build
from towline.authoring.options import ScheduleOptions, as_fields, check_names
from towline.authoring.tasks import Task
from towline.client import deploying
from towline.client.connecting import connect
from towline.errors import InvalidWorkflow
from towline.manifest import parameters
from towline.manifest.deployment import Deployment
from towline.manifest.literals import literal_of

if TYPE_CHECKING:
    from towline.authoring.workflows import Workflow

# The task that builds the graph imports the workflow's modules, so it runs where the workflow's tasks do.
_WHERE_TO_BUILD = ("pool", "image", "env")


def start(workflow: Workflow[..., Any], /, **given: Any) -> Any:
    """The task of a deployed workflow. Stored templates name it, so it cannot move."""
    bound = arguments.bind_parameters(workflow.fn, given)
    return workflow(*bound.args, **bound.kwargs)


def of_workflow(workflow: Workflow[..., Any]) -> Deployment:
    for option in ("open", "suspend", "refresh"):
        if workflow.options.get(option):
            raise InvalidWorkflow(f"{option} belongs to one run, so a deployed workflow cannot have it")
    name = workflow.options.get("name") or name_of(workflow.fn)
    defaults: Any = {k: v for k, v in workflow.options.get("defaults", {}).items() if k in _WHERE_TO_BUILD}

    def body() -> Any:
        return Task(start, {"name": name})(workflow)

    body.__module__ = workflow.__module__  # `include` is relative to its folder
    outer = type(workflow)(body, workflow.options).with_options(name=name, defaults=defaults)
    outer.options.pop("parallelism", None)  # the child has it
    submission = build(outer, (), {}, standalone=True)
    if declared := arguments.declare(workflow.fn):
        submission.spec["parameters"] = {key: literal_of(each, submission) for key, each in declared.items()}
        submission.spec["tasks"][0]["kwargs"] = {key: {"$param": key} for key in declared}
    named = arguments.named_parameters(workflow.fn).items()
    if required := [key for key, each in named if each.default is each.empty]:
        submission.spec["requiredParameters"] = required
    return Deployment.of_dispatch(submission)


def deploy(
    workflow: Workflow[..., Any], name: str | None, given: Mapping[str, Any], schedule: ScheduleOptions
) -> str:
    check_names(schedule, ScheduleOptions, "deploy")
    with closing(of_workflow(workflow)) as deployment:
        parameters.replace(deployment.only_template(), given)
        if name is not None:
            deployment.rename(name)
        if schedule:
            fields = as_fields({key: each for key, each in schedule.items() if key != "time_parameters"})
            if times := schedule.get("time_parameters"):
                fields["timeParameters"] = {key: as_fields(each) for key, each in times.items()}
            deployment.add_schedule(fields)
        target, is_local = deployment.target, bool(workflow.options.get("local"))
        where = {} if is_local else {"namespace": target.namespace, "context": target.context}
        deploying.deploy(connect(local=is_local, **where), deployment)
        return str(deployment.only_template().dispatch["metadata"]["name"])
