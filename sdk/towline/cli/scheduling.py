"""`schedule preview`, `schedule backfill` and `schedule list`."""

import itertools
import math
import time
from contextlib import closing, suppress
from datetime import date, datetime, timedelta

import typer

from towline.cli.console import print_table
from towline.cli.options import Exit, Format
from towline.cli.terminal import print_data
from towline.client.backend import Backend, Json
from towline.client.schedules import KIND, BackfillResult, Schedule, outlook
from towline.errors import InvalidWorkflow
from towline.manifest import reader
from towline.protocol import limits
from towline.protocol.timetable import Timetable
from towline.resources.problems import validate
from towline.resources.schedule import DispatchScheduleSpec
from towline.text import one_line, say

_MOST_BACKFILLED = 10_000


def spec_in(file: str, name: str | None) -> DispatchScheduleSpec:
    manifest = reader.read(file)
    if not manifest.is_valid:
        say(manifest.report())
        raise typer.Exit(Exit.BAD_INPUT)
    specs = {each.data["metadata"].get("name"): each.data["spec"] for each in manifest.schedules}
    if not specs:
        raise InvalidWorkflow(f"{manifest.file} has no {KIND}")
    if len(chosen := [spec for each, spec in specs.items() if name in (None, each)]) != 1:
        raise InvalidWorkflow(f"{manifest.file} has {', '.join(map(str, specs))}; choose one with --name")
    return validate(DispatchScheduleSpec, chosen[0])


def _bound(text: str, timetable: Timetable, is_end: bool = False) -> int:
    """The first or the last instant that a TIME includes."""
    try:
        given = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidWorkflow(
            f"{text!r} is not a time; write one like 2030-01-31 or 2030-01-31T08:00"
        ) from None
    if not 1970 <= given.year < 3000:
        raise InvalidWorkflow(f"{text!r} is not from the year 1970 to 2999")
    if given.tzinfo:
        return math.floor(given.timestamp()) if is_end else math.ceil(given.timestamp())
    with suppress(ValueError):
        if is_end and date.fromisoformat(text):
            return timetable.instants_at(given + timedelta(days=1))[0] - 1
    return timetable.instants_at(given)[is_end]


def preview(spec: DispatchScheduleSpec, start: str | None, count: int) -> None:
    timetable, shown = spec.times().timetable(), 0
    after = time.time() if start is None else _bound(start, timetable) - 1
    for instant in itertools.islice(timetable.between(after), count):
        print(timetable.text(instant))
        shown += 1
    if shown < count:
        say(f"the schedule has no {'more ' * bool(shown)}instants")


def backfill(backend: Backend, name: str, start: str, end: str, parallel: int) -> bool:
    """Returns whether every instant has succeeded."""
    schedule, now = Schedule(backend, name), int(time.time())
    timetable = Timetable(schedule.spec.cron, schedule.spec.timezone)
    first, last = _bound(start, timetable), _bound(end, timetable, is_end=True)
    if first > last:
        raise InvalidWorkflow(f"--from {start} is later than --to {end}")
    if first > now:
        raise InvalidWorkflow(f"--from {start} is in the future; to run now, use towline schedule trigger")
    instants = list(itertools.islice(timetable.between(first - 1, min(last, now)), _MOST_BACKFILLED + 1))
    if len(instants) > _MOST_BACKFILLED:
        raise InvalidWorkflow(
            f"that is more than the limit of {_MOST_BACKFILLED:,} instants; backfill in parts"
        )
    if next(timetable.between(now, last), None):
        say("instants that are still to come are left to the schedule")
    seen = []
    try:
        with closing(schedule.backfill(instants, parallel)) as outcomes:
            for outcome in outcomes:
                seen.append(outcome)
                print(f"{timetable.text(outcome.instant)}  {_describe(outcome)}", flush=True)
    except KeyboardInterrupt:
        going_on = "" if backend.is_local else "the runs that have started go on; "
        say(f"{going_on}the same command takes up the rest")
        raise
    earlier, failed = sum(each.is_earlier for each in seen), sum(not each.has_succeeded for each in seen)
    say(f"{len(seen) - earlier - failed:,} succeeded, {failed:,} failed, {earlier:,} had succeeded before")
    return not failed


def _describe(outcome: BackfillResult) -> str:
    if outcome.run is None:
        return "its run was deleted"
    status = outcome.run.status
    detail = " before" if outcome.is_earlier else f": {one_line(status.message)}" if status.message else ""
    return f"{outcome.run.name}  {status.phase}{detail}"


def list_schedules(backend: Backend, output: Format | None) -> None:
    found = backend.resources.all(KIND)
    if output:
        for each in found:
            each["metadata"].pop("managedFields", None)
        print_data(found, output)
    elif found:
        heading = ("NAME", "CRON", "TIMEZONE", "PHASE", "ACTIVE", "LAST", "NEXT", "PASSED OVER", "MESSAGE")
        print_table([heading, *(_row(backend, each) for each in found)])
    else:
        say(f"there are no schedules in the namespace {backend.namespace!r}")


def _row(backend: Backend, schedule: Json) -> tuple[str, ...]:
    raw, status = schedule["spec"], schedule.get("status") or {}
    phase, message, timetable = outlook(backend, schedule)
    instant = timetable.first_after(time.time()) if timetable and phase == "Active" else None
    upcoming = timetable.text(instant) if timetable and instant is not None else None
    cells = (
        schedule["metadata"]["name"],
        "; ".join(map(str, raw["cron"])) if isinstance(raw.get("cron"), list) else raw.get("cron"),
        raw.get("timezone", "UTC"),
        phase,
        status.get("active", 0),
        status.get("lastTime", "-"),
        upcoming or "-",
        sum(status.get("passedOver", {}).values()),
        limits.head(message, 80),
    )
    return tuple(one_line(str(cell)) for cell in cells)
