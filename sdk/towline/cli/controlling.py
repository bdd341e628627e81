"""Implements the commands that change an unfinished run."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import typer

from towline.cli.options import Exit
from towline.client import control
from towline.client.adding import Adder
from towline.client.backend import Backend
from towline.client.run import Run, find_run
from towline.errors import InvalidWorkflow, NotFound
from towline.manifest import inputs, reader, referenced_files
from towline.manifest.submission import Submission
from towline.text import one_line, say


def change(backend: Backend, names: list[str], action: Callable[[Run[Any]], None], done: str) -> None:
    """Apply `action` to each named run, and print `done` after its name. All runs are looked up first."""
    for run in [find_run(backend, name) for name in names]:
        action(run)
        phase = run.snapshot.status.phase
        print(f"{run.name} had already ended: {phase}" if phase.terminal else f"{run.name} {done}")


def cancel(backend: Backend, name: str, rest: list[str]) -> None:
    """Cancel the tasks in `rest` if the run has them all.

    Otherwise treat `rest` as the names of more runs.
    """
    run = find_run(backend, name)
    try:
        for word in rest:
            run.vertex(word)
    except NotFound as no_task:
        try:
            return change(backend, [name, *rest], Run.cancel, "cancelled")
        except NotFound:
            raise no_task from None
    for task in rest:
        edit(run, task, {"cancel": True}, "cancelled")
    if not rest:
        change(backend, [run.name], Run.cancel, "cancelled")


def edit(run: Run[Any], task: str, fields: dict[str, Any], done: str) -> None:
    """Set fields of one task's Node, and print `done` after the task's name."""
    outcome = done if control.edit_task(run, task, fields) else "had already ended"
    print(one_line(f"task {task!r} of {run.name} {outcome}"))


def add(run: Run[Any], files: list[str]) -> None:
    with closing(Submission({})) as submission:
        specs = _read_nodes(run, files, submission)
        Adder(run).add(specs, submission.uploads)
    for task in specs:
        print(one_line(f"task {task!r} added to {run.name}"))


def _read_nodes(run: Run[Any], files: list[str], submission: Submission) -> dict[str, dict[str, Any]]:
    specs: dict[str, dict[str, Any]] = {}
    of_run = {"parameters": run.backend.spec(run.snapshot).get("parameters", {})}
    for manifest in (reader.read(file, dispatch=run.name) for file in files):
        if manifest.findings:
            say(manifest.report())
        if not manifest.is_valid:
            raise typer.Exit(Exit.BAD_INPUT)
        if not manifest.nodes:
            raise InvalidWorkflow(f"{manifest.file} has no Node; a new run is started with `towline submit`")
        for task, spec in manifest.node_specs().items():
            inputs.upload([spec["definition"]], manifest.folder, submission)
            referenced_files.upload_for_nodes({task: spec}, of_run, manifest.folder, submission)
            if specs.setdefault(task, spec) != spec:
                raise InvalidWorkflow(f"{manifest.file}: an earlier file has another task named {task!r}")
    return specs
