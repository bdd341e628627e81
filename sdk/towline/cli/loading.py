"""Turns the FILE argument, a manifest, `file.py:workflow` or `template/NAME`, into what it describes."""

import os
import re
from collections.abc import Callable
from contextlib import closing

import typer

from towline.cli.options import Exit
from towline.client.backend import Backend
from towline.errors import InvalidWorkflow
from towline.manifest import graph_limits, parameters, reader, referenced_files, template_uses
from towline.manifest.contents import Manifest
from towline.manifest.deployment import TEMPLATE, Deployment
from towline.manifest.submission import Submission
from towline.text import say

_PYTHON = re.compile(r"(?P<path>.+\.py)(:(?P<name>[^:/]*))?", re.DOTALL)
_TEMPLATE = re.compile(
    r"(template|dispatchtemplate|dpt)/(?P<name>[^/]+)(?<!\.yaml)(?<!\.yml)(?<!\.json)(?<!\.py)"
)

Connect = Callable[[Submission | None], Backend]


def is_python(file: str) -> bool:
    return bool(_PYTHON.fullmatch(file))


def template_named(file: str) -> str | None:
    """The name in `template/NAME`, unless there is such a file."""
    match = _TEMPLATE.fullmatch(file)
    return match["name"] if match and not (os.path.exists(file) or _PYTHON.fullmatch(file)) else None


def load(file: str, assignments: list[str], connect: Connect, is_local: bool = False) -> Submission:
    """Read a manifest, or build a Python workflow, with the `-p` options applied.

    `connect` gives the place where templates are deployed, for a submission that may name its namespace.
    A syntax error in `spec.source` stops only a local run, because a cluster may have a newer Python.
    """
    if name := template_named(file):
        return parameters.run_with(connect(None).resources.get(TEMPLATE, name), assignments)
    if match := _PYTHON.fullmatch(file):
        from towline.cli import python_files

        return python_files.load(match["path"], match["name"], assignments)
    manifest = _read(file, is_local)
    submission = _with_parameters(manifest, assignments, connect)
    referenced_files.upload(submission, manifest.folder)
    for each in submission.templates:
        referenced_files.upload(
            each, manifest.folder, (user.spec for user in (submission, *submission.templates))
        )
    return submission


def load_deployment(file: str, assignments: list[str], is_local: bool) -> Deployment:
    if match := _PYTHON.fullmatch(file):
        from towline.cli import python_files

        return python_files.load_deployment(match["path"], match["name"], assignments)
    manifest = _read(file, is_local)
    deployment = manifest.deployment()
    if assignments:
        template = deployment.only_template()
        parameters.override(
            template, assignments, manifest.float_parameters(template.dispatch["metadata"]["name"])
        )
    users = [each.spec for each in deployment.templates]
    users += [each["spec"]["dispatch"] for each in deployment.schedules]
    for each in deployment.templates:
        alone = {"template": each.dispatch["metadata"]["name"]}  # it may be run by itself too
        referenced_files.upload(each, manifest.folder, [alone, *users])
    return deployment


def _read(file: str, is_local: bool) -> Manifest:
    return checked(reader.read(file, syntax="error" if is_local else "warning"))


def checked(manifest: Manifest) -> Manifest:
    """Print a manifest's warnings and errors, and exit if it has errors."""
    if manifest.findings:
        say(manifest.report())
    if not manifest.is_valid:
        raise typer.Exit(Exit.BAD_INPUT)
    return manifest


def _with_parameters(manifest: Manifest, assignments: list[str], connect: Connect | None) -> Submission:
    submission = manifest.submission()
    name = submission.spec.get("template")
    if name and assignments and name not in template_uses.by_name(manifest.templates):
        if connect is None:
            return submission  # only the template knows the parameters
        template = connect(submission).resources.get(TEMPLATE, name)
        submission.inherited_parameters = template["spec"].get("parameters", {})
    parameters.override(submission, assignments, manifest.float_parameters(name))
    return submission


def lint(files: list[str], assignments: list[str], strict: bool) -> bool:
    """Print the problems of some files, and return whether all pass. Each may use the others' templates."""
    manifests = {file: reader.read(file, syntax="error") for file in files if not _PYTHON.fullmatch(file)}
    valid = [each for each in manifests.values() if each.is_valid]
    if known := template_uses.by_name([each for manifest in valid for each in manifest.templates]):
        for manifest in valid:
            manifest.check_uses(known | template_uses.by_name(manifest.templates))
    verdicts = [_lint(file, manifests.get(file), assignments, strict) for file in files]
    return all(verdicts)


def _lint(file: str, manifest: Manifest | None, assignments: list[str], strict: bool) -> bool:
    try:
        if match := _PYTHON.fullmatch(file):
            from towline.cli import python_files

            with closing(python_files.load(match["path"], match["name"], assignments)) as submission:
                graph_limits.check_items(submission.spec)
        elif manifest:
            if manifest.findings:
                say(manifest.report())
            if not manifest.is_valid or (strict and manifest.findings):
                return False
            if assignments:
                _with_parameters(manifest, assignments, None).close()
            for each in (*manifest.dispatches, *manifest.templates):
                graph_limits.check_items(each.data["spec"])
            for each in manifest.dispatches:
                list(referenced_files.find(each.data["spec"], manifest.folder))
    except InvalidWorkflow as error:
        say(f"{file}: error: {error}")
        return False
    print(f"{file}: ok")
    return True
