"""Links the jobs of a run and of its child runs into one graph of steps in time."""

from collections import defaultdict
from dataclasses import dataclass, field

from towline.client.backend import Snapshot
from towline.client.tasks import TaskState
from towline.graph import Vertex
from towline.profile import grouping
from towline.profile.jobs import AttemptSummary, JobSummary
from towline.profile.reading import RunRecords
from towline.profile.workers import WorkerTracker, WorkerUsage
from towline.protocol import names
from towline.resources.fields import parse_time
from towline.resources.node import NodePhase, Steal


@dataclass(slots=True, eq=False)
class TaskHistory:
    """A task of the run, or of a Dispatch below it."""

    id: int
    snapshot: Snapshot  # of the Dispatch that has it
    label: str  # CHILD/TASK, for that of a child
    vertex: Vertex
    state: TaskState
    jobs: list[JobSummary]
    pool: str | None  # None, if it has a pod of its own
    kind: str = ""  # a label that similar tasks share

    @property
    def dispatch(self) -> str:
        return self.snapshot.name

    @property
    def unrecorded_items(self) -> int:
        items = self.state.status.items
        return max(0, items.total - items.skipped - len(self.jobs)) if items else 0


@dataclass(slots=True, eq=False)
class HistoryStep:
    """A job that has run or, with no `job`, the point at which several other steps have all ended."""

    id: int
    after: tuple["HistoryStep", ...]
    end: float  # when the steps that depend on it could start
    task: TaskHistory | None = None
    job: JobSummary | None = None
    queued: float = 0.0
    lag: float = 0.0  # from the end of what it follows until it was queued

    @property
    def label(self) -> str:
        assert self.task and self.job
        return self.task.label + ("" if self.job.index is None else f"[{self.job.index}]")


@dataclass
class History:
    reading: RunRecords
    start: float
    end: float
    tasks: list[TaskHistory] = field(default_factory=list)
    steps: list[HistoryStep] = field(default_factory=list)  # each after those that it follows
    workers: dict[str, WorkerUsage] = field(default_factory=dict)  # in the order in which they came
    steals: list[tuple[TaskHistory, Steal]] = field(default_factory=list)
    unread_children: int = 0
    lacks_items: bool = False  # some have started, and have no record

    @property
    def snapshot(self) -> Snapshot:
        return self.reading.snapshot

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def has_ended(self) -> bool:
        return self.snapshot.status.phase.terminal


def history_of(reading: RunRecords, now: float) -> History:
    status = reading.snapshot.status
    start = status.started_at or parse_time(reading.snapshot.metadata["creationTimestamp"])
    end = (status.finished_at or _last_recorded_time(reading)) if status.phase.terminal else now
    history = History(reading, start, max(start, end))
    _Builder(history).add_dispatch(reading, (), names.DEFAULT_POOL)
    _name_kinds(history.tasks)
    tracker = WorkerTracker(history.start, history.end)
    for step in history.steps:
        if step.task and step.job:
            tracker.add(step.job, step.task.pool)
    history.workers = tracker.workers()
    return history


def _last_recorded_time(reading: RunRecords) -> float:
    return max(
        (job.attempts[-1].end for jobs in reading.jobs.values() for job in jobs if job.attempts), default=0
    )


def _name_kinds(tasks: list[TaskHistory]) -> None:
    alike: dict[tuple[str, str], list[TaskHistory]] = defaultdict(list)
    for task in tasks:
        alike[grouping.kind_of(task.vertex.task)].append(task)
    for members in alike.values():
        label = grouping.label_of([each.vertex.task for each in members])
        for each in members:
            each.kind = label


def _unrecorded_job(task: TaskHistory) -> JobSummary | None:
    """One job that represents a task's unfinished items, because an item is recorded only when it ends."""
    status = task.state.status
    if not (status.items and status.started_at and task.unrecorded_items):
        return None
    attempt = AttemptSummary(1, None, status.started_at, status.started_at, status.phase)
    return JobSummary(None, status.phase, None, (attempt,), is_open=True)


class _Builder:
    def __init__(self, history: History) -> None:
        self._history = history

    def _join(self, steps: tuple[HistoryStep, ...]) -> HistoryStep:
        if len(steps) == 1:
            return steps[0]
        history = self._history
        end = max((each.end for each in steps), default=history.start)
        history.steps.append(HistoryStep(len(history.steps), steps, end))
        return history.steps[-1]

    def add_dispatch(self, reading: RunRecords, after: tuple[HistoryStep, ...], pool: str) -> HistoryStep:
        """Add the steps of a Dispatch. Returns the step at which all its tasks have ended."""
        if (graph := reading.graph) is None:
            return self._join(after)
        if graph.spec.workers:
            pool = names.private_pool_name(reading.snapshot.name, reading.snapshot.uid)
        done: dict[int, HistoryStep] = {}
        opened: dict[int, HistoryStep] = {}
        items: dict[int, dict[int | None, HistoryStep]] = {}
        for vertex in sorted(map(graph.vertex, graph.order), key=lambda each: bool(each.notification)):
            needed = [
                opened[at] if vertex.streams and at == vertex.each else done[at] for at in vertex.parents
            ]
            if vertex.notification:  # it has no edges, but follows its approval's parents or all other tasks
                own_tasks = (done[each.id] for each in graph.tasks if not each.notification)
                needed = list(own_tasks) if vertex.announces is None else [opened[vertex.announces]]
            opened[vertex.id] = done[vertex.id] = self._join(tuple(needed) or after)
            if not vertex.is_group:
                task = self._add_task(reading, vertex, pool)
                followed = items[vertex.each] if vertex.streams and vertex.each is not None else {}
                own = items[vertex.id] = {}
                for job in task.jobs:
                    before = (opened[vertex.id], *filter(None, [followed.get(job.index)]))
                    own[job.index] = self._add_job(reading, task, job, before, task.pool or pool)
                if rest := _unrecorded_job(task):
                    self._history.lacks_items = True
                    own[None] = self._add_job(reading, task, rest, (opened[vertex.id],), pool)
                done[vertex.id] = self._join(tuple(own.values()) or (opened[vertex.id],))
        return self._join(tuple(done.values()) or after)

    def _add_task(self, reading: RunRecords, vertex: Vertex, pool: str) -> TaskHistory:
        history, spec, dispatch = self._history, vertex.task, reading.snapshot.name
        state, jobs = reading.states[spec.name], reading.jobs[spec.name]
        label = spec.name if reading is history.reading else f"{dispatch}/{spec.name}"
        has_own_pod = spec.wants_pod or spec.service is not None
        task = TaskHistory(
            len(history.tasks),
            reading.snapshot,
            label,
            vertex,
            state,
            jobs,
            None if has_own_pod else spec.pool or pool,
        )
        history.tasks.append(task)
        of_items = [job.steal.model_copy(update={"index": job.index}) for job in jobs if job.steal]
        steals = {(each.index, each.at): each for each in (*of_items, *(state.status.steals or ()))}
        history.steals += [(task, each) for each in steals.values()]
        return task

    def _add_job(
        self,
        reading: RunRecords,
        task: TaskHistory,
        job: JobSummary,
        after: tuple[HistoryStep, ...],
        pool: str,
    ) -> HistoryStep:
        history, status = self._history, task.state.status
        if not job.attempts:
            return self._join(after)
        child = reading.children.get(job.child or "")
        if child:  # the record runs on to the child's end, but the slot was free from its start
            job = job.until(child.snapshot.status.started_at or job.attempts[-1].start)
        elif job.is_open:
            job = job.until(status.finished_at or history.end)
        end = job.attempts[-1].end
        if job.child and not child:
            history.unread_children += 1
            job = job.until(job.attempts[-1].start)
        if job.child or (job.phase is NodePhase.RUNNING and status.phase.terminal):
            job.attempts[-1].phase = NodePhase.SUCCEEDED if job.child else NodePhase.CANCELLED
        if task.vertex.task.service:
            ready = (each.at for each in status.whole_story() if each.event == "Ready")
            end = next(ready, job.attempts[0].start)
        free = after[0].end if len(after) == 1 else max(each.end for each in after)
        queued = min(job.queued or max(status.queued_at or free, free), job.attempts[0].start)
        step = HistoryStep(len(history.steps), after, end, task, job, queued, max(0.0, queued - free))
        history.steps.append(step)
        return self.add_dispatch(child, (step,), pool) if child else step
