"""The commands and their help. Imports are inside the commands, so that `--help` answers at once."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from towline.cli.commands import cache, doctor, visualize
from towline.cli.options import (
    AnyTaskName,
    Context,
    Exit,
    File,
    Local,
    Namespace,
    NoCache,
    Output,
    Parameters,
    Refresh,
    RunName,
    RunNames,
    Slots,
    TaskName,
    Watch,
    Workers,
    backend_of,
    find,
)
from towline.errors import RunFailed, TowlineError
from towline.version import VERSION

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"towline {VERSION}")
        raise typer.Exit


@app.callback()
def towline(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run graphs of Python functions and commands, here or on Kubernetes.

    Start with `towline run FILE`, which needs no cluster. Other commands act on the cluster of your
    kubeconfig or, with --local, on the runs of this machine.

    Exit status: 0 succeeded, 1 the workflow failed, 2 bad input or usage, 130 interrupted.
    """


@app.command()
def run(
    file: File,
    parameter: Parameters = None,
    workers: Workers = None,
    slots: Slots = None,
    no_cache: NoCache = False,
    refresh: Refresh = None,
    output: Output = None,
) -> None:
    """Run a workflow on this machine, and print its result."""
    from towline.cli import starting
    from towline.client.cache import Reuse

    starting.run(file, parameter or [], Reuse(no_cache, refresh or []), workers, slots, output)


@app.command()
def submit(
    file: File,
    parameter: Parameters = None,
    watch: Watch = False,
    no_cache: NoCache = False,
    refresh: Refresh = None,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Start a new run on the cluster, and print its name."""
    from towline.cli import starting
    from towline.client.cache import Reuse

    starting.submit(file, parameter or [], Reuse(no_cache, refresh or []), watch, namespace, context, output)


@app.command()
def retry(
    name: RunName,
    file: Annotated[
        str | None, typer.Argument(metavar="FILE", help="Corrected code: a manifest, or file.py:workflow.")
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
    from towline.client.cache import Reuse

    earlier = find(name, local, namespace, context)
    starting.retry(
        earlier, file, parameter or [], Reuse(no_cache, refresh or []), watch, workers, slots, output
    )


@app.command()
def lint(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Manifests, or file.py:workflow.")],
    parameter: Parameters = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Check workflows without running them."""
    from towline.cli import loading

    if not all([loading.lint(file, parameter or [], strict) for file in files]):  # noqa: C419 (check them all)
        raise typer.Exit(Exit.BAD_INPUT)


@app.command("list")
def list_runs(
    every: Annotated[bool, typer.Option("--all", "-a", help="List child runs too.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """List runs, oldest first."""
    from towline.cli import listing

    listing.list_runs(backend_of(local, namespace, context), every, output)


@app.command()
def get(
    name: RunName,
    every: Annotated[bool, typer.Option("--all", "-a", help="Show every task of a large run.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Show a run's tasks, with their phases, times and errors."""
    from towline.cli import listing

    listing.get(find(name, local, namespace, context), every, output)


@app.command()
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


@app.command()
def logs(
    name: RunName,
    task: AnyTaskName = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run or task ends.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Print the output of a run's tasks."""
    from towline.cli import following

    following.logs(find(name, local, namespace, context), task, follow)


@app.command()
def result(
    name: RunName,
    task: AnyTaskName = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Print the result of a finished run, or of one task."""
    from towline.cli import results

    results.show(find(name, local, namespace, context), task, output)


@app.command()
def explain(
    name: RunName,
    task: TaskName,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Tell a task's story, and what it waits for."""
    from towline.cli import explaining

    explaining.explain(find(name, local, namespace, context), task, output)


@app.command()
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
    from towline.cli import controlling

    controlling.download(find(name, local, namespace, context), task, directory, force)


@app.command()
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


@app.command()
def suspend(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Start no more tasks. Those that run go on."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.suspend(), "suspended")


@app.command()
def resume(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Let suspended runs go on."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.resume(), "resumed")


@app.command()
def close(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Let open runs end, once the tasks that they have are done."""
    from towline.cli import controlling

    controlling.change(backend_of(local, namespace, context), names, lambda each: each.close(), "closed")


@app.command(context_settings={"ignore_unknown_options": True})  # a priority may be negative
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


@app.command()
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


@app.command()
def delete(
    names: RunNames, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Stop runs, and remove them with their results and logs."""
    from towline.client.run import find_run

    backend = backend_of(local, namespace, context)
    for each in [find_run(backend, name) for name in names]:
        each.delete()
        print(f"{each.name} deleted")


app.add_typer(visualize.commands)
app.add_typer(cache.commands, name="cache")
app.add_typer(doctor.commands)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # tidy up as after Ctrl-C
    try:
        app(prog_name="towline")
    except TowlineError as error:
        from towline.cli.terminal import printable

        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(Exit.FAILED if isinstance(error, RunFailed) else Exit.BAD_INPUT)
