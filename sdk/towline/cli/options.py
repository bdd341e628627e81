"""The arguments and options that several commands share."""

import os
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import typer

from towline.protocol.limits import WORKERS

if TYPE_CHECKING:
    from towline.client.backend import Backend
    from towline.client.run import Run


LOCAL_VARIABLE = "TOWLINE_LOCAL"
_Task = TypeVar("_Task", bound=str | None)


class Exit(IntEnum):
    SUCCEEDED = 0
    FAILED = 1
    BAD_INPUT = 2


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


def backend_of(local: bool, namespace: str | None, context: str | None) -> "Backend":
    from towline.client.connecting import connect

    return connect(local=local, namespace=namespace, context=context)


def find(name: str, local: bool, namespace: str | None, context: str | None) -> "Run[Any]":
    """Look up the run that a command's arguments name."""
    from towline.client.run import find_run
    from towline.errors import NotFound

    try:
        return find_run(backend_of(local, namespace, context), name)
    except NotFound as error:
        if local and os.environ.get(LOCAL_VARIABLE):
            raise NotFound(f"{error}; for a run on the cluster, add --no-local") from None
        if local or namespace or context:
            raise
        raise NotFound(f"{error}; for a run of `towline run`, add --local") from None


def find_task(
    name: str, task: _Task, local: bool, namespace: str | None, context: str | None
) -> "tuple[Run[Any], _Task]":
    """As `find`, but CHILD/TASK, which is how commands print a child run's task, leads to that run."""
    from towline.client import child_runs
    from towline.client.run import Run

    run = find(name, local, namespace, context)
    if task is not None and "/" in task and not run.find_vertex(task):
        prefix, _, rest = task.partition("/")
        for child in child_runs.descendants(run.backend, run.snapshot):
            if child.name == prefix:
                return Run(run.backend, child), cast(_Task, rest)
    return run, task


def is_from_environment(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name == "ENVIRONMENT"


def _unless_cluster_is_named(context: typer.Context, local: bool) -> bool:
    """`-n` and `--context` override the variable. Options that were typed are parsed before the others."""
    names_cluster = context.params.get("namespace") or context.params.get("context")
    return local and not (names_cluster and is_from_environment(context, "local"))


def _complete(context: typer.Context, incomplete: str, run: str | None = None) -> list[str]:
    """Shell completions: the names of runs or, given `run`, of its tasks."""
    from towline.client.child_runs import root_runs
    from towline.client.connecting import connect
    from towline.client.run import LATEST, find_run
    from towline.errors import TowlineError

    where = {key: context.params.get(key) for key in ("namespace", "context")}
    try:
        backend = connect(local=bool(context.params.get("local")), **where)
        words = (
            list(find_run(backend, run).graph.ids) if run else [LATEST, *(d.name for d in root_runs(backend))]
        )
    except TowlineError:
        return []
    return [word for word in words if word.startswith(incomplete)]


def _complete_run(context: typer.Context, incomplete: str) -> list[str]:
    return _complete(context, incomplete)


def _complete_task(context: typer.Context, incomplete: str) -> list[str]:
    return _complete(context, incomplete, run) if (run := context.params.get("name")) else []


_RUN = typer.Argument(metavar="DISPATCH", help="A run's name, or @latest.", autocompletion=_complete_run)
_RUNS = typer.Argument(metavar="DISPATCH", help="Names of runs, or @latest.", autocompletion=_complete_run)
_TASK = typer.Argument(metavar="TASK", help="A task's name.", autocompletion=_complete_task)

RunName = Annotated[str, _RUN]
RunNames = Annotated[list[str], _RUNS]
AnyRunName = Annotated[str | None, _RUN]
AnyRunNames = Annotated[list[str] | None, _RUNS]
TaskName = Annotated[str, _TASK]
AnyTaskName = Annotated[
    str | None, typer.Argument(metavar="TASK", help="Only this task.", autocompletion=_complete_task)
]
Address = Annotated[
    str,
    typer.Argument(
        metavar="TASK", help="A task, or an item such as 'price[37]'.", autocompletion=_complete_task
    ),
]
AnyAddress = Annotated[
    str | None,
    typer.Argument(
        metavar="TASK", help="Only this task, or an item such as 'price[37]'.", autocompletion=_complete_task
    ),
]
File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A manifest (- for standard input), file.py:workflow or template/NAME."
    ),
]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="Set a parameter. May be repeated."),
]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: that of the context.")]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context to use.")]
Local = Annotated[
    bool,
    typer.Option(
        "--local/--no-local",
        envvar=LOCAL_VARIABLE,
        callback=_unless_cluster_is_named,
        show_default=False,
        help="Act on this machine, and not on the cluster.",
    ),
]
NewName = Annotated[
    str | None, typer.Option("--name", help="The run's name. Default: the workflow's, with a random end.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "-l", metavar="KEY=VALUE", help="Label the run. May be repeated."),
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
Refresh = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TASK", help="Run this task or group anew, and cache that. May hold *, and be repeated."
    ),
]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Wait, and print the result.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=WORKERS, help="Start this many workers before the first task.")
]
Slots = Annotated[int | None, typer.Option(min=1, max=1024, help="Tasks that a worker runs at once.")]
Output = Annotated[Format | None, typer.Option("--output", "-o", help="Print as JSON or YAML.")]
