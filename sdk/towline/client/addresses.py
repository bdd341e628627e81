"""The address of a task, `price`, or of one of its items, `price[37]`."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from towline.client import item_records
from towline.errors import NotFound, TowlineError
from towline.resources.node import NodeStatus, Record

if TYPE_CHECKING:
    from towline.client.run import Run

_ITEM = re.compile(r"(?P<task>.+)\[(?P<index>-?[0-9]{1,18})\]", re.DOTALL)


@dataclass(frozen=True)
class Address:
    task: str
    index: int | None = None

    def __str__(self) -> str:
        return self.task if self.index is None else f"{self.task}[{self.index}]"

    def check_index(self, status: NodeStatus) -> None:
        if self.index is not None and status.items and self.index >= (total := status.items.total):
            numbered = f", from 0 to {total - 1}" if total else ""
            raise NotFound(f"there is no {self}: task {self.task!r} has {total:,} items{numbered}")

    def record_in(self, run: "Run[Any]", status: NodeStatus) -> Record | None:
        """`status` is the task's. An item that is on its first attempt, or was stopped, has no record."""
        if self.index is None:
            return status
        with run.fetching(verify=False) as fetch:
            records = item_records.records(status, fetch, item_records.warn)
            return next((record for index, record in records if index == self.index), None)


def task_of(text: str) -> str | None:
    """The task's name, if `text` has the form of an item's address."""
    return match["task"] if (match := _ITEM.fullmatch(text)) else None


def resolve(run: "Run[Any]", text: str, index: int | None = None) -> Address:
    """Raises `NotFound`. A task whose own name ends in brackets comes first."""
    if (match := _ITEM.fullmatch(text)) and not run.find_vertex(text):
        if index not in (None, int(match["index"])):
            raise TowlineError(f"{text!r} names an item already, so leave the index {index} out")
        text, index = match["task"], int(match["index"])
    if not run.vertex(text).task.has_items and index is not None:
        raise NotFound(f"task {text!r} has no items; leave the index out")
    if index is not None and index < 0:
        raise NotFound(f"there is no {text}[{index}]: items are numbered from 0")
    return Address(text, index)
