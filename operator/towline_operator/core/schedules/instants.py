"""Decides on each instant, once: it joins the queue of runs to create, or is passed over for a reason.

`status.handledUntil` never goes back, whatever the clock does, so no instant is decided twice. The exception
is `status.gap`, whose instants are known to have had no run.
"""

from typing import Literal

from towline.graph import scheduled_runs
from towline.resources.schedule import MOST_QUEUED, Gap
from towline_operator.core.schedules.state import Schedule

Reason = Literal["missed", "overlap", "suspended", "refused"]

GRACE_SECONDS = 30  # an instant is missed only after this long, so that a failover costs no run
_GAP_SECONDS = 3600
_EXPLANATIONS = {
    "missed": "missed while the operator was away",
    "overlap": "an earlier run was still going",
    "suspended": "the schedule was suspended",
    "refused": "the run could not be created",
}


def advance(schedule: Schedule, now: float) -> None:
    """Decide on the instants that have come."""
    spec, timetable, until = schedule.spec, schedule.timetable, int(now)
    assert spec and timetable
    if until < schedule.handled_until:
        _revisit_gap(schedule, until)
    elif due := timetable.latest(schedule.handled_until, until, MOST_QUEUED if spec.catch_up == "all" else 1):
        has_missed = due[0] < now - GRACE_SECONDS
        if has_missed and spec.catch_up == "none":
            due = []
        _miss_until(schedule, due[0] - 1 if due else until)
        schedule.status.handled_until = until
        _enqueue(schedule, due, catching_up=has_missed and spec.catch_up == "all")


def upcoming(schedule: Schedule, now: float) -> int | None:
    assert schedule.timetable
    return _next_in_gap(schedule, int(now)) or schedule.timetable.first_after(schedule.handled_until)


def note_started(schedule: Schedule, instant: int) -> None:
    """An instant has its run: this operator created it, or one that did not live to record that."""
    status = schedule.status
    if instant in status.queued:
        status.queued.remove(instant)
    elif instant > schedule.handled_until:
        drop_queued(schedule, "overlap")  # runs are created in order, and each is recorded before the next
        _miss_until(schedule, instant - 1)
        status.handled_until = instant
    elif status.gap and status.gap.after < instant <= status.gap.until:
        status.gap.after = instant
    else:
        return
    status.started += 1
    status.last_time = _text(schedule, instant)
    status.last_run = scheduled_runs.run_name(schedule.seen.schedule.name, instant)
    schedule.refusal, schedule.must_record = None, True
    schedule.notify("RunCreated", f"Created {status.last_run}, for {status.last_time}", warning=False)


def drop_queued(schedule: Schedule, reason: Reason, count: int | None = None) -> None:
    """Pass over the oldest `count` instants of the queue, or all."""
    queued = schedule.status.queued
    if dropped := queued[:count]:
        del queued[: len(dropped)]
        _count(schedule, reason, len(dropped), int(dropped[0]), int(dropped[-1]))
        if reason == "refused":
            schedule.status.consecutive_failures += len(dropped)


def pass_over_until(schedule: Schedule, until: int, reason: Reason) -> bool:
    """Returns whether there was any instant."""
    after, timetable = schedule.handled_until, schedule.timetable
    schedule.status.handled_until = max(after, until)
    if timetable is None or (first := next(timetable.between(after, until), None)) is None:
        return False
    _count(schedule, reason, timetable.count(after, until), first, *timetable.latest(after, until, 1))
    return True


def _miss_until(schedule: Schedule, until: int) -> None:
    after = schedule.handled_until
    if pass_over_until(schedule, until, "missed") and until - after >= _GAP_SECONDS:
        schedule.status.gap = Gap(after=after, until=until)


def _next_in_gap(schedule: Schedule, after: int) -> int | None:
    gap = schedule.status.gap
    assert schedule.timetable
    return next(schedule.timetable.between(max(after, gap.after), gap.until), None) if gap else None


def _revisit_gap(schedule: Schedule, now: int) -> None:
    """A clock that ran ahead has been set right. Without this, nothing would run until it had caught up."""
    instant = _next_in_gap(schedule, now - GRACE_SECONDS)
    if schedule.status.gap and instant is not None and instant <= now:
        schedule.status.gap.after = instant
        _enqueue(schedule, [instant], catching_up=False)


def _enqueue(schedule: Schedule, due: list[int], catching_up: bool) -> None:
    """Instants that `catchUp: all` brings back wait for their turn, even under `overlap: skip`."""
    spec, queued = schedule.spec, schedule.status.queued
    assert spec
    if not due:
        return
    if schedule.refusal:
        drop_queued(schedule, "refused")
        schedule.create_at = 0.0
    if spec.overlap == "skip" and not catching_up and (queued or schedule.runs.active):
        _count(schedule, "overlap", len(due), due[0], due[-1])
        return
    queued += due
    room = 1 if spec.overlap == "replace" else MOST_QUEUED
    drop_queued(schedule, "overlap", max(0, len(queued) - room))


def _text(schedule: Schedule, instant: int) -> str:
    assert schedule.timetable
    return schedule.timetable.text(instant)


def _count(schedule: Schedule, reason: Reason, count: int, first: int, last: int) -> None:
    status, which = schedule.status, _text(schedule, first)
    setattr(status.passed_over, reason, getattr(status.passed_over, reason) + count)
    if count > 1:
        which = f"{count:,} instants from {which} to {_text(schedule, last)}"
    status.last_passed_over = f"{which}: {_EXPLANATIONS[reason]}"
    schedule.notify(
        f"PassedOver{reason.title()}", f"No run for {status.last_passed_over}", warning=reason != "suspended"
    )
