"""`schedule` and its commands."""

import os
import sys
from typing import Annotated

import typer

from towline.cli.options import Context, Exit, Local, Namespace, Output, Watch, backend_of

commands = typer.Typer(no_args_is_help=True, help="Look at schedules, control them, and run past instants.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A schedule's name.")]
Names = Annotated[list[str], typer.Argument(metavar="NAME", help="Names of schedules.")]
_TIME = "A date, or a date and time. Without an offset, it is in the schedule's zone."


@commands.command()
def preview(
    source: Annotated[str, typer.Argument(metavar="FILE|NAME", help="A manifest, or a deployed schedule.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help=f"{_TIME} Default: now.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many instants.")] = 10,
    name: Annotated[str | None, typer.Option(help="Which schedule, if the file has several.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print a schedule's next instants. A file needs no cluster."""
    from towline.cli import scheduling
    from towline.client.schedules import Schedule

    if (
        source == "-"
        or os.path.isfile(source)
        or "/" in source
        or source.endswith((".yaml", ".yml", ".json"))
    ):
        spec = scheduling.spec_in(source, name)
    else:
        spec = Schedule(backend_of(local, namespace, context), source).spec
    scheduling.preview(spec, start, count)


@commands.command()
def backfill(
    name: Name,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help=_TIME)],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help="Likewise. A date includes that day.")],
    parallel: Annotated[int, typer.Option(min=1, max=100, help="Runs at once.")] = 1,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Run a schedule's past instants, except those that succeeded, and wait for them."""
    from towline.cli import scheduling

    if not scheduling.backfill(backend_of(local, namespace, context), name, start, end, parallel):
        raise typer.Exit(Exit.FAILED)


@commands.command("list")
def list_schedules(
    local: Local = False, namespace: Namespace = None, context: Context = None, output: Output = None
) -> None:
    """List the schedules, with their last and next instants."""
    from towline.cli import scheduling

    scheduling.list_schedules(backend_of(local, namespace, context), output)


@commands.command()
def trigger(
    name: Name,
    watch: Watch = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Start a run of a schedule now, and print its name. With --local, it runs as with `towline run`."""
    from towline.cli import starting
    from towline.client.schedules import Schedule

    backend = backend_of(local, namespace, context)
    starting.start_on(backend, Schedule(backend, name).triggered(), watch, output)


@commands.command()
def suspend(names: Names, local: Local = False, namespace: Namespace = None, context: Context = None) -> None:
    """Start no more runs until `resume`. Those that have started go on."""
    from towline.client import schedules

    backend = backend_of(local, namespace, context)
    for name in names:
        schedules.set_suspended(backend, name, True)
        print(f"{name} suspended")


@commands.command()
def resume(names: Names, local: Local = False, namespace: Namespace = None, context: Context = None) -> None:
    """Go on with the next instant. None from the suspension is caught up."""
    from towline.client import schedules

    backend = backend_of(local, namespace, context)
    for name in names:
        schedules.set_suspended(backend, name, False)
        print(f"{name} resumed")


@commands.command()
def delete(names: Names, local: Local = False, namespace: Namespace = None, context: Context = None) -> None:
    """Remove schedules. Their runs and templates stay."""
    from towline.client import schedules

    backend = backend_of(local, namespace, context)
    for name in names:
        backend.resources.delete(schedules.KIND, name)
        print(f"{name} deleted")


@commands.command()
def serve(local: Annotated[bool, typer.Option("--local", hidden=True)] = True) -> None:
    """Start the runs of this machine's schedules, until Ctrl-C."""
    # -P: a file such as random.py in the user's directory must not shadow what it imports.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "towline_operator.local.schedules"])
