"""A DispatchSchedule: starts runs at the times that cron expressions give."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from towline.protocol import timetable
from towline.resources.dispatch import DispatchPhase, DispatchSpec
from towline.resources.fields import Condition, Message, Metadata, Model, Status, Time, parse_time

MOST_QUEUED = 100

_EXPRESSIONS, _EXPRESSION_CHARS = 32, 256
_NOT_SCHEDULED = {
    "cancel": "to stop a schedule, set its suspend",
    "parent": "the operator sets it, on child workflows",
    "scheduled_time": "each run gets its own",
    "cache_token": "it belongs to towline cache clear",
    "uploads": "nobody would upload them for each run, so name a template that holds the code",
}


def _as_list(cron: Any) -> Any:
    return [cron] if isinstance(cron, str) else cron


def _check_expression(expression: str) -> str:
    timetable.five_fields(expression)
    return expression


def _check_zone(name: str) -> str:
    timetable.zone_named(name)
    return name


def _check_bound(value: Any) -> Any:
    """Without an offset, a time would be read in the zone of whichever machine reads it."""
    if not (isinstance(value, str) and (value.endswith("Z") or value[-6:-5] in ("+", "-")) and "T" in value):
        raise ValueError(f"{value!r} is not a time with an offset, such as 2030-01-31T08:00:00Z")
    if not 0 <= parse_time(value) < timetable.LAST_INSTANT:
        raise ValueError("a time is from the year 1970 to 2999")
    return value


Expression = Annotated[str, Field(max_length=_EXPRESSION_CHARS), AfterValidator(_check_expression)]
Cron = Annotated[
    list[Expression],
    Field(min_length=1, max_length=_EXPRESSIONS),
    BeforeValidator(_as_list),
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True}),  # a CRD has no "text or list"
]
Bound = Annotated[Time, BeforeValidator(_check_bound)]


class TimeParameter(Model):
    """A parameter that is made from the scheduled instant, in the schedule's zone."""

    format: Annotated[str, Field(max_length=256), AfterValidator(timetable.check_format)] | None = None
    """As for `strftime`, such as `%Y-%m-%d`. Unset, RFC 3339."""
    offset_days: int = Field(0, ge=-36_500, le=36_500)
    """Calendar days to add: -1 is the day before."""


class Keep(Model):
    """How many finished runs to keep. Older ones are deleted, with their data."""

    succeeded: int = Field(30, ge=0)
    """Runs that succeeded."""
    failed: int = Field(30, ge=0)
    """Runs that failed or were cancelled."""


class DispatchScheduleSpec(Model):
    """When to run, and what. Every field can change."""

    cron: Cron
    """A cron expression or a list of them: five fields, or a name such as `@daily`."""
    timezone: Annotated[str, Field(max_length=64), AfterValidator(_check_zone)] = "UTC"
    """The zone of `cron` and `timeParameters`, such as `Europe/Berlin`."""
    time_parameters: dict[str, TimeParameter] = Field({}, max_length=64)
    """Parameters that each run gets, over those of `dispatch`."""
    overlap: Literal["skip", "allow", "queue", "replace"] = "skip"
    """What happens at an instant if an earlier run is still going."""
    catch_up: Literal["none", "latest", "all"] = "latest"
    """Which of the instants that were missed while the operator was away get a run. `all` is at most 100."""
    suspend: bool = False
    """While it is set, no run starts. Its instants are never caught up."""
    start_at: Bound | None = None
    """No instant is earlier than this."""
    end_at: Bound | None = None
    """No instant is later than this."""
    keep: Keep = Field(default_factory=Keep)
    dispatch: DispatchSpec
    """The spec of each run."""

    @field_validator("dispatch")
    @classmethod
    def _can_recur(cls, dispatch: DispatchSpec) -> DispatchSpec:
        for name, reason in _NOT_SCHEDULED.items():
            if getattr(dispatch, name):
                raise ValueError(f"a schedule cannot set {DispatchSpec.model_fields[name].alias}; {reason}")
        return dispatch

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.start_at is not None and self.end_at is not None and self.start_at > self.end_at:
            raise ValueError("startAt must not be later than endAt")
        return self

    def times(self) -> "Times":
        return Times(cron=self.cron, timezone=self.timezone, start_at=self.start_at, end_at=self.end_at)


class Times(Status):
    """The fields of a schedule that decide its instants."""

    cron: Annotated[list[Expression], Field(max_length=_EXPRESSIONS), BeforeValidator(_as_list)]
    """Its cron expressions."""
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    """Its zone."""
    start_at: Time | None = None
    """Its `startAt`."""
    end_at: Time | None = None
    """Its `endAt`."""

    def timetable(self) -> timetable.Timetable:
        return timetable.Timetable(self.cron, self.timezone, self.start_at, self.end_at)


class SchedulePhase(StrEnum):
    ACTIVE = "Active"
    SUSPENDED = "Suspended"
    INVALID = "Invalid"
    ENDED = "Ended"


class PassedOver(Status):
    """How many instants got no run, by reason."""

    missed: int = 0
    """The operator was away, and `catchUp` left them out."""
    overlap: int = 0
    """An earlier run was still going."""
    suspended: int = 0
    """The schedule was suspended. They are counted when it is resumed."""
    refused: int = 0
    """The schedule was invalid, or the API server refused the run."""


class Gap(Status):
    """The latest long stretch of missed instants. If the clock is set back into it, they get their runs."""

    after: Time
    """It starts after this."""
    until: Time
    """It ends with this."""


class FinishedRun(Status):
    """A run of a schedule that has ended."""

    name: str
    """The name of its Dispatch."""
    phase: DispatchPhase
    """How it ended."""
    finished_at: Time
    """When it ended."""
    message: Message | None = None
    """Why it failed."""


class DispatchScheduleStatus(Status):
    """What the schedule has done, and when it is due next."""

    phase: SchedulePhase = SchedulePhase.ACTIVE
    """Active, Suspended, Invalid, or Ended when no instant is left."""
    message: Message | None = None
    """What is wrong with it, or what holds it up."""
    next_time: str | None = None
    """Its next instant, in its zone."""
    last_time: str | None = None
    """The instant of the run that it started last, in its zone."""
    last_run: str | None = None
    """The name of that run."""
    last_finished: FinishedRun | None = None
    active: int = 0
    """Its runs that have not ended."""
    queued: list[Time] = Field([], max_length=MOST_QUEUED)
    """Instants whose runs are still to be created, oldest first."""
    started: int = 0
    """How many instants got a run."""
    passed_over: PassedOver = Field(default_factory=PassedOver)
    last_passed_over: Message | None = None
    """Which instants were passed over last, and why."""
    consecutive_failures: int = 0
    """Runs that failed or were refused since one succeeded."""
    handled_until: Time | None = None
    """Each instant up to this one was started, queued or passed over."""
    gap: Gap | None = None
    times: Times | None = None
    resumed_at: Time | None = None
    """The time of the last `towline schedule resume` that the operator has seen."""
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = Field([], max_length=8)
    """`Ready` is false while the spec is invalid, or its template is missing or has other parameters."""


class DispatchSchedule(Model):
    """Starts a run at each instant that a cron expression names."""

    api_version: Literal["towline.dev/v1alpha1"] = "towline.dev/v1alpha1"
    kind: Literal["DispatchSchedule"] = "DispatchSchedule"
    metadata: Metadata = Field(default_factory=Metadata)
    spec: DispatchScheduleSpec
    status: DispatchScheduleStatus | None = None
