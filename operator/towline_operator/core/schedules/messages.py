"""What a shell tells the `Timekeeper`, and what it is told to do. Events about an object may be repeated."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from towline.graph import scheduled_runs
from towline.graph.templates import Template
from towline.protocol import names
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.fields import parse_time
from towline.resources.schedule import DispatchScheduleStatus, FinishedRun
from towline_operator.core.model.commands import CancelDispatch, DeleteDispatch, Notice
from towline_operator.core.model.events import DispatchDeleted, DispatchRef, Key, ScheduleRef

Json = dict[str, Any]


@dataclass(slots=True)
class ScheduleSeen:
    schedule: ScheduleRef
    spec: Json
    status: Json | None
    created: float
    generation: int | None = None
    resumed_at: float | None = None

    @classmethod
    def of(cls, namespace: str, body: Json) -> Self:
        metadata = body["metadata"]
        return cls(
            ScheduleRef(namespace, metadata["name"], metadata["uid"]),
            body.get("spec") or {},
            body.get("status"),
            parse_time(metadata["creationTimestamp"]),
            metadata.get("generation"),
            scheduled_runs.annotated_time(metadata, names.RESUMED_ANNOTATION),
        )


@dataclass(slots=True)
class ScheduleDeleted:
    schedule: ScheduleRef


@dataclass(slots=True)
class RunSeen:
    """A Dispatch with a schedule's label. Those of a backfill are no concern of the schedule."""

    dispatch: DispatchRef
    schedule: Key  # with the label's value for a name
    instant: int
    finished: FinishedRun | None = None
    # It comes from the schedule, and no operator has taken it up. It is then held until `ReleaseRun`.
    is_new: bool = False

    @classmethod
    def of(cls, namespace: str, metadata: Json, status: Json | None) -> Self | None:
        labels = metadata.get("labels") or {}
        schedule, origin = labels.get(names.SCHEDULE_LABEL), labels.get(names.ORIGIN_LABEL)
        instant = scheduled_runs.annotated_time(metadata, names.INSTANT_ANNOTATION)
        if schedule is None or instant is None or origin == "backfill":
            return None
        name, read, finished = metadata["name"], DispatchStatus.salvage(status), None
        if read.phase.terminal:
            at = read.finished_at or parse_time(metadata["creationTimestamp"])
            message = read.message if read.phase is DispatchPhase.FAILED else None
            finished = FinishedRun(name=name, phase=read.phase, finished_at=at, message=message)
        ref, is_new = DispatchRef(namespace, name, metadata["uid"]), origin == "schedule" and not status
        return cls(ref, Key(namespace, schedule), int(instant), finished, is_new)


@dataclass(slots=True)
class TemplateSeen:
    """What a schedule needs of a template: its parameters. What else is wrong is in its own status."""

    key: Key
    template: Template

    @classmethod
    def of(cls, namespace: str, body: Json) -> Self:
        metadata = body["metadata"]
        spec = {key: body["spec"][key] for key in ("parameters", "requiredParameters") & body["spec"].keys()}
        return cls(
            Key(namespace, metadata["name"]), Template(metadata["uid"], metadata["generation"], spec, ())
        )


@dataclass(slots=True)
class TemplateDeleted:
    key: Key


@dataclass(slots=True)
class Listed:
    """Every schedule, template and run that existed at the start has been reported."""


@dataclass(slots=True)
class Answered:
    """Answers `CreateRun` or `WriteSchedule`. To create a run that exists is a success."""

    schedule: ScheduleRef
    # With `invalid` and `forbidden` the request had no effect. With `unavailable` it may have had.
    failure: Literal["invalid", "forbidden", "unavailable"] | None = None
    reason: str = ""


@dataclass(slots=True)
class CreateRun:
    schedule: ScheduleRef
    instant: int
    manifest: Json


@dataclass(slots=True)
class WriteSchedule:
    schedule: ScheduleRef
    status: DispatchScheduleStatus


@dataclass(slots=True)
class ReleaseRun:
    """Let the `Scheduler` take up a new run, which its schedule will never create again."""

    uid: str


Event = (
    ScheduleSeen
    | ScheduleDeleted
    | TemplateSeen
    | TemplateDeleted
    | RunSeen
    | DispatchDeleted
    | Listed
    | Answered
)
Command = CreateRun | WriteSchedule | ReleaseRun | CancelDispatch | DeleteDispatch | Notice
