"""Turns the FILE argument, a manifest or `file.py:workflow`, into a submission."""

import re
from contextlib import closing

import typer

from towline.cli.options import Exit
from towline.errors import InvalidWorkflow
from towline.manifest import graph_limits, parameters, reader
from towline.manifest.submission import Submission
from towline.text import say

_PYTHON = re.compile(r"(?P<path>.+\.py)(:(?P<name>[^:/]*))?", re.DOTALL)


def load(file: str, assignments: list[str], is_local: bool = False) -> Submission:
    """Read a manifest, or build a Python workflow, with the `-p` options applied.

    A syntax error in `spec.source` stops only a local run, because a cluster may have a newer Python.
    """
    if match := _PYTHON.fullmatch(file):
        from towline.cli import python_files

        return python_files.load(match["path"], match["name"], assignments)
    manifest = reader.read(file, syntax="error" if is_local else "warning")
    if manifest.findings:
        say(manifest.report())
    if not manifest.is_valid:
        raise typer.Exit(Exit.BAD_INPUT)
    return _with_parameters(manifest, assignments)


def _with_parameters(manifest: reader.Manifest, assignments: list[str]) -> Submission:
    submission = manifest.submission()
    parameters.override(submission, assignments, manifest.float_parameters())
    return submission


def lint(file: str, assignments: list[str], strict: bool) -> bool:
    """Print the problems of a file, and return whether it passes."""
    try:
        if _PYTHON.fullmatch(file):
            with closing(load(file, assignments)) as submission:
                graph_limits.check_items(submission.spec)
        else:
            manifest = reader.read(file, syntax="error")
            if manifest.findings:
                say(manifest.report())
            if not manifest.is_valid or (strict and manifest.findings):
                return False
            if assignments:
                _with_parameters(manifest, assignments).close()
            for dispatch in manifest.dispatches:
                graph_limits.check_items(dispatch.data["spec"])
    except InvalidWorkflow as error:
        say(f"{file}: error: {error}")
        return False
    print(f"{file}: ok")
    return True
