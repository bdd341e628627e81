"""Runs a workflow's body, and puts a Dispatch around the tasks that it calls."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from towline.authoring import allocation, argument_records
from towline.authoring.builder import Builder, name_of
from towline.authoring.code import Code, InheritedCode
from towline.authoring.legacy_keys import match_legacy_keys
from towline.authoring.options import WorkflowOptions, as_fields
from towline.authoring.tasks import Task
from towline.errors import InvalidWorkflow
from towline.graph import compile_graph
from towline.manifest.submission import Json, Submission, Target
from towline.protocol import names
from towline.resources.dispatch import DispatchSpec
from towline.resources.problems import validate

if TYPE_CHECKING:
    from towline.authoring.workflows import Workflow

_OF_ANY_RUN = ("parallelism", "fail_fast", "timeout", "no_cache", "refresh")
# A workflow that calls itself would otherwise queue behind itself, and take a new allocation at each level.
_OF_THE_TOPMOST_RUN = ("open", "suspend", "concurrency_key", "ttl_after_finished", "archive_after", "notify")


def build(
    workflow: "Workflow[..., Any]",
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    standalone: bool = False,
) -> Submission:
    """Run a workflow's body and return its submission.

    `standalone` keeps all that it can inside the manifest.
    """
    options = workflow.options
    metadata: Json = {"name": names.slug(options.get("name") or name_of(workflow.fn), 57)}
    metadata |= {key: value for key in ("namespace", "labels") if (value := options.get(key))}
    if arguments := argument_records.describe(workflow.fn, args, kwargs):
        metadata["annotations"] = {names.ARGUMENTS_ANNOTATION: arguments}
    dispatch = {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata, "spec": {}}
    target = Target(
        options.get("namespace"), options.get("context"), options.get("workers"), options.get("slots")
    )
    submission = Submission(dispatch, target=target, standalone=standalone)
    builder = Builder(submission, Code(submission))
    with builder.active():
        submission.spec.update(_settings(options, _OF_ANY_RUN + _OF_THE_TOPMOST_RUN))
        if (wanted := options.get("allocation")) is not None:
            submission.spec["workers"] = allocation.pool_spec(wanted)
        returned = workflow(*args, **kwargs)
        if options.get("open"):
            builder.code.want(workflow.__module__)  # the tasks that are added later are likely to be there
        elif not builder.tasks:
            raise InvalidWorkflow(
                f"the workflow {name_of(workflow.fn)} calls no task; mark one with @towline.task"
            )
        _finish(submission, builder, workflow, returned)
    submission.match_legacy_keys = partial(match_legacy_keys, builder.code, submission)
    metadata = {key: value for key, value in metadata.items() if key not in ("labels", "annotations")}
    envelope = {"apiVersion": names.API_VERSION, "kind": "WorkerPool"}
    submission.pools += [
        envelope | {"metadata": metadata | {"name": name}, "spec": spec}
        for name, spec in builder.pools.items()
    ]
    return submission


def build_child(
    workflow: "Workflow[..., Any]", args: tuple[Any, ...], kwargs: Mapping[str, Any], directory: Path
) -> tuple[Json, dict[str, Path]]:
    """On a worker, build a workflow that a task returned.

    Returns its spec and the objects that this names.
    """
    submission = Submission({"spec": _settings(workflow.options, _OF_ANY_RUN)}, given_directory=directory)
    builder = Builder(submission, InheritedCode(submission))
    with builder.active():
        returned = workflow.inline(builder, args, kwargs)
        if not builder.tasks:  # the last step of a recursion may have nothing left to do
            returned = Task(same, {"name": "result"})(returned)
        _finish(submission, builder, workflow, returned)
    spec = submission.sendable_spec()
    spec.pop("uploads", None)  # the worker stores them before it reports
    return spec, submission.uploads


def same(value: Any) -> Any:
    """The task of a child workflow that calls no other. Stored specs name it, so it cannot move."""
    return value


def _settings(options: WorkflowOptions, wanted: tuple[str, ...]) -> Json:
    given = as_fields(
        {name: value for name, value in options.items() if name in wanted and value is not False}
    )
    if (pool := options.get("defaults", {}).get("pool")) and isinstance(given.get("notify"), list):
        # The builder applies `defaults` to each task, so the spec has none.
        given["notify"] = [
            {"pool": pool} | each if isinstance(each, dict) else each for each in given["notify"]
        ]
    checked = validate(DispatchSpec, given | {"open": True}, subject="the workflow").to_json()
    return {name: checked[name] for name in given}


def _finish(submission: Submission, builder: Builder, workflow: "Workflow[..., Any]", returned: Any) -> None:
    result = None
    builder.code.shared_state.note_result(returned)
    # an open run gets its result from later tasks
    if returned is not None or not workflow.options.get("open"):
        with builder.within({"defaults": workflow.options.get("defaults", {})}):
            result = builder.convert.value(returned)
    fields = builder.code.fields(workflow.options.get("include", ()), workflow.__module__)
    builder.set_versions()
    fields |= {"setup": builder.setup, "tasks": list(builder.tasks.values()), "result": result}
    submission.spec.update({key: value for key, value in fields.items() if value or key == "result"})
    if result is None:
        del submission.spec["result"]
    spec, packed = submission.checkable()
    compile_graph(spec | ({"source": builder.code.source} if builder.code.source else {}), packed)
