"""The pools of a local run: those that came with the Dispatch, and any other that a task names."""

from dataclasses import dataclass
from typing import Any

from towline.cpus import cpu_count
from towline.resources.task import Task
from towline_operator.local.workers import GPUS


@dataclass(frozen=True, slots=True)
class Sizing:
    """`--workers` and `--slots`, which override what a pool says."""

    workers: int | None = None
    slots: int | None = None

    def apply(self, spec: dict[str, Any]) -> dict[str, Any]:
        count = {"minWorkers": self.workers, "maxWorkers": self.workers} if self.workers else {}
        return spec | count | ({"slots": self.slots} if self.slots else {})


def implied(tasks: list[Task], sizing: Sizing) -> dict[str, Any]:
    """The spec of a pool that the manifest does not define, which divides this machine among its workers."""
    shared = [task for task in tasks if not (task.wants_pod or task.service)]
    gangs = [task.gang for task in shared if task.gang]
    spec: dict[str, Any] = {"maxWorkers": max([cpu_count(), *(gang.size for gang in gangs)])}
    spread = any(gang.spread for gang in gangs)
    if any(task.resources.amounts() for task in shared) and not (sizing.workers or spread):
        spec = {"maxWorkers": 1, "slots": spec["maxWorkers"]}  # one worker accounts for all resources
    spec = sizing.apply(spec)
    if any(
        task.resources.gpu for task in shared
    ):  # a worker holds its GPUs for life, so leave some for dedicated workers
        services = sum(task.resources.gpu for task in tasks if task.service)
        isolated = max((task.resources.gpu for task in tasks if task.wants_pod), default=0)
        spec["capacity"] = {"gpu": max(0, len(GPUS) - services - isolated) // spec["maxWorkers"]}
    return spec
