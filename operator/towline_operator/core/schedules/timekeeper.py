"""The schedules' interface: `step` takes the time and what has happened, and returns commands."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from towline.graph import scheduled_runs
from towline.graph.templates import Template
from towline.protocol import limits, names
from towline.resources.schedule import DispatchScheduleStatus, SchedulePhase
from towline_operator.core.model.events import DispatchDeleted, Key, ScheduleRef
from towline_operator.core.schedules import history, instants, messages, requests, specs
from towline_operator.core.schedules.messages import Command, Event, ReleaseRun
from towline_operator.core.schedules.state import Runs, Schedule

_EACH_STEP = 50  # schedules, so that many that are due at once do not hold up the caller's other work


class Reading(NamedTuple):
    """A schedule, for the metrics."""

    schedule: ScheduleRef
    status: DispatchScheduleStatus
    is_valid: bool
    late_seconds: float  # since its oldest instant that still waits for a run


def _key(schedule: ScheduleRef) -> Key:
    return Key(schedule.namespace, names.label_value(schedule.name))


class Timekeeper:
    """Its time is the wall clock's, which may jump either way. A step costs nothing for an idle schedule."""

    def __init__(self) -> None:
        self._schedules: dict[Key, Schedule] = {}
        self._runs: defaultdict[Key, Runs] = defaultdict(Runs)
        self._owners: dict[str, Key] = {}  # of runs, by UID
        self._templates: dict[Key, Template] = {}
        self._changed_templates: set[Key] = set()
        self._changed: dict[Key, None] = {}
        self._timers: list[tuple[float, Key]] = []
        self._commands: list[Command] = []
        self._now = 0.0
        self._is_listed = False

    @property
    def next_step(self) -> float | None:
        """When to call `step` again, even if nothing happens."""
        if self._changed and self._is_listed:
            return self._now
        return self._timers[0][0] if self._timers else None

    def step(self, now: float, happened: Iterable[Event] = ()) -> list[Command]:
        if now < self._now:
            for key, schedule in self._schedules.items():
                schedule.create_at = schedule.write_at = 0.0
                self._changed[key] = None
        self._now = now
        for event in happened:
            self._apply(event)
        self._follow_templates()
        while self._timers and self._timers[0][0] <= now:
            at, key = heapq.heappop(self._timers)
            if key in self._schedules and self._schedules[key].wake_at == at:
                self._schedules[key].wake_at = None
                self._changed[key] = None
        for key in list(itertools.islice(self._changed, _EACH_STEP)) if self._is_listed else ():
            del self._changed[key]
            self._visit(key)
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def readings(self, now: float) -> Iterator[Reading]:
        for each in self._schedules.values():
            waiting = each.status.queued[0] if each.status.queued else each.next_instant or now
            yield Reading(
                each.seen.schedule,
                each.status,
                not (each.problem or each.template_problem),
                max(0.0, now - waiting),
            )

    def _apply(self, event: Event) -> None:
        match event:
            case messages.ScheduleSeen():
                key = _key(event.schedule)
                if known := self._find(event.schedule):
                    known.seen = event
                else:
                    stored, runs = specs.stored_status(event), self._runs[key]
                    status = stored.model_copy(deep=True) if stored else DispatchScheduleStatus()
                    self._schedules[key] = Schedule(event, status, stored, runs, self._commands)
            case messages.ScheduleDeleted() if self._find(event.schedule):
                del self._schedules[key := _key(event.schedule)]
            case messages.Answered() if known := self._find(event.schedule):
                key = _key(event.schedule)
                requests.answered(known, event, self._now)
            case messages.RunSeen():
                key = self._owners.setdefault(event.dispatch.uid, event.schedule)
                history.note(self._runs[key], event)
            case DispatchDeleted() if event.uid in self._owners:
                history.forget(self._runs[key := self._owners.pop(event.uid)], event.uid)
            case messages.TemplateSeen():
                self._templates[event.key] = event.template
                self._changed_templates.add(event.key)
                return
            case messages.TemplateDeleted():
                self._templates.pop(event.key, None)
                self._changed_templates.add(event.key)
                return
            case _:
                self._is_listed |= isinstance(event, messages.Listed)
                return
        self._changed[key] = None

    def _follow_templates(self) -> None:
        for key, schedule in self._schedules.items() if self._changed_templates else ():
            if any(Key(key.namespace, use.template) in self._changed_templates for use in schedule.uses):
                self._changed[key] = None
        self._changed_templates.clear()

    def _find(self, ref: ScheduleRef) -> Schedule | None:
        found = self._schedules.get(_key(ref))
        return found if found and found.seen.schedule == ref else None

    def _visit(self, key: Key) -> None:
        if (schedule := self._schedules.get(key)) is None:
            runs = self._runs[key]
            self._commands += map(ReleaseRun, runs.held)
            runs.held.clear()
            runs.uncounted.clear()
            if not (runs.active or runs.finished):
                del self._runs[key]
        elif schedule.request is None:
            try:
                _decide(schedule, self._now)
                specs.check_templates(schedule, self._templates)
                requests.send_next(schedule, self._now)
            except Exception as error:  # it shares no state, so it need not stop the operator
                _give_up(schedule, error, self._now)
            self._set_timer(key, schedule)

    def _set_timer(self, key: Key, schedule: Schedule) -> None:
        times = (schedule.next_instant or 0.0, schedule.create_at, schedule.write_at)
        at = min((each for each in times if each > self._now), default=None)
        if at is not None and at != schedule.wake_at:
            heapq.heappush(self._timers, (at, key))
        schedule.wake_at = at


def _decide(schedule: Schedule, now: float) -> None:
    status, is_first = schedule.status, schedule.applied is None
    if is_first:
        specs.restore(schedule, now)
    for run in schedule.runs.held.values():
        if run.dispatch.name == scheduled_runs.run_name(schedule.seen.schedule.name, run.instant):
            instants.note_started(schedule, run.instant)
    is_edited = schedule.applied is not schedule.seen
    if schedule.in_doubt and (is_edited or schedule.in_doubt.instant not in status.queued):
        schedule.in_doubt = None
    history.count_outcomes(schedule, is_first)
    if schedule.in_doubt:
        return
    if is_edited:
        specs.apply(schedule, now)
    schedule.next_instant = None
    if status.phase in (SchedulePhase.ACTIVE, SchedulePhase.ENDED):
        instants.advance(schedule, now)
        schedule.next_instant = instants.upcoming(schedule, now)
        status.phase = SchedulePhase.ENDED if schedule.next_instant is None else SchedulePhase.ACTIVE


def _give_up(schedule: Schedule, error: Exception, now: float) -> None:
    """Stop a schedule until it is edited, or the operator restarts."""
    schedule.applied, schedule.spec, schedule.next_instant = schedule.seen, None, None
    schedule.problem = limits.head(f"the operator failed on this schedule; please report it: {error!r}")
    schedule.status.phase = SchedulePhase.INVALID
    schedule.notify("OperatorFault", schedule.problem)
    requests.record(schedule, now)
