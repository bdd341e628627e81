"""`cancel`, `suspend`, `resume`, `close`, `prioritize`, `add` and `delete`: commands that change runs."""

from typing import Annotated

import typer

from towline.cli.options import (
    AnyRunName,
    AnyRunNames,
    Context,
    Local,
    Namespace,
    RunName,
    RunNames,
    TaskName,
    backend_of,
    find,
)
from towline.cli.selectors import (
    DryRun,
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


@commands.command()
def cancel(
    name: AnyRunName = None,
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="TASK", help="Only these tasks. Or the names of more runs.")
    ] = None,
    phase: Phases = None,
    labels: LabelSelectors = None,
    pattern: Patterns = None,
    template: Templates = None,
    schedule: Schedules = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    dry_run: DryRun = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Stop a run, some of its tasks, or all runs that match. Records and logs stay."""
    from towline.cli import controlling

    selector = selector_of(phase, labels, pattern, template, schedule, older_than, newer_than)
    controlling.refuse_both(name is not None, selector)
    backend = backend_of(local, namespace, context)
    if name is None:
        controlling.cancel_matching(backend, selector, dry_run)
    else:
        controlling.cancel(backend, name, tasks or [], dry_run)


@commands.command()
def suspend(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Start no more tasks. Those that run go on."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.suspend(), "suspended")


@commands.command()
def resume(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Let suspended runs go on."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.resume(), "resumed")


@commands.command()
def close(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Let open runs end, once the tasks that they have are done."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.close(), "closed")


@commands.command(context_settings={"ignore_unknown_options": True})  # a priority may be negative
def prioritize(
    name: RunName,
    task: TaskName,
    priority: Annotated[int, typer.Argument(help="Among the tasks that are ready, higher starts first.")],
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Change the priority of one task."""
    from towline.cli import controlling

    found = find(name, local, namespace, context)
    controlling.edit(found, task, {"priority": priority}, f"has priority {priority}")


@commands.command()
def add(
    name: RunName,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Node manifests (- for standard input).")
    ],
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Add tasks to a run that is open."""
    from towline.cli import controlling

    controlling.add(find(name, local, namespace, context), files)


@commands.command()
def delete(
    names: AnyRunNames = None,
    phase: Phases = None,
    labels: LabelSelectors = None,
    pattern: Patterns = None,
    template: Templates = None,
    schedule: Schedules = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    dry_run: DryRun = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Stop runs, and remove them with their results and logs.

    Selectors pass over unfinished runs, unless --phase names their phase.

    Also takes what `deploy` has stored: template/NAME, schedule/NAME or pool/NAME.
    """
    from towline.cli import controlling

    selector = selector_of(phase, labels, pattern, template, schedule, older_than, newer_than)
    controlling.refuse_both(bool(names), selector)
    backend = backend_of(local, namespace, context)
    if names:
        controlling.delete(backend, names, dry_run)
    else:
        controlling.delete_matching(backend, selector, dry_run)
