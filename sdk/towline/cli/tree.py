"""Draws the tasks of a run as a tree."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from towline.cli.terminal import MARKS, elapsed, used
from towline.client.failures import item_of
from towline.client.tasks import TaskState
from towline.graph import ALL_TASKS
from towline.resources.node import Items, NodeStatus
from towline.text import one_line

_MAX_INDENT = 8  # levels of indentation
_NAME_COLUMN = 48


def lines(tasks: list[TaskState]) -> list[Text]:
    """A line for each task, below the last of its parents."""
    rows = [(branch, one_line(task.name), task.status) for branch, task in _branches(tasks)]
    labels = [Text.assemble((branch, "dim"), MARKS[status.phase], " ", name) for branch, name, status in rows]
    width = min(max((label.cell_len for label in labels), default=0), _NAME_COLUMN)
    for label, (_, _, status) in zip(labels, rows, strict=True):
        took = elapsed(status.started_at, status.finished_at, status.phase.terminal)
        label.pad_right(max(width - label.cell_len, 0))
        label.append(f"  {status.phase:<9}", MARKS[status.phase][1])
        label.append(f"  {took:>7}  {_details(status)}")
        label.rstrip()
        label.no_wrap, label.overflow = True, "ellipsis"
    return labels


def _branches(tasks: list[TaskState]) -> Iterator[tuple[str, TaskState]]:
    position = {task.name: index for index, task in enumerate(tasks)}
    last = {task.group: task.name for task in tasks if task.group}  # a group is drawn as its last task
    children: dict[str | None, list[TaskState]] = defaultdict(list)
    for task in tasks:
        named = (last.get(parent, parent) for parent in task.parents if parent != ALL_TASKS)
        shown = [parent for parent in named if parent in position]
        children[max(shown, key=position.__getitem__, default=None)].append(task)
    stack = [("", "", task) for task in reversed(children[None])]  # a chain is too deep for recursion
    while stack:
        branch, indent, task = stack.pop()
        yield branch, task
        for count, child in enumerate(reversed(children[task.name])):
            fork, continuation = ("├─", "│ ") if count else ("└─", "  ")
            stack.append((indent + fork, (indent + continuation)[: 2 * _MAX_INDENT], child))


def item_counts(items: Items) -> str:
    others = (
        f"{count} {word}" for word in ("reused", "failed", "skipped") if (count := getattr(items, word))
    )
    return ", ".join([f"{items.succeeded}/{items.total} items", *others])


def _details(status: NodeStatus) -> str:
    parts = [item_counts(status.items)] if status.items else []
    if status.reused_from:
        parts.append(f"reused from {status.reused_from}")
    if status.child:
        parts.append(f"child {status.child.name}")
    if status.attempt > 1:
        parts.append(f"attempt {status.attempt}")
    if status.worker and status.phase == "Running" and not status.child:
        parts.append(f"on {status.worker}")
    if status.usage:
        parts.append(used(status.usage))
    if status.error and status.phase not in ("Succeeded", "Cancelled"):
        item = "" if status.error.index is None else f"{item_of(status.error)}: "
        parts.append(item + status.error.message.partition("\n")[0])
    elif status.message:
        parts.append(status.message)
    return one_line(", ".join(parts))
