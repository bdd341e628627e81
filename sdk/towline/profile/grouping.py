"""Groups similar tasks, by their names and functions."""

import os
import re
from collections.abc import Sequence

from towline.resources.task import Task

_NUMBER = re.compile(r"[-_. /]*(?:ID)?[0-9]+")
_SEPARATORS = "-_. /:[("


def base_name(name: str) -> str:
    """A name without its numbers: `train` for `train-2` and for `train_ID0007`."""
    return _NUMBER.sub("", name).replace("[]", "").strip(_SEPARATORS) or "#"


def function_of(task: Task) -> str:
    if task.only_waits:
        return "approval" if task.approval else "sleep"
    if task.template:
        return task.template
    if task.command:
        return os.path.basename(str(task.command[0]))
    return (task.call or "notify").rpartition(":")[2]


def kind_of(task: Task) -> tuple[str, str]:
    """A key that similar tasks share."""
    return (task.group, "") if task.group else (base_name(task.name), function_of(task))


def label_of(tasks: Sequence[Task]) -> str:
    """What to call these tasks together."""
    if len(tasks) == 1:
        return tasks[0].name
    if len(groups := {task.group for task in tasks}) == 1 and (group := groups.pop()):
        return group
    if len(base_names := {base_name(task.name) for task in tasks}) == 1 and base_names != {"#"}:
        shared = os.path.commonprefix([task.name for task in tasks])  # noqa: RUF071 (these are no paths)
        return re.sub(r"[-_. /:\[(]*(?:ID)?[0-9]*$", "", shared) or base_names.pop()
    functions = {function_of(task) for task in tasks}
    return (len(functions) == 1 and functions.pop()) or "tasks"
