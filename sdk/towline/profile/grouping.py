"""Tells which tasks are of one kind, from their names."""

import os
import re
from collections.abc import Sequence

from towline.resources.task import Task

_NUMBER = re.compile(r"[-_. /]*(?:ID)?[0-9]+")
_SEPARATORS = "-_. /:[("


def stem(name: str) -> str:
    """`train`, of `train-2` and of `train_ID0007`."""
    return _NUMBER.sub("", name).replace("[]", "").strip(_SEPARATORS) or "#"


def function_of(task: Task) -> str:
    if task.command:
        return os.path.basename(str(task.command[0]))
    return (task.call or "").rpartition(":")[2]


def kind_of(task: Task) -> tuple[str, str]:
    return (task.group, "") if task.group else (stem(task.name), function_of(task))


def label_of(tasks: Sequence[Task]) -> str:
    """What to call these tasks together."""
    if len(tasks) == 1:
        return tasks[0].name
    if len(groups := {task.group for task in tasks}) == 1 and (group := groups.pop()):
        return group
    if len(stems := {stem(task.name) for task in tasks}) == 1 and stems != {"#"}:
        shared = os.path.commonprefix([task.name for task in tasks])  # noqa: RUF071 (these are no paths)
        return re.sub(r"[-_. /:\[(]*(?:ID)?[0-9]*$", "", shared) or stems.pop()
    functions = {function_of(task) for task in tasks}
    return (len(functions) == 1 and functions.pop()) or "tasks"
