"""Implements the commands that change or delete runs."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from towline.cli import loading
from towline.client import control
from towline.client.adding import Adder
from towline.client.backend import Backend
from towline.client.run import Run, find_run
from towline.client.selecting import Selector, select_to_change
from towline.errors import InvalidWorkflow, NotFound, TowlineError
from towline.manifest import inputs, reader, referenced_files
from towline.manifest.submission import Submission
from towline.text import one_line, say


def change(backend: Backend, names: list[str], action: Callable[[Run[Any]], None], done: str) -> None:
    """Apply `action` to each named run, and print `done` after its name. All runs are looked up first."""
    for run in [find_run(backend, name) for name in names]:
        action(run)
        _print_change(run, done)


def _print_change(run: Run[Any], done: str) -> None:
    phase = run.snapshot.status.phase
    print(f"{run.name} had already ended: {phase}" if phase.terminal else f"{run.name} {done}")


def refuse_both(has_names: bool, selector: Selector) -> None:
    if has_names and not selector.is_empty:
        raise TowlineError("name the runs, or choose them with options such as --phase and -l, but not both")


def cancel(backend: Backend, name: str, rest: list[str], dry_run: bool) -> None:
    """Cancel the tasks in `rest` if the run has them all.

    Otherwise treat `rest` as the names of more runs.
    """
    run = find_run(backend, name)
    try:
        for word in rest:
            run.vertex(word)
    except NotFound as no_task:
        try:
            runs = [run, *(find_run(backend, each) for each in rest)]
        except NotFound:
            raise no_task from None
        return _cancel(runs, dry_run)
    for task in rest:
        if dry_run:
            outcome = "had already ended" if run.task(task).status.phase.terminal else "would be cancelled"
            print(one_line(f"task {task!r} of {run.name} {outcome}"))
        else:
            edit(run, task, {"cancel": True}, "cancelled")
    if not rest:
        _cancel([run], dry_run)


def cancel_matching(backend: Backend, selector: Selector, dry_run: bool) -> None:
    found = [Run[Any](backend, each) for each in select_to_change(backend, selector)]
    if not (runs := [run for run in found if not run.snapshot.status.phase.terminal]):
        say(f"no unfinished run matches in the namespace {backend.namespace!r}")
    _cancel(runs, dry_run)


def _cancel(runs: list[Run[Any]], dry_run: bool) -> None:
    for run in runs:
        try:
            if not dry_run:
                run.cancel()
        except NotFound:
            print(f"{run.name} had already been deleted")
        else:
            _print_change(run, "would be cancelled" if dry_run else "cancelled")


def delete(backend: Backend, names: list[str], dry_run: bool) -> None:
    """Nothing is deleted if a name is wrong."""
    deployed = {name: found for name in names if (found := _deployed(name))}
    for kind, name in deployed.values():
        backend.resources.get(kind, name)
    _delete([find_run(backend, name) for name in names if name not in deployed], dry_run)
    for given, (kind, name) in deployed.items():
        if not dry_run:
            backend.resources.delete(kind, name)
        print(f"{given} {'would be ' * dry_run}deleted")


def _deployed(argument: str) -> tuple[str, str] | None:
    """The kind and name in KIND/NAME. The kind is short, or as `deploy` prints it."""
    kinds = {"template": "DispatchTemplate", "schedule": "DispatchSchedule", "pool": "WorkerPool"}
    kinds |= {kind.lower(): kind for kind in kinds.values()}
    prefix, _, name = argument.partition("/")
    return (kinds[prefix], name) if name and prefix in kinds else None


def delete_matching(backend: Backend, selector: Selector, dry_run: bool) -> None:
    """A clean-up must not stop work by accident, so an unfinished run goes only if its phase is named."""
    if not (found := select_to_change(backend, selector)):
        say(f"no run matches in the namespace {backend.namespace!r}")
    runs = []
    for each in found:
        if (phase := each.status.phase).terminal or selector.phases:
            runs.append(Run[Any](backend, each))
        else:
            say(f"{each.name} is kept, because it is still {phase}; to delete it, add --phase {phase}")
    _delete(runs, dry_run)


def _delete(runs: list[Run[Any]], dry_run: bool) -> None:
    for run in runs:
        if not dry_run:
            run.delete()
        print(f"{run.name} {'would be ' * dry_run}deleted")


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
    for manifest in (loading.checked(reader.read(file, dispatch=run.name)) for file in files):
        if not manifest.nodes:
            raise InvalidWorkflow(f"{manifest.file} has no Node; a new run is started with `towline submit`")
        for task, spec in manifest.node_specs().items():
            inputs.upload([spec["definition"]], manifest.folder, submission)
            referenced_files.upload_for_nodes({task: spec}, of_run, manifest.folder, submission)
            if specs.setdefault(task, spec) != spec:
                raise InvalidWorkflow(f"{manifest.file}: an earlier file has another task named {task!r}")
    return specs
