"""`towline.command`: a task that runs a program."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from towline.authoring.options import TaskOptions
from towline.authoring.tasks import Task
from towline.executors.command import Command
from towline.protocol.references import as_text


@dataclass(frozen=True, eq=False)
class Program:
    """The function of a command task. Outside a workflow it runs the program here."""

    argv: tuple[Any, ...]
    parse: Literal["json", "lines"] | None

    def __call__(self, *args: Any) -> Any:
        return Command([as_text(word) for word in (*self.argv, *args)], {}, self.parse)()


def command(
    program: str | os.PathLike[str],
    /,
    *args: Any,
    parse: Literal["json", "lines"] | None = None,
    **options: Unpack[TaskOptions],
) -> Task[..., Any]:
    """A task that runs a program, with no shell, and gives its standard output.

    Like any task it must be called. The arguments of the call go after these:

        count_lines = towline.command("wc", "-l")
        count_lines(path)
    """
    if not isinstance(program, str | os.PathLike):
        raise TypeError('a command takes its words one by one, as in command("ls", "-l")')
    options.setdefault("name", os.path.basename(program))
    return Task(Program((program, *args), parse), options)
