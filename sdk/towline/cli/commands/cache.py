"""`cache list` and `cache clear`."""

import time
from typing import Annotated

import typer

from towline.cli.options import Context, Local, Namespace, Output, backend_of

commands = typer.Typer(no_args_is_help=True, help="List or clear the cached outcomes of a namespace.")

Task = Annotated[str | None, typer.Argument(metavar="TASK", help="Only those of the tasks of this name.")]


@commands.command("list")
def list_entries(
    task: Task = None,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    output: Output = None,
) -> None:
    """List the cache's entries, oldest first."""
    from towline.cli.console import print_table
    from towline.cli.terminal import print_data
    from towline.text import duration, one_line, say

    backend = backend_of(local, namespace, context)
    found, now = backend.cache_entries(), time.time()
    entries = [each for each in found if each.expires_at > now and task in (None, each.task)]
    entries.sort(key=lambda each: each.cached_at)
    if output:
        print_data([each.to_json() for each in entries], output)
        return
    if not entries:
        of_task = "" if task is None else f" for the task {task!r}"
        say(f"nothing is cached{of_task} in the namespace {backend.namespace!r}")
        return
    rows = [("KEY", "TASK", "RUN", "AGE", "EXPIRES IN", "BYTES")]
    for each in entries:
        names = one_line(each.task or "-"), one_line(each.run or "-")
        times = duration(max(0, now - each.cached_at)), duration(each.expires_at - now)
        rows.append((one_line(each.key[:12]), *names, *times, "-" if each.size is None else f"{each.size:,}"))
    print_table(rows)


@commands.command()
def clear(
    task: Task = None, local: Local = False, namespace: Namespace = None, context: Context = None
) -> None:
    """Remove the cache's entries. Runs keep their own results."""
    count = backend_of(local, namespace, context).clear_cache(task)
    print(f"{count:,} cache {'entry' if count == 1 else 'entries'} removed")
