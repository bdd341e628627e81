"""What the page shows of templates, schedules and pools. Their specs are left out: `env` may hold secrets."""

import time
from collections import defaultdict
from itertools import islice

from towline.client import previews, schedules
from towline.client.backend import Backend, Json, Snapshot
from towline.client.selecting import Selector
from towline.graph import scheduled_runs
from towline.manifest.deployment import TEMPLATE
from towline.manifest.parameters import declared_type
from towline.protocol import names
from towline.protocol.references import as_text
from towline.resources.fields import parse_time
from towline.resources.pool import worker_container
from towline.ui.index import Index
from towline.ui.listing import row

_UPCOMING = 5


def pools(backend: Backend) -> list[Json]:
    return [
        {
            "name": pool["metadata"]["name"],
            "run": (pool["metadata"].get("labels") or {}).get(names.DISPATCH_LABEL),
            "image": worker_container(spec.get("template") or {}).get("image"),
            "status": pool.get("status") or {},
        }
        | {field: spec.get(field) for field in ("slots", "minWorkers", "maxWorkers")}
        for pool in backend.worker_pools()
        for spec in [pool.get("spec") or {}]
    ]


def _template(template: Json) -> Json:
    metadata, spec = template["metadata"], template["spec"]
    return {
        "name": metadata["name"],
        "generation": metadata.get("generation"),
        "message": (template.get("status") or {}).get("message"),
        "parameters": [
            {
                "name": name,
                "default": as_text(previews.of_parameter(value)),
                "type": kind.__name__ if (kind := declared_type(value)) else None,
                "required": name in spec.get("requiredParameters", ()),
            }
            for name, value in spec.get("parameters", {}).items()
        ],
    }


def templates(backend: Backend) -> list[Json]:
    return [_template(each) for each in backend.resources.all(TEMPLATE)]


def template(backend: Backend, name: str) -> Json:
    return _template(backend.resources.get(TEMPLATE, name))


def _schedule(schedule: Json, outlook: schedules.Outlook) -> Json:
    spec, status = schedule["spec"], schedule.get("status") or {}
    cron, timetable = spec.get("cron"), outlook.timetable
    upcoming = []
    if timetable and outlook.phase == "Active":
        upcoming = [timetable.text(each) for each in islice(timetable.between(time.time()), _UPCOMING)]
    return {
        "name": schedule["metadata"]["name"],
        "cron": cron if isinstance(cron, list) else [cron],
        "timezone": spec.get("timezone", "UTC"),
        "template": (spec.get("dispatch") or {}).get("template"),
        "suspend": bool(spec.get("suspend")),
        "phase": outlook.phase,
        "message": outlook.message,
        "upcoming": upcoming,
    } | {field: status.get(field) for field in ("lastRun", "lastTime", "lastFinished", "lastPassedOver")}


def all_schedules(backend: Backend) -> list[Json]:
    found = backend.resources.all(schedules.KIND)
    return [_schedule(each, schedules.outlook(backend, each)) for each in found]


def schedule(backend: Backend, index: Index, name: str, limit: int) -> Json:
    """With its latest instants: those since it was created, and any other that has a run."""
    found = backend.resources.get(schedules.KIND, name)
    outlook = schedules.outlook(backend, found)
    runs: dict[int, list[Snapshot]] = defaultdict(list)
    for run in filter(Selector.parse(schedule=name).matches, index.runs()):
        if (instant := scheduled_runs.annotated_time(run.metadata, names.INSTANT_ANNOTATION)) is not None:
            runs[int(instant)].append(run)
    past = []
    if timetable := outlook.timetable:
        created = int(parse_time(found["metadata"]["creationTimestamp"]))
        instants = {*runs, *timetable.latest(created, int(time.time()), limit + 1)}
        past = [
            {"time": timetable.text(instant), "runs": [_scheduled_run(run) for run in runs[instant]]}
            for instant in sorted(instants, reverse=True)[: limit + 1]
        ]
    return _schedule(found, outlook) | {"past": past[:limit], "hasEarlier": len(past) > limit}


def _scheduled_run(run: Snapshot) -> Json:
    return row(run) | {"origin": run.labels.get(names.ORIGIN_LABEL)}
