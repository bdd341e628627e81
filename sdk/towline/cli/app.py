"""Puts the command line together, and turns errors into exit statuses. The commands are in `commands/`."""

import signal
import sys
from typing import Annotated

import typer

from towline.cli.commands import (
    approvals,
    cache,
    control,
    debugging,
    doctor,
    schedule,
    show,
    start,
    visualize,
)
from towline.cli.options import (
    Exit,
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


# In the order of `towline --help`.
app.add_typer(start.commands)
app.add_typer(show.commands)
app.add_typer(debugging.commands)
app.add_typer(control.commands)
app.add_typer(approvals.commands)
app.add_typer(visualize.commands)
app.add_typer(schedule.commands, name="schedule")
app.add_typer(cache.commands, name="cache")
app.add_typer(doctor.commands)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM cleans up as Ctrl-C does
    if sys.argv[1:2] == ["run"]:  # building the other commands would slow the start of a short run
        del app.registered_groups[1:]
    try:
        app(prog_name="towline")
    except TowlineError as error:
        from towline.text import printable

        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(Exit.FAILED if isinstance(error, RunFailed) else Exit.BAD_INPUT)
