"""What each kind of task used of CPU and memory, and the `resources` that would suit it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from towline.profile.history import History, TaskHistory
from towline.protocol.limits import MIB
from towline.resources.fields import format_quantity
from towline.resources.node import NodePhase
from towline.text import byte_size

Json = dict[str, Any]

_KINDS = 100
_HEADROOM = 1.25
_MEMORY_STEP = 64 * MIB
_NOTABLE_MEMORY = 256 * MIB  # less is not worth reserving, or giving back
_TIMED_SECONDS = 0.05  # of shorter attempts, many record no CPU time
_NOTABLE_SECONDS = 1.0  # in a shorter attempt, the CPU time is mostly that of starting


def by_kind(history: History) -> list[Json]:
    """A row for each kind of task that has a measurement: those with advice first, then by CPU time."""
    alike: dict[tuple[str, float, float], list[TaskHistory]] = defaultdict(list)
    for task in history.tasks:
        resources = task.vertex.task.resources
        alike[task.kind, resources.cpu, resources.memory].append(task)
    rows = [row for key, tasks in alike.items() if (row := _row(*key, tasks))]
    return sorted(rows, key=lambda row: (not row["advice"], -row["cpuSeconds"]))[:_KINDS]


def _row(kind: str, cpu: float, memory: float, tasks: list[TaskHistory]) -> Json | None:
    measured = [(task, usage) for task in tasks if (usage := task.state.status.usage)]
    earlier = [past.usage for task in tasks for past in task.state.status.history or () if past.usage]
    usages = [*(usage for _, usage in measured), *earlier]
    attempts = [attempt for task in tasks for job in task.jobs for attempt in job.attempts]
    ran_out = any(each.reason == "OutOfMemory" for each in attempts)
    if not (usages or ran_out):
        return None
    jobs = [job for task, _ in measured for job in task.jobs if job.attempts]
    seconds = sum(job.attempts[-1].seconds for job in jobs)
    # The time of a task that returned a workflow includes that workflow's.
    is_timed = seconds > _TIMED_SECONDS * len(jobs) and not any(job.child for job in jobs)
    cores = sum(usage.cpu_seconds for _, usage in measured) / seconds if is_timed else None
    peak = max((each.peak_memory or 0 for each in usages), default=0)
    # Only what ran to its end, and ran here, shows that less would do.
    is_whole = all(
        task.state.status.phase is NodePhase.SUCCEEDED
        and not task.vertex.task.executor
        and not any(job.reused for job in task.jobs)
        for task in tasks
    )
    advice = list(_memory_advice(peak, memory, ran_out, is_whole))
    if cores is not None and seconds >= _NOTABLE_SECONDS * len(jobs):
        advice += _cpu_advice(cores, cpu, is_whole)
    return {
        "tasks": kind,
        "cpuSeconds": round(sum(each.cpu_seconds for each in usages), 3),
        "cores": None if cores is None else round(cores, 2),
        "peakMemory": peak or None,
        "requested": {"cpu": cpu or None, "memory": int(memory) or None},
        "advice": advice,
    }


def _advice(resource: str, amount: float | None, reason: str) -> Json:
    value = None if amount is None else format_quantity(amount)
    change = f"Set resources.{resource} to {value}" if value else f"Raise resources.{resource}"
    return {"resource": resource, "value": value, "detail": f"{change}: {reason}."}


def _memory_advice(peak: int, requested: float, ran_out: bool, is_whole: bool) -> Iterator[Json]:
    suitable = math.ceil(peak * _HEADROOM / _MEMORY_STEP) * _MEMORY_STEP
    used = f"it used up to {byte_size(peak)}"
    if ran_out and not (is_whole and peak):
        yield _advice(
            "memory", None, "it ran out of memory" + (f" at {byte_size(peak)} or more" if peak else "")
        )
    elif not requested:
        if peak >= _NOTABLE_MEMORY or ran_out:
            yield _advice("memory", suitable, f"{used}, and reserves none")
    elif peak > 0.9 * requested:
        yield _advice("memory", suitable, f"{used}, and reserves {byte_size(requested)}")
    elif is_whole and 0 < peak < requested / 2 and requested - suitable >= _NOTABLE_MEMORY and not ran_out:
        yield _advice("memory", suitable, f"{used} of the {byte_size(requested)} that it reserves")


def _cpu_advice(cores: float, requested: float, is_whole: bool) -> Iterator[Json]:
    """A task that reserves no CPU has a slot, which is taken to be one core."""
    suitable = math.ceil(cores - 0.1) if cores > 1 else max(1, math.ceil(cores * _HEADROOM * 4)) / 4
    reason = (
        f"it kept {cores:.1f} cores busy on average, and reserves {f'{requested:g}' if requested else 'none'}"
    )
    needs_more = cores > _HEADROOM * (requested or 1) and suitable > requested
    if needs_more or (is_whole and cores < requested / 2 and suitable <= requested - 0.5):
        yield _advice("cpu", suitable, reason)
