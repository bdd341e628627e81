"""Summaries of the records of jobs and their attempts. A job is a task, or one item of a task."""

from dataclasses import dataclass, replace

from towline.client.downloads import files_of
from towline.resources.node import Arrival, Error, NodePhase, Record, Stages, Steal, Usage

_NO_STAGES = Stages()


@dataclass(slots=True)
class AttemptSummary:
    number: int
    worker: str | None
    start: float
    end: float
    phase: NodePhase
    reason: str | None = None  # why it failed
    fetch: float = 0.0
    setup: float = 0.0  # with the teardown
    store: float = 0.0
    message: str | None = None  # the error, if the attempt was retried
    cpu_seconds: float | None = None
    peak_memory: int | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def freed(self) -> float:
        """When its slot became free, which is before its result was stored."""
        return max(self.start, self.end - self.store)

    @property
    def transfer(self) -> float:
        return min(self.fetch + self.store, self.seconds)

    @property
    def running(self) -> float:
        return max(0.0, self.seconds - self.fetch - self.setup - self.store)


@dataclass(slots=True)
class JobSummary:
    """The part of a record that a report needs. It is kept small, because a forEach may have millions."""

    index: int | None
    phase: NodePhase
    queued: float | None
    attempts: tuple[AttemptSummary, ...]  # in this run: none, if the outcome was reused
    host: str | None = None
    assignment: str | None = None
    child: str | None = None
    arrival: Arrival | None = None
    steal: Steal | None = None
    error: Error | None = None
    reused_from: str | None = None
    files: int = 0  # how many it has left
    segment: str | None = None  # the object that holds an item's whole record
    is_open: bool = False  # the end of its last attempt is not on record

    @property
    def reused(self) -> bool:
        return self.reused_from is not None

    def until(self, end: float) -> "JobSummary":
        """A copy whose last attempt ends at `end`."""
        *earlier, last = self.attempts
        return replace(self, attempts=(*earlier, replace(last, end=max(last.start, end))), is_open=False)


def _measured(attempt: AttemptSummary, usage: Usage | None) -> AttemptSummary:
    if usage:
        attempt.cpu_seconds, attempt.peak_memory = usage.cpu_seconds, usage.peak_memory
    return attempt


def job_of(record: Record, index: int | None, segment: str | None = None) -> JobSummary:
    job = JobSummary(index, record.phase, record.queued_at, (), segment=segment)
    if record.files or record.error:
        job.files = sum(1 for _ in files_of(record))
    if record.reused_from:  # its times and its worker are those of another run
        job.reused_from = record.reused_from
        return job
    job.host, job.arrival, job.steal = record.host, record.arrival, record.steal
    job.assignment = record.assignment
    job.child = record.child.name if record.child else None
    job.error = record.error if record.phase is NodePhase.FAILED else None
    attempts = [
        _measured(
            AttemptSummary(
                past.attempt,
                past.worker,
                min(past.started_at or past.finished_at, past.finished_at),
                past.finished_at,
                NodePhase.FAILED,
                past.reason,
                message=past.message,
            ),
            past.usage,
        )
        for past in record.history or ()
    ]
    if record.started_at is not None and not (attempts and attempts[-1].number >= record.attempt):
        stages = record.stages or _NO_STAGES
        attempts.append(
            AttemptSummary(
                record.attempt,
                record.worker,
                record.started_at,
                max(record.finished_at or 0.0, record.started_at),
                record.phase,
                job.error.reason if job.error else None,
                stages.fetch or 0.0,
                (stages.setup or 0.0) + (stages.teardown or 0.0),
                stages.store or 0.0,
            )
        )
        _measured(attempts[-1], record.usage)
        job.is_open = record.finished_at is None
    job.attempts = tuple(attempts)
    return job
