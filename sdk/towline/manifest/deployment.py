"""All that `towline deploy` stores: templates, schedules and pools."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from towline.errors import InvalidWorkflow
from towline.graph import templates
from towline.graph.templates import Template, Templates, Use
from towline.manifest import object_meta
from towline.manifest.submission import Json, Submission, Target
from towline.protocol import names
from towline.resources.problems import Invalid, validate
from towline.resources.template import DispatchTemplateSpec

TEMPLATE, SCHEDULE, POOL = "DispatchTemplate", "DispatchSchedule", "WorkerPool"
_KEPT_METADATA = ("name", "namespace", "labels", "annotations")


@dataclass
class Deployment:
    templates: list[Submission] = field(default_factory=list)  # each has a template as its `dispatch`
    schedules: list[Json] = field(default_factory=list)
    pools: list[Json] = field(default_factory=list)
    target: Target = field(default_factory=Target)

    @classmethod
    def of_dispatch(cls, submission: Submission) -> Self:
        """Make a template of a Dispatch."""
        given = submission.dispatch["metadata"]
        name = given.get("name") or given["generateName"].rstrip("-.")
        metadata = {"name": name} | {key: given[key] for key in ("namespace",) if key in given}
        shared = {each.alias for each in DispatchTemplateSpec.model_fields.values()}
        if own := [key for key in submission.spec if key not in shared]:
            raise InvalidWorkflow(f"spec.{own[0]} belongs to one run, so a template cannot have it")
        submission.dispatch = _manifest(TEMPLATE, metadata | submission.sendable_metadata(), submission.spec)
        return cls([submission], [], submission.pools, submission.target)

    def close(self) -> None:
        for each in self.templates:
            each.close()

    def only_template(self) -> Submission:
        """The template that options such as `--cron` are about: the one that no other runs."""
        if len(found := outermost(self.templates)) != 1:
            raise InvalidWorkflow(
                f"--name, --cron and -p need one template that no other runs, and there are {len(found)}; "
                "put these settings in the file"
            )
        return found[0]

    def rename(self, name: str) -> None:
        metadata = self.only_template().dispatch["metadata"]
        if self.schedules:
            raise InvalidWorkflow("--name does not go with a file that has a schedule; edit the names in it")
        metadata["name"] = name

    def add_schedule(self, fields: Json) -> None:
        """Add a schedule with these fields, which runs the template and has its name."""
        if self.schedules:
            raise InvalidWorkflow("the file has a schedule already; set its cron and timezone there")
        given = self.only_template().dispatch["metadata"]
        metadata = {key: given[key] for key in ("name", "namespace", "labels") if key in given}
        self.schedules.append(
            _manifest(SCHEDULE, metadata, fields | {"dispatch": {"template": given["name"]}})
        )

    def check(self, deployed: Templates) -> None:
        """Raise `InvalidWorkflow` unless it can run, together with the templates that are `deployed`."""
        from towline.resources.schedule import DispatchScheduleSpec  # a plain run need not load it

        known = {**deployed, **by_name(self.templates)}
        try:
            for manifest in (*(each.dispatch for each in self.templates), *self.schedules):
                if problems := object_meta.problems(manifest):
                    raise Invalid(problems)
            for each in self.templates:
                each.check_size()
                templates.check(templates.uses_in(each.spec), known)
            for schedule in self.schedules:
                validate(DispatchScheduleSpec, schedule["spec"], subject="the schedule")
                templates.check(uses_of_schedule(schedule["spec"]), known)
        except Invalid as invalid:
            raise InvalidWorkflow(str(invalid)) from None

    def manifests(self) -> Iterator[tuple[Json, dict[str, Path]]]:
        """Each resource with its uploads, in an order in which none is used before it exists."""
        for pool in self.pools:
            yield _manifest(POOL, pool["metadata"], pool.get("spec", {})), {}
        for each in self.templates:
            yield _manifest(TEMPLATE, each.dispatch["metadata"], each.portable_spec()), each.uploads
        for schedule in self.schedules:
            yield _manifest(SCHEDULE, schedule["metadata"], schedule["spec"]), {}

    def printable(self) -> list[Json]:
        """The manifests for `kubectl apply`. Raises `InvalidWorkflow` if they would need uploads."""
        found = [manifest for manifest, _ in self.manifests()]
        for each in self.templates:
            each.refuse_uploads("deploy it without -o")
        return found


def _manifest(kind: str, metadata: Json, spec: Json) -> Json:
    kept = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": kept, "spec": spec}


def by_name(given: list[Submission]) -> dict[str, Template]:
    return {each.dispatch["metadata"]["name"]: Template.of(each.dispatch) for each in given}


def outermost(given: list[Submission]) -> list[Submission]:
    """The templates that no other of them runs."""
    used = {use.template for each in by_name(given).values() for use in each.uses}
    return [each for each in given if each.dispatch["metadata"]["name"] not in used]


def uses_of_schedule(spec: Json) -> tuple[Use, ...]:
    dispatch = spec["dispatch"]
    parameters = dispatch.get("parameters", {}) | spec.get("timeParameters", {})
    return templates.uses_in(dispatch | {"parameters": parameters})
