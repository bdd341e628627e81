"""The run that a schedule makes for an instant: its name, its labels and its spec.

The operator and the client both make such runs, and both read them back.
"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from towline.protocol import names
from towline.resources.fields import parse_time

if TYPE_CHECKING:
    from towline.resources.schedule import DispatchScheduleSpec

Json = dict[str, Any]
Origin = Literal["schedule", "trigger", "backfill"]

_STEM_LENGTH = 48  # with the instant, a DNS label


def run_name(schedule: str, instant: int) -> str:
    """The instant is in UTC, where no time comes twice."""
    return f"{names.shortened(schedule, _STEM_LENGTH)}-{datetime.fromtimestamp(instant, UTC):%Y%m%d-%H%M}"


def run_spec(spec: DispatchScheduleSpec, dispatch: Json, instant: int) -> Json:
    """`dispatch` is `spec.dispatch` as it was written, since its tasks' keys depend on their spelling."""
    timetable = spec.times().timetable()
    made = {
        name: timetable.text(instant, each.format, each.offset_days)
        for name, each in spec.time_parameters.items()
    }
    parameters = {"parameters": (dispatch.get("parameters") or {}) | made} if made else {}
    return dispatch | parameters | {"scheduledTime": timetable.text(instant)}


def run_manifest(name: str, spec: DispatchScheduleSpec, dispatch: Json, instant: int, origin: Origin) -> Json:
    """It has no owner, so that deleting the schedule leaves it."""
    run = run_spec(spec, dispatch, instant)
    metadata = {
        "name": run_name(name, instant),
        "labels": {names.SCHEDULE_LABEL: names.label_value(name), names.ORIGIN_LABEL: origin},
        "annotations": {names.INSTANT_ANNOTATION: run["scheduledTime"]},
    }
    return {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata, "spec": run}


def keep_instant(earlier: Json, instant: str, retry: Json) -> None:
    """Make a retry a run of the same schedule and instant as the run with the metadata `earlier`."""
    retry["spec"]["scheduledTime"] = instant
    kept = {"labels": (names.SCHEDULE_LABEL, names.ORIGIN_LABEL), "annotations": (names.INSTANT_ANNOTATION,)}
    for part, keys in kept.items():
        own = {key: value for key, value in earlier.get(part, {}).items() if key in keys}
        retry["metadata"][part] = retry["metadata"].get(part, {}) | own


def annotated_time(metadata: Json, annotation: str) -> float | None:
    """None if the annotation is missing, or holds no time."""
    try:
        return float(parse_time(metadata["annotations"][annotation]))
    except (KeyError, TypeError, ValueError):
        return None
