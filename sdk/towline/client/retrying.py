"""Builds the submission for the retry of a finished run."""

import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from towline.client import labels, tasks
from towline.client.backend import Json
from towline.errors import InvalidWorkflow, TowlineError
from towline.graph import compile_graph, scheduled_runs, templates, unpack_tasks
from towline.manifest.submission import Submission, name_stem
from towline.protocol.source_index import SourceIndex
from towline.resources.dispatch import Payload
from towline.resources.problems import Invalid

if TYPE_CHECKING:
    from towline.client.run import Run

_NOT_INHERITED = ("cancel", "suspend", "parent", "refresh", "reloadTemplates", "clientToken")
_STOP_SECONDS = 120


def wait_for_end(run: "Run[Any]") -> None:
    """Wait for a cancelled run to stop. Raises `TowlineError` if the run is still going."""
    if not run.status().phase.terminal and run.backend.is_stopping(run.snapshot):
        try:
            run.wait(_STOP_SECONDS)
        except TimeoutError as error:
            raise TowlineError(f"{error}; try again when its tasks have stopped") from None
    if not (phase := run.status().phase).terminal:
        raise TowlineError(f"{run.name} is still {phase}; wait for it or cancel it, and then retry it")
    run.backend.clean_up(run.snapshot)


def as_submitted(run: "Run[Any]") -> Submission:
    """A submission with the run's own spec, for a retry that is given no new code."""
    metadata = run.snapshot.metadata | {"name": name_stem(run.name)}
    spec = {key: value for key, value in run.backend.spec(run.snapshot).items() if key not in _NOT_INHERITED}
    _check_uploads(run, spec.get("uploads", ()))
    submission = Submission({"metadata": metadata, "spec": spec}, run.backend.pools(run.snapshot))
    if "template" in spec:
        with suppress(TowlineError):  # it never had a valid graph, or its copy of the template is lost
            submission.inherited_parameters = run.graph.spec.parameters
    return submission


def use_current_templates(submission: Submission) -> Submission:
    """For a retry that is given new code: its templates are new code too."""
    if templates.uses_in(submission.spec):
        submission.spec["reloadTemplates"] = True
    return submission


def _check_uploads(run: "Run[Any]", digests: list[str]) -> None:
    """Refuse a retry whose uploads are damaged. No task can make them again, so it would wait forever."""
    for digest in digests:
        if not run.backend.is_intact(run.snapshot, digest):
            raise TowlineError(
                f"code or an input of {run.name} is missing or damaged (the object {digest}); "
                "give retry the workflow's file, to send it again"
            )


def mark_as_retry(run: "Run[Any]", submission: Submission) -> Submission:
    """Change `submission` into a retry of `run`, and return it."""
    if any(each.status.items and each.status.items.open for each in _added_tasks(run)):
        raise TowlineError(
            f"{run.name} is the run of a WorkerPoolExecutor, whose calls its program makes; "
            "start that again, with name= to reuse outcomes"
        )
    submission.spec["retryOf"] = run.name
    if kept := {key: value for key, value in run.labels.items() if not labels.is_reserved(key)}:
        metadata = submission.dispatch["metadata"]
        metadata["labels"] = kept | metadata.get("labels", {})
    if instant := run.backend.spec(run.snapshot).get("scheduledTime"):
        scheduled_runs.keep_instant(run.snapshot.metadata, instant, submission.dispatch)
    if submission.match_legacy_keys:
        submission.match_legacy_keys(run)
    elif submission.spec.get("source"):
        _version_indirect_edits(run, submission.spec)
    if "open" in submission.spec and (was_open := run.backend.spec(run.snapshot).get("open")) is not None:
        submission.spec["open"] = was_open and submission.spec["open"]
        given = {task: spec["definition"] for task, spec in submission.nodes.items()}
        try:
            _inline_added_tasks(run, submission, tasks.applied_definitions(run.nodes()) | given)
        except Invalid as invalid:
            raise InvalidWorkflow(str(invalid)) from None
    return submission


def _added_tasks(run: "Run[Any]") -> list[tasks.TaskState]:
    """The tasks of a run that has a `clientToken`, as an executor's has. For other runs, none."""
    return run.tasks() if "clientToken" in run.backend.spec(run.snapshot) else []


def _version_indirect_edits(run: "Run[Any]", spec: Json) -> None:
    """Set `version` on a manifest's tasks whose keys would not reflect an edit to `spec.source`."""
    earlier = run.backend.spec(run.snapshot)
    before, now = SourceIndex(earlier.get("source")), SourceIndex(spec["source"])
    versions = {task.get("name"): task.get("version") for task in earlier.get("tasks", ())}
    setup = [step["call"] for step in spec.get("setup", ()) if "call" in step]
    for task in spec.get("tasks", ()):
        if (call := task.get("call")) and "version" not in task and ":" not in call:
            old, new = (
                [(each.version(c), each.indirect_version(c)) for c in (call, *setup)]
                for each in (before, now)
            )
            version = "source-" + hashlib.sha256(repr(new).encode()).hexdigest()[:32]
            is_missed = old != new and [each[0] for each in old] == [each[0] for each in new]
            if is_missed or str(versions.get(task.get("name"))).startswith("source-"):
                task["version"] = version


def _inline_added_tasks(run: "Run[Any]", submission: Submission, definitions: dict[str, Json]) -> None:
    """Move the tasks that were added to an open run into the spec of its retry."""
    spec = submission.spec
    if packed := spec.pop("packedTasks", None):
        with run.fetching() as fetch:
            stored = None if "data" in packed else fetch(packed["digest"]).read_bytes()
        spec["tasks"] = unpack_tasks(Payload.model_validate(packed), stored)
    graph = compile_graph(*submission.checkable())
    own = len(graph.ids)
    problems = tasks.join(graph, definitions)
    if problems and not spec["open"]:
        raise InvalidWorkflow(
            f"{next(iter(problems.values()))}; give retry a file with the Node that mends this"
        )
    submission.nodes, added = {}, []
    for name in list(graph.ids)[own:]:
        parents = (graph.vertex(each).task.name for each in graph.vertex(graph.ids[name]).parents)
        if name in problems or any(each in submission.nodes for each in parents):
            submission.nodes[name] = {"definition": definitions[name]}
        else:
            added.append(definitions[name] | {"name": name})
    spec["tasks"] = [*spec.get("tasks", ()), *added]
