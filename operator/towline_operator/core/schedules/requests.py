"""What a schedule asks of the API server, in which order, and what follows from the answers.

A run is created, then recorded in the schedule's status, and only then released to run. An operator that dies
in between leaves a run that the next one finds. So an instant is neither dropped, nor run again once its run
has been deleted.
"""

from towline.graph import scheduled_runs
from towline.protocol import limits
from towline.resources.fields import Condition
from towline_operator.core.schedules import history, instants
from towline_operator.core.schedules.messages import Answered, CreateRun, ReleaseRun, WriteSchedule
from towline_operator.core.schedules.state import Schedule

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0


def send_next(schedule: Schedule, now: float) -> None:
    if schedule.in_doubt and now >= schedule.create_at and not schedule.must_record:
        _send(schedule, schedule.in_doubt)
    elif not schedule.in_doubt and not schedule.must_record and _may_create(schedule, now):
        assert schedule.spec
        ref, instant = schedule.seen.schedule, int(schedule.status.queued[0])
        dispatch = schedule.seen.spec["dispatch"]
        manifest = scheduled_runs.run_manifest(ref.name, schedule.spec, dispatch, instant, "schedule")
        _send(schedule, CreateRun(ref, instant, manifest))
    else:
        record(schedule, now)


def record(schedule: Schedule, now: float) -> None:
    """Write the status if it has changed. If it has not, do what waits for it to be on record."""
    _describe(schedule, now)
    if schedule.status != schedule.written:
        if now >= schedule.write_at:
            _send(schedule, WriteSchedule(schedule.seen.schedule, schedule.status.model_copy(deep=True)))
        return
    schedule.commands += map(ReleaseRun, schedule.runs.held)
    schedule.runs.held.clear()
    history.delete_old(schedule)
    if schedule.must_record:
        schedule.must_record = False
        send_next(schedule, now)


def answered(schedule: Schedule, answer: Answered, now: float) -> None:
    request, schedule.request = schedule.request, None
    retry_at = now + min(_FIRST_PAUSE * 2 ** min(schedule.failures, 10), _LONGEST_PAUSE)
    if isinstance(request, WriteSchedule):
        if answer.failure:
            schedule.write_at, schedule.failures = retry_at, schedule.failures + 1
            schedule.written = None  # it may have taken effect
        else:
            schedule.written = request.status
        return
    assert request
    schedule.failures = schedule.failures + 1 if answer.failure else 0
    schedule.in_doubt = request if answer.failure == "unavailable" else None
    if not answer.failure:
        instants.note_started(schedule, request.instant)
        return
    refusal = limits.head(f"{request.manifest['metadata']['name']} was not created: {answer.reason}")
    if refusal != schedule.refusal:
        schedule.notify("RunNotCreated", refusal)
    schedule.refusal = refusal
    if answer.failure == "invalid":
        instants.drop_queued(schedule, "refused", 1)
    else:  # a quota or a role may be changed, or the API server come back
        schedule.create_at = retry_at


def _may_create(schedule: Schedule, now: float) -> bool:
    spec = schedule.spec
    if spec is None or not schedule.status.queued:
        return False
    if spec.overlap == "replace":
        history.cancel_active(schedule)
    return now >= schedule.create_at and (spec.overlap == "allow" or not schedule.runs.active)


def _send(schedule: Schedule, request: CreateRun | WriteSchedule) -> None:
    schedule.request = request
    schedule.commands.append(request)


def _describe(schedule: Schedule, now: float) -> None:
    """Fill in the parts of the status that are only for people."""
    status, timetable, upcoming = schedule.status, schedule.timetable, schedule.next_instant
    status.active = len(schedule.runs.active)
    status.next_time = timetable.text(upcoming) if timetable and upcoming is not None else None
    problem = schedule.problem or schedule.template_problem
    status.message = problem or schedule.refusal or _trouble(schedule, now)
    ready = Condition(
        type="Ready",
        status="False" if problem else "True",
        reason="Invalid" if problem else status.phase.value,
        message=problem or "",
        last_transition_time=now,
    )
    for earlier in status.conditions:
        if earlier.status == ready.status:
            ready.last_transition_time = earlier.last_transition_time
    status.conditions = [ready]


def _trouble(schedule: Schedule, now: float) -> str | None:
    status, last = schedule.status, schedule.status.last_finished
    if status.queued and schedule.runs.active:
        return (
            f"{len(status.queued)} queued, behind {next(iter(schedule.runs.active.values())).dispatch.name}"
        )
    if schedule.handled_until > now + instants.GRACE_SECONDS and schedule.timetable:
        return f"the clock was set back, from {schedule.timetable.text(schedule.handled_until)} or later"
    if last and last.message and status.consecutive_failures:
        return limits.head(f"{last.name} failed: {last.message}")
    return None
