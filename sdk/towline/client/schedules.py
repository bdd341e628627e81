"""A deployed schedule, and the runs that a user starts from it."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from towline.client.backend import Backend, Json, Snapshot
from towline.client.run import Run
from towline.errors import InvalidWorkflow, NotFound, Unreachable
from towline.graph import scheduled_runs
from towline.manifest.submission import Submission
from towline.protocol import names
from towline.protocol.timetable import Timetable
from towline.resources.dispatch import DispatchPhase
from towline.resources.fields import format_time
from towline.resources.problems import Invalid, validate
from towline.resources.schedule import DispatchScheduleSpec

KIND = "DispatchSchedule"

_POLL_SECONDS = 0.2


class BackfillResult(NamedTuple):
    """How an instant of a backfill ended."""

    instant: int
    run: Snapshot | None  # None if it was deleted before it was seen to end
    is_earlier: bool = False  # it had succeeded before

    @property
    def has_succeeded(self) -> bool:
        return self.run is not None and self.run.status.phase is DispatchPhase.SUCCEEDED


class Outlook(NamedTuple):
    phase: str
    message: str
    timetable: Timetable | None  # None if the spec cannot be read


def outlook(backend: Backend, schedule: Json) -> Outlook:
    """The phase comes from the spec, since no operator may have seen that yet."""
    status = schedule.get("status") or {}
    try:
        spec = validate(DispatchScheduleSpec, schedule["spec"])
    except ValueError as invalid:
        return Outlook("Invalid", str(invalid), None)
    message, timetable = status.get("message", ""), spec.times().timetable()
    if status.get("observedGeneration") != schedule["metadata"].get("generation"):
        server = "`towline schedule serve`" if backend.is_local else "the operator"
        message = f"{server} has not seen this version yet"
    elif status.get("phase") == "Invalid":
        return Outlook("Invalid", message, timetable)
    if spec.suspend:
        return Outlook("Suspended", message, timetable)
    return Outlook("Ended" if timetable.first_after(time.time()) is None else "Active", message, timetable)


def set_suspended(backend: Backend, name: str, suspend: bool) -> None:
    if bool(backend.resources.get(KIND, name)["spec"].get("suspend")) != suspend:
        annotations = {} if suspend else {names.RESUMED_ANNOTATION: format_time(time.time())}
        backend.resources.patch(KIND, name, {"suspend": suspend}, annotations)


class Schedule:
    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        self._raw: Json = backend.resources.get(KIND, name)["spec"]
        try:
            self.spec = validate(DispatchScheduleSpec, self._raw)
        except Invalid as invalid:
            raise InvalidWorkflow(f"the schedule {name} is invalid: {invalid}") from None

    def _submission(self, instant: int, origin: scheduled_runs.Origin) -> Submission:
        dispatch = self._raw["dispatch"]
        return Submission(scheduled_runs.run_manifest(self._name, self.spec, dispatch, instant, origin))

    def triggered(self) -> Submission:
        """A run for this second. Its name has a random end, so it takes no instant's place."""
        return self._submission(int(time.time()), "trigger")

    def backfill(self, instants: Sequence[int], parallel: int) -> Generator[BackfillResult, None, None]:
        """Run each instant that has not succeeded, oldest first. One that is running already is awaited."""
        earlier, running = self._runs_by_instant(), dict[int, Snapshot]()
        try:
            for instant in instants:
                runs = earlier.get(instant, [])
                if done := [run for run in runs if run.status.phase is DispatchPhase.SUCCEEDED]:
                    yield BackfillResult(instant, done[-1], is_earlier=True)
                    continue
                yield from self._wait(running, until=parallel - 1)
                going = [run for run in runs if not run.status.phase.terminal]
                running[instant] = going[-1] if going else self._start(instant, is_first=not runs)
            yield from self._wait(running, until=0)
        finally:
            for run in running.values():
                self._backend.release(run)

    def _start(self, instant: int, is_first: bool) -> Snapshot:
        submission = self._submission(instant, "backfill")
        submission.keeps_name = is_first  # so that the schedule, or another backfill, cannot make a second
        return Run[Any].start(self._backend, submission).snapshot

    def _runs_by_instant(self) -> dict[float | None, list[Snapshot]]:
        found: dict[float | None, list[Snapshot]] = {}
        for run in self._backend.dispatches():
            if run.metadata.get("labels", {}).get(names.SCHEDULE_LABEL) == names.label_value(self._name):
                instant = scheduled_runs.annotated_time(run.metadata, names.INSTANT_ANNOTATION)
                found.setdefault(instant, []).append(run)
        return found

    def _wait(self, running: dict[int, Snapshot], until: int) -> Iterator[BackfillResult]:
        while len(running) > until:
            time.sleep(_POLL_SECONDS)
            for instant, run in list(running.items()):
                with suppress(Unreachable):
                    found = self._find(run)
                    if found is None or found.status.phase.terminal:
                        self._backend.release(running.pop(instant))
                        yield BackfillResult(instant, found)

    def _find(self, run: Snapshot) -> Snapshot | None:
        with suppress(NotFound):
            if (found := self._backend.find(run.name)).uid == run.uid:
                return found
        return None
