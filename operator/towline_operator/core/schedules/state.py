"""What is remembered of a schedule. All of it is rebuilt from its status and its runs."""

from dataclasses import dataclass, field

from towline.graph.templates import Use
from towline.protocol import limits
from towline.protocol.timetable import Timetable
from towline.resources.schedule import DispatchScheduleSpec, DispatchScheduleStatus
from towline_operator.core.model.commands import Notice
from towline_operator.core.schedules.messages import Command, CreateRun, RunSeen, ScheduleSeen, WriteSchedule


@dataclass(slots=True, eq=False)
class Runs:
    """The Dispatches with one schedule's label, by UID. They may be there before it, and after it."""

    active: dict[str, RunSeen] = field(default_factory=dict)
    finished: dict[str, RunSeen] = field(default_factory=dict)
    held: dict[str, RunSeen] = field(default_factory=dict)  # active, and not released yet
    uncounted: list[RunSeen] = field(default_factory=list)  # finished, and perhaps not in the status yet
    asked: set[str] = field(default_factory=set)  # to cancel, while active; to delete, once finished


@dataclass(slots=True, eq=False)
class Schedule:
    seen: ScheduleSeen
    status: DispatchScheduleStatus
    written: DispatchScheduleStatus | None
    runs: Runs
    commands: list[Command]
    applied: ScheduleSeen | None = None  # what `spec` was read from
    spec: DispatchScheduleSpec | None = None  # None if it is invalid
    timetable: Timetable | None = None  # of `status.times`
    problem: str | None = None  # why it is invalid
    uses: tuple[Use, ...] = ()  # of templates
    template_problem: str | None = (
        None  # its runs are still created, since the template may be next to change
    )
    refusal: str | None = None  # why its last run could not be created
    request: CreateRun | WriteSchedule | None = None  # one at a time, so that they take effect in order
    in_doubt: CreateRun | None = None  # got no answer, and is repeated until one comes or the spec changes
    must_record: bool = False  # no run is created until the status is written
    create_at: float = 0.0  # after a failure
    write_at: float = 0.0
    failures: int = 0  # of requests, in a row
    next_instant: int | None = None
    wake_at: float | None = None

    @property
    def handled_until(self) -> int:
        return int(self.status.handled_until or 0)

    def notify(self, reason: str, message: str, warning: bool = True) -> None:
        self.commands.append(Notice(self.seen.schedule, reason, limits.head(message), warning))
