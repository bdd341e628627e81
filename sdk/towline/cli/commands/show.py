"""`list`, `get`, `watch`, `logs`, `result`, `explain`, `diff` and `download`: the commands that read runs."""

from pathlib import Path
from typing import Annotated

import typer

from towline.cli.options import (
    Address,
    AnyAddress,
    AnyTaskName,
    Context,
    Local,
    Namespace,
    Output,
    RunName,
    backend_of,
    find,
    find_task,
)
from towline.cli.selectors import (
    LabelSelectors,
    NewerThan,
    OlderThan,
    Patterns,
    Phases,
    Schedules,
    Templates,
    selector_of,
)

commands = typer.Typer()


@commands.command("list")
def list_runs(
    every: Annotated[bool, typer.Option("--all", "-a", help="List child runs too.")] = False,
    phase: Phases = None,
    labels: LabelSelectors = None,
    pattern: Patterns = None,
    template: Templates = None,
    schedule: Schedules = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    show_parameters: Annotated[bool, typer.Option("--show-parameters", help="Add their parameters.")] = False,
    show_labels: Annotated[bool, typer.Option("--show-labels", help="Add their labels.")] = False,
    show_size: Annotated[bool, typer.Option("--show-size", help="Add their size in the store.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """List runs, oldest first."""
    from towline.cli import run_list

    selector = selector_of(phase, labels, pattern, template, schedule, older_than, newer_than)
    columns = {"parameters": show_parameters, "labels": show_labels, "size": show_size}
    shown = {name for name, is_wanted in columns.items() if is_wanted}
    run_list.list_runs(backend_of(local, namespace, context), selector, every, shown, output)


@commands.command()
def get(
    name: RunName,
    every: Annotated[
        bool, typer.Option("--all", "-a", help="Show every task, and every failed item.")
    ] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Show a run's tasks, with their phases, times and errors."""
    from towline.cli import listing

    listing.get(find(name, local, namespace, context), every, output)


@commands.command()
def watch(
    name: RunName,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Follow a run to its end, and print its result."""
    from towline.cli import following

    following.watch(find(name, local, namespace, context), output)


@commands.command()
def logs(
    name: RunName,
    task: AnyAddress = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run or task ends.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the output of a run's tasks."""
    from towline.cli import following

    following.logs(*find_task(name, task, local, namespace, context), follow)


@commands.command()
def result(
    name: RunName,
    task: AnyAddress = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Print the task's items that have succeeded, by index.")
    ] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Print the result of a finished run, or of one task or item."""
    from towline.cli import results

    results.show(*find_task(name, task, local, namespace, context), partial, output)


@commands.command()
def explain(
    name: RunName,
    task: Address,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Tell the story of a task or an item, and what it waits for."""
    from towline.cli import explaining

    explaining.explain(*find_task(name, task, local, namespace, context), output)


@commands.command()
def diff(
    first: RunName,
    second: RunName,
    every: Annotated[bool, typer.Option("--all", "-a", help="Show every task that differs.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Compare two runs' parameters, code and results."""
    from towline.cli import diffing

    a, b = (find(each, local, namespace, context) for each in (first, second))
    diffing.diff(a, b, every, output)


@commands.command()
def download(
    name: RunName,
    task: AnyTaskName = None,
    directory: Annotated[
        Path | None, typer.Option("--to", "-d", help="Where to put them. Default: a folder named as the run.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Fetch the files that a run's tasks have made.

    These are their outputs, and the kept directories of those that failed.
    """
    from towline.text import one_line, say

    run = find(name, local, namespace, context)
    paths = run.download(directory, task, force=force)
    for path in paths:
        print(one_line(str(path)))
    if not paths:
        subject = run.name if task is None else f"task {task!r}"
        say(f"{subject} has left no files: only `outputs` and, after a failure, `keepWorkdir` are saved")
