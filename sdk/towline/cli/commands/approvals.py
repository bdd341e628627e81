"""`approve` and `reject`."""

import json
from typing import Annotated

import typer

from towline.cli.options import Context, Local, Namespace, RunName, TaskName, find
from towline.errors import TowlineError

commands = typer.Typer()


@commands.command()
def approve(
    name: RunName,
    task: TaskName,
    value: Annotated[str, typer.Option(metavar="JSON", help="Becomes `value` in its result.")] = "null",
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Let a run go on past a task that waits for approval."""
    from towline.text import one_line

    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise TowlineError(f"--value is not JSON ({error}); text needs quotes, as in '\"yes\"'") from None
    where = find(name, local, namespace, context).approve(task, parsed)
    print(one_line(f"task {task!r} of {where} approved"))


@commands.command()
def reject(
    name: RunName,
    task: TaskName,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Goes into the task's error.")] = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
) -> None:
    """Fail a task that waits for approval."""
    from towline.text import one_line

    where = find(name, local, namespace, context).reject(task, reason)
    print(one_line(f"task {task!r} of {where} rejected"))
