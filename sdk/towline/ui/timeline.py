"""What the timeline draws: a lane for each worker, the steals between them, and the load."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from towline.profile.history import History, HistoryStep
from towline.profile.jobs import AttemptSummary
from towline.profile.report import Json, Report
from towline.resources.node import NodePhase

BARS = 12_000  # with more attempts, neighbours share a bar
_UNMERGED = 1_000  # this many failed or critical attempts keep a bar of their own
_STEALS = 1_000
_SAMPLES = 300

Row = list[tuple[AttemptSummary, HistoryStep]]


def timeline(report: Report) -> Json:
    history = report.history
    found: dict[str | None, Row] = defaultdict(list)
    busy: Counter[str] = Counter()
    for step in history.steps:
        for attempt in step.job.attempts if step.job and step.task else ():
            found[attempt.worker].append((attempt, step))
            busy[step.task.kind if step.task else ""] += round(attempt.seconds * 1e6)
    rows = {name: _rows(found[name], worker.slots) for name, worker in history.workers.items()}
    crowded = sum(map(len, found.values())) > BARS
    resolution = history.seconds * sum(map(len, rows.values())) / (BARS / 3) if crowded else 0.0
    builder = _BarBuilder(history, {interval.step for interval in report.path}, resolution)
    lanes = {name: at for at, name in enumerate(history.workers)}
    busiest = dict(busy.most_common(8))
    steals = sorted(history.steals, key=lambda each: each[1].at)
    return {
        # The kinds keep their order, so that their colours do not change while the run goes on.
        "kinds": [kind for kind in busy if kind in busiest],
        "lanes": [
            {"gone": builder.time(worker.gone), "rows": [builder.bars(row) for row in rows[name]]}
            for name, worker in history.workers.items()
        ],
        "steals": [
            {
                "at": builder.time(steal.at),
                "from": lanes.get(steal.source),
                "to": lanes[steal.target],
                "task": task.id,
                "index": steal.index,
                "reason": steal.reason,
            }
            for task, steal in steals[:: 1 + len(steals) // _STEALS]
            if steal.target in lanes
        ],
        "running": _load(history, ((each.start, each.freed, 1) for name in rows for each, _ in found[name])),
        "queued": _load(history, _waits(history)),
    }


def _waits(history: History) -> Iterator[tuple[float, float, int]]:
    for step in history.steps:
        if step.job and step.job.attempts[0].worker:
            yield step.queued, step.job.attempts[0].start, 1
    for task in history.tasks:
        status = task.state.status
        if status.queued_at and not (status.phase.terminal or task.vertex.streams):
            never_started = status.phase is NodePhase.PENDING and status.attempt == 1
            yield status.queued_at, history.end, task.unrecorded_items if status.items else int(never_started)


def _rows(attempts: Row, slots: int) -> list[Row]:
    """Put each attempt in the first free row, because records do not say which slot it used."""
    rows: list[Row] = []
    free: list[int] = []
    taken: list[tuple[float, int]] = []
    for each in sorted(attempts, key=lambda each: each[0].start):
        while taken and (taken[0][0] <= each[0].start or len(taken) == slots):
            heapq.heappush(free, heapq.heappop(taken)[1])
        if (row := heapq.heappop(free) if free else len(rows)) == len(rows):
            rows.append([])
        rows[row].append(each)
        heapq.heappush(taken, (each[0].freed, row))
    return rows


class _BarBuilder:
    def __init__(self, history: History, critical: set[HistoryStep], resolution: float) -> None:
        self._start, self._critical, self._resolution = history.start, critical, resolution
        self._unmerged = 0

    def time(self, moment: float) -> float:
        return round(moment - self._start, 4)

    def bars(self, row: Row) -> list[list[Any]]:
        """Each bar is [start, end, attempts in it, task, index, attempt, phase, fetch, store, critical]."""
        bars: list[list[Any]] = []
        until = float("-inf")  # the last bar takes in attempts that end before this
        for attempt, step in row:
            assert step.task and step.job
            is_critical = step in self._critical
            is_unmerged = (is_critical or attempt.phase is NodePhase.FAILED) and self._unmerged < _UNMERGED
            self._unmerged += is_unmerged
            if attempt.end < until and not is_unmerged:
                bars[-1][1:3] = self.time(attempt.freed), bars[-1][2] + 1
                continue
            until = float("-inf") if is_unmerged or not self._resolution else attempt.start + self._resolution
            span = [self.time(attempt.start), self.time(attempt.freed), 1]
            stages = [round(attempt.fetch, 4) or 0, round(attempt.store, 4) or 0]
            whose = [step.task.id, step.job.index, attempt.number, attempt.phase.value]
            bars.append([*span, *whose, *stages, int(is_critical)])
        return bars


def _load(history: History, spans: Iterable[tuple[float, float, int]]) -> list[float]:
    """The mean size of the spans that overlap, in each of some equal stretches of the run."""
    changes, scale = [0.0] * (_SAMPLES + 2), _SAMPLES / (history.seconds or 1)
    for start, end, size in spans:
        for moment, change in ((start, size), (end, -size)):
            whole, part = divmod(min(max((moment - history.start) * scale, 0), _SAMPLES), 1)
            changes[int(whole)] += change * (1 - part)
            changes[int(whole) + 1] += change * part
    return [abs(round(level, 2)) for level in accumulate(changes[:_SAMPLES])]
