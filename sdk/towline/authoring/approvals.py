"""`towline.approval`: a task that waits for a person."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from towline.authoring.options import TaskOptions
from towline.authoring.tasks import Task
from towline.errors import TowlineError


@dataclass(frozen=True, eq=False)
class Approval:
    """The function of a task with `approval`."""

    message: Any
    approvers: list[str]

    def __call__(self) -> None:
        raise TowlineError("nobody can approve a direct call; start the workflow with run() or submit()")


def approval(
    message: Any = "", *, approvers: str | Sequence[str] = (), after: Any = (), **options: Unpack[TaskOptions]
) -> Any:
    """Add a task that waits for `towline approve`, holding no worker. It gives {"by", "at", "value"}.

    `message` is text, a task's result, or a list of those to join.

    approved = towline.approval(["Ship a model that scores ", score, "?"], approvers=["leads"])
    ship.after(approved)()
    """
    options.setdefault("name", "approval")
    names = [approvers] if isinstance(approvers, str) else list(approvers)
    return Task(Approval(message, names), options).after(after)()
