"""The critical path: from the job that ended last, back through the job that each one waited for."""

from collections import defaultdict
from dataclasses import dataclass

from towline.profile.history import History, HistoryStep
from towline.resources.node import NodePhase

# The parts of a job's time, in the order in which they occur.
PARTS = ("scheduling", "podStart", "queueing", "retries", "transfer", "setup", "running", "waiting")
TimeBreakdown = dict[str, float]  # seconds by part


@dataclass(slots=True, eq=False)
class PathInterval:
    """The part of the critical path from the end of the previous step to the end of this one."""

    step: HistoryStep
    start: float
    split: TimeBreakdown
    behind: tuple[str, int] | None = None  # the kind of task that held its worker while it queued; how many

    @property
    def seconds(self) -> float:
        return sum(self.split.values())


def empty_breakdown() -> TimeBreakdown:
    return dict.fromkeys(PARTS, 0.0)


def add_step(split: TimeBreakdown, history: History, step: HistoryStep, start: float, end: float) -> None:
    """Account for each moment from `start` to `end` once, even if the hosts' clocks disagree."""
    assert step.job and step.task
    first, last = step.job.attempts[0], step.job.attempts[-1]
    worker = history.workers.get(first.worker or "")
    requested, ready = (worker.requested, worker.ready) if worker and worker.arrival else (start, start)
    begun = last.start + last.transfer
    for part, until in (
        ("scheduling", step.queued),
        ("queueing", requested),
        ("podStart", ready),
        ("queueing", first.start),
        ("retries", last.start),
        ("transfer", begun),
        ("setup", begun + last.setup),
        ("waiting" if step.task.vertex.task.only_waits else "running", end),
    ):
        if (until := min(until, end)) > start:
            split[part] += until - start
            start = until


def of_all_jobs(history: History) -> TimeBreakdown:
    split = empty_breakdown()
    for step in history.steps:
        if step.job:
            add_step(split, history, step, step.queued, step.end)
    return split


def critical_path(history: History) -> list[PathInterval]:
    """The intervals of the critical path, which add up to the duration of the run."""
    chain: list[HistoryStep] = []
    step = max(reversed(history.steps), key=lambda each: each.end, default=None)
    while step:
        chain += [step] if step.job else []
        step = max(step.after, key=lambda each: each.end, default=None)
    intervals, start = [], history.start
    for step in reversed(chain):
        intervals.append(PathInterval(step, start, empty_breakdown()))
        end = min(max(start, step.end), history.end)
        add_step(intervals[-1].split, history, step, start, end)
        start = end
    if intervals:
        intervals[-1].split[_idle_part(history)] += history.end - start
    _find_blockers(history, intervals)
    return intervals


def _idle_part(history: History) -> str:
    """The part that the time after the last job counts as. A stopped run may have had tasks queued."""
    waiting = (NodePhase.PENDING, NodePhase.CANCELLED)
    queued = any(
        task.state.status.phase in waiting and not task.state.status.started_at for task in history.tasks
    )
    return "queueing" if queued else "scheduling"


def total(history: History, intervals: list[PathInterval]) -> TimeBreakdown:
    if not intervals:  # nothing has run
        return empty_breakdown() | {_idle_part(history): history.seconds}
    return {part: sum(interval.split[part] for interval in intervals) for part in PARTS}


def _find_blockers(history: History, intervals: list[PathInterval]) -> None:
    """Set `behind` for each long wait in a queue.

    Short ones are skipped, so there are at most a few dozen.
    """
    waits: dict[str | None, list[tuple[PathInterval, float]]] = defaultdict(list)
    for interval in intervals:
        first = interval.step.job.attempts[0] if interval.step.job else None
        if first and first.worker and interval.split["queueing"] > history.seconds / 50:
            waits[first.worker].append((interval, first.start))
    held: dict[PathInterval, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for step in history.steps if waits else ():
        for attempt in step.job.attempts if step.job else ():
            for interval, until in waits.get(attempt.worker, ()):
                overlap = min(attempt.end, until) - max(attempt.start, interval.step.queued)
                if step.task and overlap > 0:
                    held[interval][step.task.kind].append(overlap)
    for interval, kinds in held.items():
        kind, overlaps = max(kinds.items(), key=lambda each: sum(each[1]))
        interval.behind = kind, len(overlaps)
