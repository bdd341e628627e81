"""Follows a schedule's runs: counts how they end, cancels those it replaces, and deletes old ones."""

from towline.resources.dispatch import DispatchPhase
from towline_operator.core.model.commands import CancelDispatch, DeleteDispatch
from towline_operator.core.schedules.messages import RunSeen
from towline_operator.core.schedules.state import Runs, Schedule


def note(runs: Runs, run: RunSeen) -> None:
    uid = run.dispatch.uid
    if uid in runs.finished:
        return
    if run.finished:
        runs.active.pop(uid, None)
        runs.asked.discard(uid)
        runs.finished[uid] = run
        runs.uncounted.append(run)
    elif uid not in runs.active:
        runs.active[uid] = run
        if run.is_new:
            runs.held[uid] = run


def forget(runs: Runs, uid: str) -> None:
    for each in (runs.active, runs.finished, runs.held):
        each.pop(uid, None)
    runs.asked.discard(uid)


def count_outcomes(schedule: Schedule, is_first: bool) -> None:
    """At first all finished runs are reported, of which the status has counted those up to its last."""
    status, runs = schedule.status, schedule.runs
    counted = status.last_finished.finished_at if status.last_finished else schedule.seen.created
    outcomes, runs.uncounted = [run.finished for run in runs.uncounted if run.finished], []
    for outcome in sorted(outcomes, key=lambda each: each.finished_at):
        if is_first and outcome.finished_at <= counted:
            continue
        status.last_finished = outcome
        if outcome.phase is DispatchPhase.SUCCEEDED:
            status.consecutive_failures = 0
        elif outcome.phase is DispatchPhase.FAILED:
            status.consecutive_failures += 1
            schedule.notify("RunFailed", f"{outcome.name} failed: {outcome.message}")


def cancel_active(schedule: Schedule) -> None:
    runs = schedule.runs
    for uid, run in runs.active.items():
        if uid not in runs.asked:
            runs.asked.add(uid)
            schedule.commands.append(CancelDispatch(run.dispatch))
            schedule.notify("RunReplaced", f"Cancelled {run.dispatch.name} for the next run", warning=False)


def delete_old(schedule: Schedule) -> None:
    """Call it only while the status is on record, which then has the outcomes of the runs that go."""
    runs, spec = schedule.runs, schedule.spec
    if spec is None or len(runs.finished) <= min(spec.keep.succeeded, spec.keep.failed):
        return
    room = {True: spec.keep.succeeded, False: spec.keep.failed}
    for run in sorted(runs.finished.values(), key=_age, reverse=True):
        assert run.finished
        has_succeeded = run.finished.phase is DispatchPhase.SUCCEEDED
        room[has_succeeded] -= 1
        if room[has_succeeded] < 0 and run.dispatch.uid not in runs.asked:
            runs.asked.add(run.dispatch.uid)
            schedule.commands.append(DeleteDispatch(run.dispatch))


def _age(run: RunSeen) -> tuple[float, int]:
    return run.finished.finished_at if run.finished else 0.0, run.instant
