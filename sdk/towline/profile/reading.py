"""Reads a Dispatch with its items and its children. What cannot change any more is read only once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from towline.client import item_records
from towline.client.backend import Snapshot
from towline.client.run import Run
from towline.client.tasks import TaskState
from towline.errors import NotFound, TowlineError
from towline.graph import Graph
from towline.profile.jobs import JobSummary, job_of
from towline.resources.node import NodePhase, Record

CHILDREN = 200  # each takes a few requests
_RUNNING = TypeAdapter(dict[str, dict[int, Record]])


@dataclass
class RunRecords:
    """The graph and the records of a Dispatch at one moment."""

    snapshot: Snapshot
    graph: Graph | None = None  # None if it is invalid, or not uploaded yet
    states: dict[str, TaskState] = field(default_factory=dict)
    jobs: dict[str, list[JobSummary]] = field(default_factory=dict)  # by task
    children: "dict[str, RunRecords]" = field(default_factory=dict)  # by name

    @property
    def is_final(self) -> bool:
        return self.snapshot.status.phase.terminal and all(each.is_final for each in self.children.values())


class Reader:
    """Reads a run repeatedly, and caches what is final. One thread at a time may use it."""

    def __init__(self, run: Run[Any]) -> None:
        self.run = run
        # By task: the newest segment that was read, and the items' summaries.
        self._items: dict[str, tuple[str | None, dict[int, JobSummary]]] = {}
        self._children: dict[str, Reader] = {}
        self._final: RunRecords | None = None

    def read(self, children: int = CHILDREN) -> RunRecords:
        """Read the run as of its snapshot, with at most `children` of its descendants, nearest first."""
        top = self._read_own()
        found = [(self, top)]
        for reader, reading in found:
            named = {job.child for jobs in reading.jobs.values() for job in jobs if job.child}
            if not named or len(found) > children:
                continue
            for snapshot in self.run.backend.children([reading.snapshot]):
                if snapshot.name in named and len(found) <= children:
                    child = reader._children.setdefault(snapshot.uid, Reader(Run(self.run.backend, snapshot)))
                    child.run.snapshot = snapshot
                    reading.children[snapshot.name] = child._read_own()
                    found.append((child, reading.children[snapshot.name]))
        return top

    def _read_own(self) -> RunRecords:
        if self._final:
            return self._final
        reading = RunRecords(self.run.snapshot)
        try:
            reading.graph, states = self.run.graph_and_states()
        except NotFound:
            if reading.snapshot.status.tasks.total:
                raise
            return reading
        with self.run.fetching(verify=False) as fetch:
            for state in states:
                reading.states[state.name] = state
                reading.jobs[state.name] = self._jobs(state, fetch)
        if reading.snapshot.status.phase.terminal:
            self._final = reading
        elif reading.snapshot.status.access and any(
            each.status.items and not each.status.phase.terminal for each in states
        ):
            self._add_running_items(reading)
        return reading

    def _add_running_items(self, reading: RunRecords) -> None:
        """An item is recorded only when it ends, so the operator is asked for the others."""
        try:
            running = _RUNNING.validate_json(self.run.backend.post(reading.snapshot, "/running", b"", ""))
        except TowlineError:
            return
        for task, records in running.items():
            if (state := reading.states.get(task)) and state.status.items and not state.status.phase.terminal:
                state.status.phase = NodePhase.RUNNING
                jobs = self._items[task][1] | {at: job_of(record, at) for at, record in records.items()}
                reading.jobs[task] = [jobs[index] for index in sorted(jobs)]

    def _jobs(self, state: TaskState, fetch: Callable[[str], Path]) -> list[JobSummary]:
        if (items := state.status.items) is None:
            return [job_of(state.status, None)]
        known, jobs = self._items.get(state.name, (None, {}))
        newer: dict[int, JobSummary] = {}
        for digest, segment in item_records.segments(items.segment, fetch, item_records.warn, known):
            records = segment.records.items()
            newer |= {at: job_of(record, at, digest) for at, record in records if at not in newer}
        jobs |= newer
        self._items[state.name] = items.segment, jobs
        return [jobs[index] for index in sorted(jobs)]
