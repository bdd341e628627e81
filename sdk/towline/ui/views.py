"""The JSON that the page gets for a run and for a task. Times are seconds from the run's start."""

from collections import Counter
from collections.abc import Collection, Iterator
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
from towline.ui.listing import user_labels
from towline.ui.timeline import timeline

_PATH_ROWS = 10
_REMARK_CHARS = 200
_PARENTS = 10
LISTED = 10  # of failures, items and files, until the page asks for more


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
        running = sorted(self._running(), key=lambda each: -each["seconds"])
        return {
            "report": data | {"criticalPath": condensed(data["criticalPath"], _PATH_ROWS)},
            "parent": graph.spec.parent.name if graph and graph.spec.parent else None,
            "retryOf": graph.spec.retry_of if graph else None,
            "template": {"name": used.name, "generation": used.generation} if used and used.name else None,
            "schedule": snapshot.metadata.get("labels", {}).get(names.SCHEDULE_LABEL),
            "labels": user_labels(snapshot),
            "scheduledTime": graph.spec.scheduled_time if graph else None,
            "approvals": [
                {"id": each.id, "message": status.approval.message}
                for each in self.history.tasks
                if (status := each.state.status).approval and not status.phase.terminal
            ],
            "running": running[:LISTED],
            "runningCount": len(running),
            "timeline": timeline(self._report),
            "tasks": [self._row(each) for each in self.history.tasks],
        }

    def run(self, unfolded: Collection[str] = (), limit: int = LISTED) -> Json:
        unavailable_reason = layout.unavailable_reason()
        return self._fixed | {
            "failures": [
                each | {"item": self._failed_items.get((each["dispatch"], each["task"], each["index"]))}
                for each in self._report.failures[:limit]
            ],
            "graph": None if unavailable_reason else self._graph(unfolded),
            "graphObstacle": unavailable_reason,
        }

    @cached_property
    def _failed_items(self) -> dict[tuple[str, str, int | None], str | None]:
        return {
            (task.dispatch, task.state.name, job.index): job.error.item
            for task in self.history.tasks
            for job in task.jobs
            if job.error
        }

    def _running(self) -> Iterator[Json]:
        """The items that run, and each running task that has none of those."""
        for task in self.history.tasks:
            if (status := task.state.status).phase is not NodePhase.RUNNING:
                continue
            jobs = [each for each in task.jobs if each.is_open and each.phase is NodePhase.RUNNING]
            own = {"id": task.id, "dispatch": task.dispatch, "task": task.state.name}
            for job in jobs:
                worker = job.attempts[-1].worker
                yield own | {"index": job.index, "worker": worker, "seconds": self._seconds(job)}
            if not jobs:
                yield own | {"seconds": self.history.end - (status.started_at or self.history.end)}

    def _row(self, task: TaskHistory) -> list[object]:
        """Its name, child Dispatch, kind, phase, start, length, remark, and the run that it reuses."""
        status, history = task.state.status, self.history
        started = None if status.reused_from else status.started_at
        ended = status.finished_at if status.phase.terminal else history.end
        remark = status.error.message if status.error and status.phase == "Failed" else status.message
        remark = remark and limits.head(remark, _REMARK_CHARS)
        if items := status.items:
            failed = f", {items.failed:,} failed" if items.failed else ""
            reused = f", {items.reused:,} reused" if items.reused else ""
            counts = f"{items.succeeded:,}/{items.total:,} items{reused}{failed}"
            remark = f"{counts}: {remark}" if remark else counts
        return [
            task.state.name,
            None if task.dispatch == history.snapshot.name else task.dispatch,
            task.kind,
            status.phase.value,
            self._time(started),
            round(ended - started, 4) if started and ended else None,
            remark,
            status.reused_from,
        ]

    def _graph(self, unfolded: Collection[str]) -> Json | None:
        reading = self.history.reading
        if reading.graph is None or not reading.states:
            return None
        drawn = outline.folded(reading.graph, unfolded)
        captions = [diagrams.caption(box, reading.states) for box in drawn.boxes]
        size = layout.box_for(captions)
        placed = layout.lay_out(len(drawn.boxes), tuple(drawn.arrows), size)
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
            "box": size,
            "thinned": len(placed.routes) < len(drawn.arrows),
            "downwards": placed.downwards,
            "boxes": [
                {
                    "id": box.id,
                    "label": box.label,
                    "caption": captions[at],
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

    def find(
        self, name: str, index: int | None, dispatch: str | None
    ) -> tuple[TaskHistory, JobSummary | None]:
        """A task and, if there is an `index`, that item of it."""
        dispatch = dispatch or self.history.snapshot.name
        if (task := self._tasks.get((dispatch, name))) is None:
            raise NotFound(f"{dispatch} has no task {name!r}{suggest(name, self.history.reading.states)}")
        if index is None:
            return task, None
        if (item := next((each for each in task.jobs if each.index == index), None)) is None:
            raise NotFound(f"item {index} of {name!r} is not on record")
        return task, item

    def task(self, name: str, index: int | None, dispatch: str | None, limit: int) -> Json:
        task, item = self.find(name, index, dispatch)
        status = task.state.status
        job = item or (None if status.items else task.jobs[0])
        queued = (job and job.queued) or status.queued_at
        return {
            "phase": (item or status).phase.value,
            "index": index,
            "item": item and item.error and item.error.item,
            "message": None if item or status.error else status.message,
            "approval": status.approval and status.approval.to_json(),
            "run": {"name": task.dispatch, "uid": task.snapshot.uid},
            "queued": self._time(queued),
            "host": job and job.host,
            "pool": task.pool,
            "reusedFrom": _sources(task, item),
            "reuse": None if item else "; ".join(status.reuse or ()) or None,
            "child": job and job.child,
            "parents": task.state.parents[:_PARENTS],
            "parentCount": len(task.state.parents),
            "error": _error(item.error if item else status.error),
            "attempts": [self._attempt(each, job) for each in job.attempts] if job else [],
            "items": None if item else self._items(task, limit),
            "story": [
                {"at": self._time(each.at), "event": each.event, "detail": each.detail, "index": each.index}
                for each in status.whole_story()
                if index in (None, each.index)
            ],
            "spanId": names.span_id(task.snapshot.uid, (job and job.assignment) or ""),  # or else the run's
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
            "usage": {"cpuSeconds": attempt.cpu_seconds, "peakMemory": attempt.peak_memory},
        }

    def _items(self, task: TaskHistory, limit: int) -> Json | None:
        if (items := task.state.status.items) is None:
            return None
        started = [each for each in task.jobs if each.attempts]
        ran = sorted((each for each in started if not each.is_open), key=self._seconds, reverse=True)
        running = sorted((each for each in started if each.is_open), key=self._seconds, reverse=True)
        failed = [each for each in task.jobs if each.phase is NodePhase.FAILED]

        def listed(jobs: list[JobSummary]) -> Json:
            rows = [
                {
                    "index": each.index,
                    "item": each.error and each.error.item,
                    "phase": each.phase.value,
                    "seconds": rounded(self._seconds(each)) if each.attempts else None,
                    "message": each.error and limits.head(each.error.message, _REMARK_CHARS),
                }
                for each in jobs[:limit]
            ]
            return {"rows": rows, "count": len(jobs)}

        return {
            "total": items.total,
            "counts": _progress([task]),
            "median": rounded(ran[len(ran) // 2].attempts[-1].seconds) if ran else None,
            "reused": items.reused,
            "usage": (usage := task.state.status.usage) and usage.to_json(),
            "running": listed([] if task.state.status.phase.terminal else running),
            "failed": listed(failed),
            "slowest": listed(ran),
        }

    def _seconds(self, job: JobSummary) -> float:
        """The length of its last attempt so far."""
        last = job.attempts[-1]
        return self.history.end - last.start if job.is_open else last.seconds


def _sources(task: TaskHistory, item: JobSummary | None) -> list[str]:
    """The runs whose outcomes it reused, those that gave the most first."""
    counts = Counter([(item or task.state.status).reused_from])
    counts.update(job.reused_from for job in ([] if item else task.jobs))
    return [name for name, _ in counts.most_common(_PARENTS) if name]


def _error(error: Error | None) -> Json | None:
    return error.model_dump(include={"reason", "message", "index", "item", "traceback"}) if error else None


def _progress(tasks: list[TaskHistory]) -> dict[str, int]:
    """How many of the tasks are in each phase or, for a single one with items, of those."""
    if len(tasks) == 1 and (items := tasks[0].state.status.items):
        ended = {"Succeeded": items.succeeded, "Failed": items.failed, "Skipped": items.skipped}
        rest = "Cancelled" if tasks[0].state.status.phase.terminal else "Pending"
        return ended | {rest: items.total - sum(ended.values())}
    return Counter(each.state.status.phase.value for each in tasks) if len(tasks) > 1 else {}
