"""Takes in a schedule's spec: its creation, an edit, a suspension and a resume."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from towline.graph import compile_graph, scheduled_runs, templates
from towline.protocol import limits
from towline.resources.problems import Invalid, validate
from towline.resources.schedule import DispatchScheduleSpec, DispatchScheduleStatus, SchedulePhase, Times
from towline_operator.core.model.events import Key
from towline_operator.core.schedules import instants
from towline_operator.core.schedules.messages import Json, ScheduleSeen
from towline_operator.core.schedules.state import Schedule

_CHECKED_TASKS = 1_000  # checking a larger graph would delay other schedules; its runs say what is wrong


def stored_status(seen: ScheduleSeen) -> DispatchScheduleStatus | None:
    try:
        return DispatchScheduleStatus.model_validate(seen.status) if seen.status else None
    except ValidationError:
        return None


def restore(schedule: Schedule, now: float) -> None:
    """Go on from the status or, for a new schedule, from its creation."""
    seen, status = schedule.seen, schedule.status
    if status.handled_until is None:
        # After an edit, or with a status that cannot be read, nothing says which instants it has had.
        is_as_created = not seen.status and (seen.generation or 1) == 1
        status.handled_until = int(seen.created if is_as_created else now)
        with suppress(ValidationError):
            status.times = Times.model_validate(seen.spec)
    schedule.timetable = status.times.timetable() if status.times else None


def apply(schedule: Schedule, now: float) -> None:
    seen, status, was_here = schedule.seen, schedule.status, schedule.applied is not None
    schedule.applied, schedule.refusal, schedule.create_at = seen, None, 0.0
    try:
        schedule.spec, schedule.problem = _read(seen.spec, now), None
    except Invalid as invalid:
        schedule.spec, schedule.problem = None, limits.head(str(invalid))
    status.observed_generation = seen.generation

    spec = schedule.spec
    run = scheduled_runs.run_spec(spec, seen.spec["dispatch"], int(now)) if spec else {}
    schedule.uses = () if "packedTasks" in run else templates.uses_in(run)
    if spec is None:
        if schedule.problem != status.message:
            schedule.notify("Invalid", schedule.problem or "")
        _stop(schedule, SchedulePhase.INVALID)
    elif spec.suspend:
        _stop(schedule, SchedulePhase.SUSPENDED)
    else:
        _go_on(schedule, spec, now, was_here)
    status.resumed_at = seen.resumed_at


def _read(raw: Json, now: float) -> DispatchScheduleSpec:
    if limits.is_too_deep(raw):
        raise Invalid([((), f"the spec is nested more than {limits.NESTING} deep, which is the limit")])
    spec = validate(DispatchScheduleSpec, raw)
    if 0 < len(spec.dispatch.tasks) <= _CHECKED_TASKS:
        compile_graph(scheduled_runs.run_spec(spec, raw["dispatch"], int(now)))
    return spec


def check_templates(schedule: Schedule, known: Mapping[Key, templates.Template]) -> None:
    keys = [Key(schedule.seen.schedule.namespace, use.template) for use in schedule.uses]
    missing = (f"the template {key.name!r} does not exist" for key in keys if key not in known)
    try:
        templates.check(schedule.uses, {key.name: known[key] for key in keys if key in known})
        schedule.template_problem = next(missing, None)
    except Invalid as invalid:
        schedule.template_problem = limits.head(str(invalid))


def _reason_while(phase: SchedulePhase) -> instants.Reason:
    return "suspended" if phase is SchedulePhase.SUSPENDED else "refused"


def _stop(schedule: Schedule, phase: SchedulePhase) -> None:
    schedule.status.phase = phase
    instants.drop_queued(schedule, _reason_while(phase))


def _go_on(schedule: Schedule, spec: DispatchScheduleSpec, now: float, was_here: bool) -> None:
    """Nothing is caught up from before a resume or an edit of the times.

    If that happened while no operator was here, it is taken to be now, unless the client left its time.
    """
    status, resumed_at = schedule.status, schedule.seen.resumed_at
    if not was_here and resumed_at is not None and resumed_at != status.resumed_at:
        instants.drop_queued(schedule, "suspended")
        _restart(schedule, min(resumed_at, now), "suspended")
    elif status.phase in (SchedulePhase.SUSPENDED, SchedulePhase.INVALID):
        _restart(schedule, now, _reason_while(status.phase))
    if status.times != (times := spec.times()):
        _restart(schedule, now, "missed")
        status.times, schedule.timetable = times, times.timetable()
    status.phase = SchedulePhase.ACTIVE


def _restart(schedule: Schedule, at: float, reason: instants.Reason) -> None:
    instants.pass_over_until(schedule, int(at), reason)
    schedule.status.gap, schedule.must_record = None, True
