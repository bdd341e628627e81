"""The JSON that the page gets for a run and for a task. Times are seconds from the run's start."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise

from towline.errors import NotFound
from towline.profile import diagrams, outline
from towline.profile.history import TaskHistory
from towline.profile.jobs import AttemptSummary, JobSummary
from towline.profile.report import Json, Report, condensed, rounded
from towline.protocol import limits, names
from towline.protocol.references import suggest
from towline.resources.node import Error, NodePhase
from towline.ui import layout
from towline.ui.timeline import timeline

_PATH_ROWS = 10
_ITEMS = 10  # of each sort that is listed


class RunView:
    def __init__(self, report: Report) -> None:
        self._report, self.history = report, report.history
        self._tasks = {(each.dispatch, each.state.name): each for each in self.history.tasks}

    def _time(self, moment: float | None) -> float | None:
        return moment and round(moment - self.history.start, 4)

    @cached_property
    def _fixed(self) -> Json:
        data, graph = self._report.data, self.history.reading.graph
        snapshot = self.history.snapshot
        used = snapshot.status.templates
        return {
            "report": data | {"criticalPath": condensed(data["criticalPath"], _PATH_ROWS)},
            "parent": graph.spec.parent.name if graph and graph.spec.parent else None,
            "retryOf": graph.spec.retry_of if graph else None,
            "template": {"name": used.name, "generation": used.generation} if used and used.name else None,
            "schedule": snapshot.metadata.get("labels", {}).get(names.SCHEDULE_LABEL),
            "scheduledTime": graph.spec.scheduled_time if graph else None,
            "approvals": [
                {"id": each.id, "message": status.approval.message}
                for each in self.history.tasks
                if (status := each.state.status).approval and not status.phase.terminal
            ][:_ITEMS],
            "timeline": timeline(self._report),
            "tasks": [self._row(each) for each in self.history.tasks],
        }

    def run(self, unfolded: Collection[str] = ()) -> Json:
        unavailable_reason = layout.unavailable_reason()
        return self._fixed | {
            "graph": None if unavailable_reason else self._graph(unfolded),
            "graphObstacle": unavailable_reason,
        }

    def _row(self, task: TaskHistory) -> list[object]:
        """Its name, child Dispatch, kind, phase, start, length and a remark."""
        status, history = task.state.status, self.history
        started = None if status.reused_from else status.started_at
        ended = status.finished_at if status.phase.terminal else history.end
        remark = status.error.message if status.error and status.phase == "Failed" else status.message
        remark = remark or (status.reused_from and f"reused from {status.reused_from}")
        if (items := status.items) and not remark:
            failed = f", {items.failed:,} failed" if items.failed else ""
            reused = f", {items.reused:,} reused" if items.reused else ""
            remark = f"{items.succeeded:,}/{items.total:,} items{reused}{failed}"
        return [
            task.state.name,
            None if task.dispatch == history.snapshot.name else task.dispatch,
            task.kind,
            status.phase.value,
            self._time(started),
            round(ended - started, 4) if started and ended else None,
            remark and limits.head(remark, 120),
        ]

    def _graph(self, unfolded: Collection[str]) -> Json | None:
        reading = self.history.reading
        if reading.graph is None or not reading.states:
            return None
        drawn = outline.folded(reading.graph, unfolded)
        placed = layout.lay_out(len(drawn.boxes), tuple(drawn.arrows))
        entries = [
            [self._tasks[reading.snapshot.name, v.task.name] for v in box.members] for box in drawn.boxes
        ]
        place = {task: at for at, tasks in enumerate(entries) for task in tasks}
        critical = [
            place[interval.step.task] for interval in self._report.path if interval.step.task in place
        ]
        critical_boxes, critical_arrows = set(critical), set(pairwise(critical))
        return {
            "size": [placed.width, placed.height],
            "box": layout.BOX,
            "thinned": len(placed.routes) < len(drawn.arrows),
            "downwards": placed.downwards,
            "boxes": [
                {
                    "id": box.id,
                    "label": box.label,
                    "caption": diagrams.caption(box, reading.states),
                    "phase": diagrams.phase_of(box, reading.states),
                    "counts": _progress(entries[at]),
                    "tasks": [each.id for each in entries[at]],
                    "within": box.within,
                    "at": placed.centres[at],
                    "critical": at in critical_boxes,
                }
                for at, box in enumerate(drawn.boxes)
            ],
            "arrows": [
                {
                    "from": arrow[0],
                    "to": arrow[1],
                    "bends": bends,
                    "backward": arrow in placed.backward,
                    "critical": arrow in critical_arrows,
                }
                for arrow, bends in placed.routes.items()
            ],
        }

    def task(self, name: str, index: int | None = None, dispatch: str | None = None) -> Json:
        dispatch = dispatch or self.history.snapshot.name
        if (task := self._tasks.get((dispatch, name))) is None:
            raise NotFound(f"{dispatch} has no task {name!r}{suggest(name, self.history.reading.states)}")
        status = task.state.status
        job = next((each for each in task.jobs if each.index == index), None)
        if job is None and index is not None:
            raise NotFound(f"item {index} of {name!r} is not on record")
        item = job if job and index is not None else None
        queued = (job and job.queued) or status.queued_at
        return {
            "phase": (item or status).phase.value,
            "message": None if item or status.error else status.message,
            "approval": status.approval and status.approval.to_json(),
            "run": {"name": dispatch, "uid": task.dispatch_uid},
            "queued": self._time(queued),
            "host": job and job.host,
            "pool": task.pool,
            "reusedFrom": status.reused_from,
            "reuse": None if item else "; ".join(status.reuse or ()) or None,
            "child": job and job.child,
            "parents": task.state.parents[:_ITEMS],
            "parentCount": len(task.state.parents),
            "error": _error(item.error if item else status.error),
            "attempts": [self._attempt(each, job) for each in job.attempts] if job else [],
            "items": None if item else self._items(task),
            "story": [
                {"at": self._time(each.at), "event": each.event, "detail": each.detail, "index": each.index}
                for each in status.whole_story()
                if index in (None, each.index)
            ],
            "spanId": names.span_id(task.dispatch_uid, (job and job.assignment) or ""),  # or else the run's
        }

    def _attempt(self, attempt: AttemptSummary, job: JobSummary) -> Json:
        is_running = job.is_open and attempt is job.attempts[-1]
        return {
            "number": attempt.number,
            "phase": attempt.phase.value,
            "worker": attempt.worker,
            "start": self._time(attempt.start),
            "seconds": rounded(self.history.end - attempt.start if is_running else attempt.seconds),
            "reason": attempt.reason,
            "message": attempt.message or (job.error and job.error.message),
            "time": {"transfer": attempt.transfer, "setup": attempt.setup},
        }

    def _items(self, task: TaskHistory) -> Json | None:
        if (items := task.state.status.items) is None:
            return None
        ran = sorted(
            (each for each in task.jobs if each.attempts), key=lambda each: -each.attempts[-1].seconds
        )

        def listed(jobs: list[JobSummary]) -> list[Json]:
            return [
                {
                    "index": each.index,
                    "phase": each.phase.value,
                    "seconds": rounded(each.attempts[-1].seconds) if each.attempts else None,
                    "message": each.error and limits.head(each.error.message, 120),
                }
                for each in jobs[:_ITEMS]
            ]

        return {
            "total": items.total,
            "counts": _progress([task]),
            "median": rounded(ran[len(ran) // 2].attempts[-1].seconds) if ran else None,
            "failed": listed([each for each in task.jobs if each.phase is NodePhase.FAILED]),
            "slowest": listed(ran),
        }


def _error(error: Error | None) -> Json | None:
    return error.model_dump(include={"reason", "message", "index", "traceback"}) if error else None


def _progress(tasks: list[TaskHistory]) -> dict[str, int]:
    """How many of the tasks are in each phase or, for a single one with items, of those."""
    if len(tasks) == 1 and (items := tasks[0].state.status.items):
        ended = {"Succeeded": items.succeeded, "Failed": items.failed, "Skipped": items.skipped}
        rest = "Cancelled" if tasks[0].state.status.phase.terminal else "Pending"
        return ended | {rest: items.total - sum(ended.values())}
    return Counter(each.state.status.phase.value for each in tasks) if len(tasks) > 1 else {}
