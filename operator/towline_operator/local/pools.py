"""The pools of a local run: those that came with the Dispatch, and any other that a task names."""

import os
from dataclasses import dataclass
from typing import Any

from towline.resources.task import Task
from towline_operator.local.workers import GPUS


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class Sizing:
    """`--workers` and `--slots`, which override what a pool says."""

    workers: int | None = None
    slots: int | None = None

    def apply(self, spec: dict[str, Any]) -> dict[str, Any]:
        count = {"minWorkers": self.workers, "maxWorkers": self.workers} if self.workers else {}
        return spec | count | ({"slots": self.slots} if self.slots else {})


def implied(tasks: list[Task], sizing: Sizing) -> dict[str, Any]:
    """A pool that the manifest does not describe has this machine, shared out among its workers."""
    spec: dict[str, Any] = {"maxWorkers": max([cores(), *(task.gang.size for task in tasks if task.gang)])}
    if any(task.resources.amounts() and task.isolation != "pod" for task in tasks) and not sizing.workers:
        spec = {"maxWorkers": 1, "slots": spec["maxWorkers"]}  # one worker keeps the books for the machine
    spec = sizing.apply(spec)
    if any(task.resources.gpu and task.isolation != "pod" for task in tasks):
        spec["capacity"] = {"gpu": len(GPUS) // spec["maxWorkers"]}
    return spec
