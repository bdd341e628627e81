"""A run and its children as one graph of steps in time, with the workers that took them."""

from collections import defaultdict
from dataclasses import dataclass, field

from towline.client.backend import Snapshot
from towline.client.tasks import TaskState
from towline.graph import Vertex
from towline.profile import grouping
from towline.profile.jobs import Attempt, Job
from towline.profile.reading import Reading
from towline.profile.workers import Worker, Workforce
from towline.protocol import names
from towline.resources.fields import parse_time
from towline.resources.node import NodePhase, Steal


@dataclass(slots=True, eq=False)
class Entry:
    """A task of the run, or of a Dispatch below it."""

    id: int
    dispatch: str
    dispatch_uid: str
    label: str  # CHILD/TASK, for that of a child
    vertex: Vertex
    state: TaskState
    jobs: list[Job]
    pool: str | None  # None, if it has a pod of its own
    kind: str = ""  # shared with the tasks that are like it

    @property
    def unrecorded_items(self) -> int:
        items = self.state.status.items
        return max(0, items.total - items.skipped - len(self.jobs)) if items else 0


@dataclass(slots=True, eq=False)
class Step:
    """A job that has run or, with no `job`, just the point at which several steps have ended."""

    id: int
    after: tuple["Step", ...]
    end: float  # when what follows could go on
    task: Entry | None = None
    job: Job | None = None
    queued: float = 0.0
    lag: float = 0.0  # from the end of what it follows until it was queued

    @property
    def label(self) -> str:
        assert self.task and self.job
        return self.task.label + ("" if self.job.index is None else f"[{self.job.index}]")


@dataclass
class History:
    reading: Reading
    start: float
    end: float
    tasks: list[Entry] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # each after those that it follows
    workers: dict[str, Worker] = field(default_factory=dict)  # in the order in which they came
    steals: list[tuple[Entry, Steal]] = field(default_factory=list)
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


def history_of(reading: Reading, now: float) -> History:
    status = reading.snapshot.status
    start = status.started_at or parse_time(reading.snapshot.metadata["creationTimestamp"])
    end = (status.finished_at or _last_sign_of_life(reading)) if status.phase.terminal else now
    history = History(reading, start, max(start, end))
    _Builder(history).add_dispatch(reading, (), names.DEFAULT_POOL)
    _name_kinds(history.tasks)
    workforce = Workforce(history.start, history.end)
    for step in history.steps:
        if step.task and step.job:
            workforce.add(step.job, step.task.pool)
    history.workers = workforce.workers()
    return history


def _last_sign_of_life(reading: Reading) -> float:
    return max(
        (job.attempts[-1].end for jobs in reading.jobs.values() for job in jobs if job.attempts), default=0
    )


def _name_kinds(tasks: list[Entry]) -> None:
    alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for task in tasks:
        alike[grouping.kind_of(task.vertex.task)].append(task)
    for members in alike.values():
        label = grouping.label_of([each.vertex.task for each in members])
        for each in members:
            each.kind = label


def _items_under_way(task: Entry) -> Job | None:
    """Items are on record only once they end. This stands for those that run, or did when it was stopped."""
    status = task.state.status
    if not (status.items and status.started_at and task.unrecorded_items):
        return None
    attempt = Attempt(1, None, status.started_at, status.started_at, status.phase)
    return Job(None, status.phase, None, (attempt,), is_open=True)


class _Builder:
    def __init__(self, history: History) -> None:
        self._history = history

    def _join(self, steps: tuple[Step, ...]) -> Step:
        if len(steps) == 1:
            return steps[0]
        history = self._history
        end = max((each.end for each in steps), default=history.start)
        history.steps.append(Step(len(history.steps), steps, end))
        return history.steps[-1]

    def add_dispatch(self, reading: Reading, after: tuple[Step, ...], pool: str) -> Step:
        """Gives the step at which all its tasks have ended."""
        if (graph := reading.graph) is None:
            return self._join(after)
        if graph.spec.workers:
            pool = names.private_pool_name(reading.snapshot.name, reading.snapshot.uid)
        done: dict[int, Step] = {}
        opened: dict[int, Step] = {}
        items: dict[int, dict[int | None, Step]] = {}
        for vertex in map(graph.vertex, graph.order):
            needed = [
                opened[at] if vertex.streams and at == vertex.each else done[at] for at in vertex.parents
            ]
            opened[vertex.id] = done[vertex.id] = self._join(tuple(needed) or after)
            if not vertex.is_group:
                task = self._add_task(reading, vertex, pool)
                followed = items[vertex.each] if vertex.streams and vertex.each is not None else {}
                own = items[vertex.id] = {}
                for job in task.jobs:
                    before = (opened[vertex.id], *filter(None, [followed.get(job.index)]))
                    own[job.index] = self._add_job(reading, task, job, before, task.pool or pool)
                if rest := _items_under_way(task):
                    self._history.lacks_items = True
                    own[None] = self._add_job(reading, task, rest, (opened[vertex.id],), pool)
                done[vertex.id] = self._join(tuple(own.values()) or (opened[vertex.id],))
        return self._join(tuple(done.values()) or after)

    def _add_task(self, reading: Reading, vertex: Vertex, pool: str) -> Entry:
        history, spec, dispatch = self._history, vertex.task, reading.snapshot.name
        state, jobs = reading.states[spec.name], reading.jobs[spec.name]
        label = spec.name if reading is history.reading else f"{dispatch}/{spec.name}"
        has_own_pod = spec.wants_pod or spec.service is not None
        task = Entry(
            len(history.tasks),
            dispatch,
            reading.snapshot.uid,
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

    def _add_job(self, reading: Reading, task: Entry, job: Job, after: tuple[Step, ...], pool: str) -> Step:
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
        step = Step(len(history.steps), after, end, task, job, queued, max(0.0, queued - free))
        history.steps.append(step)
        return self.add_dispatch(child, (step,), pool) if child else step
