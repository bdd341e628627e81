"""`run`, `submit`, `deploy`, `retry` and `lint`: the commands that take a workflow."""

from typing import Annotated

import typer

from towline.cli.options import (
    Context,
    Exit,
    File,
    Format,
    Labels,
    Local,
    Namespace,
    NewName,
    NoCache,
    Output,
    Parameters,
    Refresh,
    RunName,
    Slots,
    Watch,
    Workers,
    find,
)

commands = typer.Typer()


@commands.command()
def run(
    file: File,
    parameter: Parameters = None,
    name: NewName = None,
    label: Labels = None,
    workers: Workers = None,
    slots: Slots = None,
    no_cache: NoCache = False,
    refresh: Refresh = None,
    output: Output = None,
) -> None:
    """Run a workflow on this machine, and print its result."""
    from towline.cli import starting
    from towline.client.cache import CacheOptions

    naming = starting.Naming(name, label or [])
    starting.run(file, parameter or [], naming, CacheOptions(no_cache, refresh or []), workers, slots, output)


@commands.command()
def submit(
    file: File,
    parameter: Parameters = None,
    name: NewName = None,
    label: Labels = None,
    watch: Watch = False,
    no_cache: NoCache = False,
    refresh: Refresh = None,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Start a new run on the cluster, and print its name."""
    from towline.cli import starting
    from towline.client.cache import CacheOptions

    naming = starting.Naming(name, label or [])
    starting.submit(
        file,
        parameter or [],
        naming,
        CacheOptions(no_cache, refresh or []),
        watch,
        namespace,
        context,
        output,
    )


@commands.command()
def deploy(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A manifest, or file.py:workflow.")],
    name: Annotated[str | None, typer.Option(help="The template's name. Default: the workflow's.")] = None,
    cron: Annotated[
        list[str] | None,
        typer.Option(metavar="EXPR", help="Add a schedule, such as '0 3 * * *'. May be repeated."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="TZ", help="The zone of --cron. Default: UTC.")
    ] = None,
    parameter: Parameters = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Annotated[
        Format | None, typer.Option("--output", "-o", help="Store nothing, and print the manifests.")
    ] = None,
) -> None:
    """Store a workflow, to run by name or on a schedule.

    A manifest's templates, schedules and pools are stored as they are.
    """
    from towline.cli import deploying

    schedule = {"cron": cron[0] if cron and len(cron) == 1 else cron, "timezone": timezone}
    deploying.deploy(file, name, schedule, parameter or [], local, namespace, context, output)


@commands.command()
def retry(
    name: RunName,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="Corrected code: a manifest, file.py:workflow or template/NAME."),
    ] = None,
    parameter: Parameters = None,
    watch: Watch = False,
    workers: Workers = None,
    slots: Slots = None,
    no_cache: NoCache = False,
    refresh: Refresh = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Run again what has not succeeded in an earlier run.

    The new run reuses the rest. With no FILE, it has the code of the earlier one.
    """
    from towline.cli import starting
    from towline.client.cache import CacheOptions

    earlier = find(name, local, namespace, context)
    starting.retry(
        earlier, file, parameter or [], CacheOptions(no_cache, refresh or []), watch, workers, slots, output
    )


@commands.command()
def lint(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Manifests, or file.py:workflow.")],
    parameter: Parameters = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Check workflows without running them."""
    from towline.cli import loading

    if not loading.lint(files, parameter or [], strict):
        raise typer.Exit(Exit.BAD_INPUT)
