"""The report as data. It is a public format (docs/inspecting.md): add to it, or else raise its version."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from towline.client.backend import Snapshot
from towline.client.failures import describe_failure
from towline.profile import path, resource_use
from towline.profile.advice import Advice, Adviser
from towline.profile.history import History
from towline.profile.reading import CHILDREN
from towline.profile.workers import WorkerUsage, peak
from towline.protocol import names
from towline.resources.dispatch import DispatchStatus
from towline.resources.fields import format_time
from towline.resources.node import NodePhase

VERSION = 1
Json = dict[str, Any]

_FAILURES = 20


def rounded(seconds: float) -> float:
    return round(seconds, 6)


def _split(split: path.TimeBreakdown) -> Json:
    return {part: rounded(seconds) for part, seconds in split.items()}


def message_of(status: DispatchStatus) -> str | None:
    return describe_failure(status) if status.phase == "Failed" else status.message


def describe(dispatch: Snapshot) -> Json:
    status = dispatch.status
    return {
        "name": dispatch.name,
        "namespace": dispatch.metadata.get("namespace"),
        "uid": dispatch.uid,
        "phase": status.phase.value,
        "message": message_of(status),
        "createdAt": dispatch.metadata["creationTimestamp"],
        "startedAt": status.started_at and format_time(status.started_at),
        "finishedAt": status.finished_at and format_time(status.finished_at),
        "traceId": status.trace_id,
        "spanId": status.trace_id and names.span_id(dispatch.uid),
        "tasks": status.tasks.to_json(),
        "items": status.items.to_json() if status.items else None,
    }


def condensed(intervals: list[Json], most: int) -> list[Json]:
    """Keep the `most` longest intervals of a critical path.

    Each run of others becomes one row, with `count` and no task.
    """
    kept = set(sorted(range(len(intervals)), key=lambda at: -intervals[at]["seconds"])[:most])
    rows: list[Json] = []
    for at, interval in enumerate(intervals):
        if at in kept or {at - 1, at + 1} <= kept | {-1, len(intervals)}:
            rows.append(interval)
            continue
        if not rows or "count" not in rows[-1]:
            rows.append(
                {"count": 0, "start": interval["start"], "seconds": 0.0, "time": path.empty_breakdown()}
            )
        row = rows[-1]
        row["count"], row["seconds"] = row["count"] + 1, row["seconds"] + interval["seconds"]
        row["time"] = {part: seconds + interval["time"][part] for part, seconds in row["time"].items()}
    return rows


def _advice(advice: Advice) -> Json:
    found = {
        "kind": advice.kind,
        "saves": rounded(advice.saves),
        "title": advice.title,
        "detail": advice.detail,
    }
    if (step := advice.about) and step.task and step.job:
        return found | {"dispatch": step.task.dispatch, "task": step.task.state.name, "index": step.job.index}
    return found


class Report:
    def __init__(self, history: History) -> None:
        self.history = history
        self.path = path.critical_path(history)

    @cached_property
    def data(self) -> Json:
        history, overall = self.history, path.of_all_jobs(self.history)
        is_whole = history.has_ended and not history.lacks_items
        adviser = Adviser(history, self.path, overall) if is_whole and self.path else None
        return {
            "version": VERSION,
            "dispatch": describe(history.snapshot),
            "seconds": rounded(history.seconds),
            "failureCount": len(self.failures),
            "failures": self.failures[:_FAILURES],
            "time": {"criticalPath": _split(path.total(history, self.path)), "allTasks": _split(overall)},
            "criticalPath": [self._interval(interval) for interval in self.path],
            "slots": self._slots(),
            "workers": [self._worker(worker) for worker in history.workers.values()],
            "steals": len(history.steals),
            "advice": [_advice(each) for each in (adviser.advice() if adviser else ())],
            "resources": resource_use.by_kind(history),
            "notes": [*self._notes(), *filter(None, [adviser and adviser.caveat()])],
        }

    @cached_property
    def failures(self) -> list[Json]:
        return list(self._failures())

    def _failures(self) -> Iterator[Json]:
        """Yield the failures, with those that were tolerated last."""
        for task in sorted(
            self.history.tasks,
            key=lambda each: (
                each.state.status.phase is not NodePhase.FAILED or bool(each.vertex.notification)
            ),
        ):
            status = task.state.status
            errors = [(job.index, job.error) for job in task.jobs if job.error]
            if not errors and status.phase is NodePhase.FAILED and status.error:
                errors = [(status.error.index, status.error)]
            for index, error in errors:
                yield {
                    "dispatch": task.dispatch,
                    "task": task.state.name,
                    "index": index,
                    "reason": error.reason,
                    "message": error.message,
                    "tolerated": status.phase is NodePhase.SUCCEEDED or bool(task.vertex.notification),
                }

    def _interval(self, interval: path.PathInterval) -> Json:
        task, job = interval.step.task, interval.step.job
        assert task and job
        return {
            "dispatch": task.dispatch,
            "task": task.state.name,
            "index": job.index,
            "phase": job.attempts[-1].phase.value,
            "worker": job.attempts[-1].worker,
            "attempts": job.attempts[-1].number,
            "start": rounded(interval.start - self.history.start),
            "seconds": rounded(interval.seconds),
            "time": _split(interval.split),
            "behind": interval.behind and {"tasks": interval.behind[0], "count": interval.behind[1]},
        }

    def _slots(self) -> Json:
        workers = self.history.workers.values()
        busy, available = (
            sum(each.busy_seconds for each in workers),
            sum(each.slot_seconds for each in workers),
        )
        return {
            "peak": peak((each.ready, each.gone, each.slots) for each in workers),
            "busySeconds": rounded(busy),
            "availableSeconds": rounded(available),
            "use": round(busy / available, 4) if available else None,
        }

    def _worker(self, worker: WorkerUsage) -> Json:
        start, arrival = self.history.start, worker.arrival
        return {
            "name": worker.name,
            "pool": worker.pool,
            "host": worker.host,
            "slots": worker.slots,
            "requested": rounded(arrival.requested_at - start) if arrival else None,
            "ready": rounded(arrival.ready_at - start) if arrival else None,
            "lost": worker.lost and rounded(worker.lost - start),
            "attempts": len(worker.spans),
            "busySeconds": rounded(worker.busy_seconds),
            "use": round(worker.busy_seconds / worker.slot_seconds, 4) if worker.slot_seconds else None,
        }

    def _notes(self) -> Iterator[str]:
        history = self.history
        if not history.has_ended:
            yield "The run has not ended. This is what is on record so far, and advice comes at its end."
        elif history.workers and not any(each.arrival for each in history.workers.values()):
            yield "No record says when its workers came, so their start counts as queueing."
        if history.has_ended and history.lacks_items:
            yield "Items that were stopped have no record: their task counts as running, with no advice."
        if reused := sum(job.reused for task in history.tasks for job in task.jobs):
            yield f"Outcomes reused from an earlier run or the cache took no time here: {reused:,}."
        if history.reading.graph and history.reading.graph.spec.open is not None:
            yield "The run was open: the wait for more tasks, or for its closing, counts as scheduling."
        if history.unread_children:
            yield (
                f"Child runs that count as running, because they are gone or past the first {CHILDREN}: "
                f"{history.unread_children:,}."
            )
