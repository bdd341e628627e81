"""`stack` and `debug`."""

from typing import Annotated

import typer

from towline.cli.options import Address, AnyAddress, Context, Local, Namespace, Output, RunName, find_task

commands = typer.Typer()


@commands.command()
def stack(
    name: RunName,
    task: AnyAddress = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """Print the Python stacks of running tasks."""
    from towline.cli import stack_traces

    stack_traces.show(*find_task(name, task, local, namespace, context), output)


@commands.command()
def debug(
    name: RunName,
    task: Address,
    index: Annotated[
        int | None,
        typer.Option(min=0, help="Which item. Default: the first that failed.", show_default=False),
    ] = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Run a task again here, and open pdb where it raises.

    It has its recorded code, inputs, files and env. The recorded run stays as it is. This runs the run's code
    with your rights, so use it only on runs that you trust.
    """
    from towline.client import debugging

    raise typer.Exit(debugging.debug(*find_task(name, task, local, namespace, context), index))
