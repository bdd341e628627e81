"""The resources that a file holds, and the run or the deployment that they make."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from towline.errors import InvalidWorkflow
from towline.graph.templates import Templates
from towline.manifest import inputs, template_uses
from towline.manifest.deployment import Deployment, by_name, outermost
from towline.manifest.documents import Document
from towline.manifest.submission import Submission

_SHOWN = 50


class Diagnostic(NamedTuple):
    file: str
    line: int
    severity: str  # "error" or "warning"
    text: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.severity}: {self.text}"


@dataclass
class Manifest:
    """The resources in a file, and what is wrong with them."""

    file: str
    dispatches: list[Document] = field(default_factory=list)
    templates: list[Document] = field(default_factory=list)
    schedules: list[Document] = field(default_factory=list)
    pools: list[Document] = field(default_factory=list)
    nodes: list[Document] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)

    @property
    def is_valid(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def folder(self) -> Path:
        """The directory that `file:` inputs are relative to.

        For standard input it is the working directory.
        """
        return Path(self.file).parent

    def report(self) -> str:
        """The findings by line. If there are too many to show, errors come before warnings."""
        shown = sorted(sorted(set(self.findings), key=lambda each: (each.severity, each.line))[:_SHOWN])
        more = len(set(self.findings)) - len(shown)
        return "\n".join([*map(str, shown), *([f"{self.file}: and {more:,} more"] if more else [])])

    def submission(self) -> Submission:
        if not self.is_valid:
            raise InvalidWorkflow(self.report())
        if self.nodes and not self.dispatches:
            raise InvalidWorkflow(f"{self.file} has only Nodes; give them to an open run with `towline add`")
        given = self._templates()
        if not self.dispatches and len(only := outermost(given)) == 1:
            dispatch = run_of_template(only[0].dispatch)
        elif not self.dispatches and (given or self.schedules):
            raise InvalidWorkflow(
                f"{self.file} has no Dispatch to run; store its resources with `towline deploy`"
            )
        elif len(self.dispatches) != 1:
            raise InvalidWorkflow(f"{self.file} has {len(self.dispatches)} Dispatches; a run needs just one")
        else:
            dispatch = self._without_uploads(self.dispatches[0])
        submission = Submission(dispatch, [pool.data for pool in self.pools], templates=given)
        if template := by_name(given).get(submission.spec.get("template", "")):
            submission.inherited_parameters = template.spec.get("parameters", {})
        submission.nodes = self.node_specs()
        tasks = [
            submission.spec.get("defaults"),
            *submission.spec.get("tasks", ()),
            *(each.get("definition") for each in submission.nodes.values()),
        ]
        inputs.upload(tasks, self.folder, submission)
        return submission

    def deployment(self) -> Deployment:
        """The file's templates, schedules and pools. A Dispatch becomes a template."""
        if not self.is_valid:
            raise InvalidWorkflow(self.report())
        if self.nodes:
            raise InvalidWorkflow(f"{self.file} has Nodes, which belong to one run and cannot be deployed")
        # One that only names a template is there for `towline run`.
        graphs = [each for each in self.dispatches if "template" not in each.data["spec"]]
        made = [Deployment.of_dispatch(self._with_files(each)).templates[0] for each in graphs]
        schedules, pools = ([each.data for each in kind] for kind in (self.schedules, self.pools))
        deployment = Deployment([*self._templates(), *made], schedules, pools)
        if len(by_name(deployment.templates)) < len(deployment.templates):
            raise InvalidWorkflow(f"{self.file} has a Dispatch with the name of another, or of a template")
        if not (deployment.templates or schedules or pools):
            raise InvalidWorkflow(f"{self.file} only names a template; there is nothing to deploy")
        return deployment

    def _templates(self) -> list[Submission]:
        return [self._with_files(each) for each in self.templates]

    def _with_files(self, document: Document) -> Submission:
        submission = Submission(self._without_uploads(document), standalone=True)
        inputs.upload(
            [submission.spec.get("defaults"), *submission.spec.get("tasks", ())], self.folder, submission
        )
        return submission

    def _without_uploads(self, document: Document) -> dict[str, Any]:
        if document.data["spec"].get("uploads"):
            raise InvalidWorkflow(f"{self.file} lists spec.uploads, whose bytes only their submitter has")
        return dict(document.data)

    def check_uses(self, known: Templates) -> None:
        """Add what is wrong with the file's uses of these templates."""
        for line, text in template_uses.problems([*self.dispatches, *self.templates, *self.schedules], known):
            self.add(line, text)

    def node_specs(self) -> dict[str, dict[str, Any]]:
        """What each Node asks for, by task."""
        specs = (node.data["spec"] for node in self.nodes)
        return {
            spec["task"]: {key: spec[key] for key in ("definition", "cancel", "priority") if key in spec}
            for spec in specs
        }

    def float_parameters(self, template: str | None = None) -> set[str]:
        """The parameters that were written as floats, though 1.0 is read as an integer."""
        named = [each for each in self.templates if each.data["metadata"]["name"] == template]
        documents = [*self.dispatches, *named]
        places = (
            each.place(("spec", "parameters")) for each in documents if "parameters" in each.data["spec"]
        )
        return {name for each in places for name, place in (each.parts or {}).items() if place.spelt_as_float}

    def add(self, line: int, text: str, severity: str = "error") -> None:
        self.findings.append(Diagnostic(self.file, line, severity, text))


def run_of_template(template: dict[str, Any]) -> dict[str, Any]:
    """A Dispatch that runs a template, and has its name, namespace and labels."""
    metadata = {
        key: each for key, each in template["metadata"].items() if key in ("name", "namespace", "labels")
    }
    return {"metadata": metadata, "spec": {"template": metadata["name"]}}
