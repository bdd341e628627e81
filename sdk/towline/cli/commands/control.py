"""`cancel`, `suspend`, `resume`, `close`, `prioritize`, `add` and `delete`: commands that change runs."""

from typing import Annotated

import typer

from towline.cli.options import (
    Context,
    Local,
    Namespace,
    RunName,
    RunNames,
    TaskName,
    backend_of,
    find,
)

commands = typer.Typer()


@commands.command()
def cancel(
    name: RunName,
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="TASK", help="Only these tasks. Or the names of more runs.")
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Stop a run, or some of its tasks. Records and logs stay."""
    from towline.cli import controlling

    controlling.cancel(backend_of(local, namespace, context), name, tasks or [])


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
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Stop runs, and remove them with their results and logs.

    Also takes what `deploy` has stored: template/NAME, schedule/NAME or pool/NAME.
    """
    from towline.client.run import find_run

    backend = backend_of(local, namespace, context)
    deployed = {name: found for name in names if (found := _deployed(name))}
    for kind, name in deployed.values():
        backend.resources.get(kind, name)  # nothing is deleted if a name is wrong
    for each in [find_run(backend, name) for name in names if name not in deployed]:
        each.delete()
        print(f"{each.name} deleted")
    for given, (kind, name) in deployed.items():
        backend.resources.delete(kind, name)
        print(f"{given} deleted")


def _deployed(argument: str) -> tuple[str, str] | None:
    """The kind and name in KIND/NAME. The kind is short, or as `deploy` prints it."""
    kinds = {"template": "DispatchTemplate", "schedule": "DispatchSchedule", "pool": "WorkerPool"}
    kinds |= {kind.lower(): kind for kind in kinds.values()}
    prefix, _, name = argument.partition("/")
    return (kinds[prefix], name) if name and prefix in kinds else None
