"""Turns the core's notices into Kubernetes Events, at a limited rate.

An object has one Event for each reason, which holds a count and the latest message.
"""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field

from towline.protocol import limits, names
from towline.resources.fields import format_time
from towline_operator.core.model.commands import Notice
from towline_operator.core.model.events import DispatchRef, Key, ScheduleRef
from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import EVENTS, MERGE_PATCH, ApiClient, ApiError, Object, ignoring

logger = logging.getLogger(__name__)

WRITES_PER_SECOND = 2.0
BURST = 20
REMEMBERED = 1_000  # Events of each type; the least recent is forgotten first
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0  # between writes of one Event
_TICK_SECONDS = 0.25
_MESSAGE_CHARS = 512
_KINDS = {DispatchRef: "Dispatch", ScheduleRef: "DispatchSchedule", Key: "WorkerPool"}


@dataclass(slots=True)
class _Series:
    """All occurrences of one reason on one object, which share one Event."""

    uid: str
    latest: Notice
    first_at: float
    last_at: float
    count: int = 0
    written: int = 0
    due: float = 0.0
    pause: float = _FIRST_PAUSE
    suffix: str = field(default_factory=lambda: secrets.token_hex(8))


class Events:
    def __init__(self, api: ApiClient, pool_uids: Mapping[Key, str]) -> None:
        self._api, self._pool_uids = api, pool_uids
        self._warnings: OrderedDict[tuple[str, str], _Series] = OrderedDict()
        self._others: OrderedDict[tuple[str, str], _Series] = OrderedDict()
        self._budget = float(BURST)
        self._refilled_at: float | None = None
        self._failing = False

    def notify(self, notice: Notice) -> None:
        subject, now = notice.subject, time.time()
        uid = self._pool_uids.get(subject) if isinstance(subject, Key) else subject.uid
        if uid is None:
            return
        known, key = self._warnings if notice.warning else self._others, (uid, notice.reason)
        series = known[key] = known.get(key) or _Series(uid, notice, now, now)
        known.move_to_end(key)
        series.latest, series.last_at = notice, now
        series.count += 1
        if len(known) > REMEMBERED:
            known.popitem(last=False)

    async def run(self) -> None:
        while True:
            await self.write_due(time.monotonic())
            await asyncio.sleep(_TICK_SECONDS)

    async def write_due(self, now: float) -> None:
        """Write changed Events within the rate limit: warnings first, and new ones before updates."""
        elapsed = 0.0 if self._refilled_at is None else now - self._refilled_at
        self._budget, self._refilled_at = min(BURST, self._budget + elapsed * WRITES_PER_SECOND), now
        everything = (*self._warnings.values(), *self._others.values())
        due = [each for each in everything if each.count > each.written and each.due <= now]
        due.sort(key=lambda each: (not each.latest.warning, each.due))
        for series in due[: int(self._budget)]:
            self._budget -= 1
            series.due, series.pause = now + series.pause, min(2 * series.pause, _LONGEST_PAUSE)
            await self._try(series)

    async def _try(self, series: _Series) -> None:
        count, notice = series.count, series.latest
        try:
            await self._write(series)
        except Unavailable as error:
            if not self._failing:
                logger.warning("Events cannot be written: %s", error)
            self._failing = True
            if not (isinstance(error, ApiError) and error.status in (400, 403, 404, 422)):
                return
        else:
            self._failing = False
        series.written = count
        _log(notice, count)

    async def _write(self, series: _Series) -> None:
        event = _manifest(series)
        namespace, name = event["metadata"]["namespace"], event["metadata"]["name"]
        change = {key: event[key] for key in ("count", "message", "lastTimestamp")}
        if series.written:
            with ignoring(404):  # the Event has expired, so it is created again
                await self._api.write("PATCH", EVENTS.path(namespace, name), change, content_type=MERGE_PATCH)
                return
        try:
            await self._api.write("POST", EVENTS.path(namespace), event)
        except ApiError as error:
            # 409 means that an earlier try succeeded without our getting the response.
            if error.status != 409:
                raise
            await self._api.write("PATCH", EVENTS.path(namespace, name), change, content_type=MERGE_PATCH)


def _manifest(series: _Series) -> Object:
    notice, subject = series.latest, series.latest.subject
    kind = _KINDS[type(subject)]
    place = {"namespace": subject.namespace}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": place | {"name": f"{names.slug(subject.name, 40)}.{series.suffix}"},
        "involvedObject": place
        | {"apiVersion": names.API_VERSION, "kind": kind, "name": subject.name, "uid": series.uid},
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": limits.head(notice.message, _MESSAGE_CHARS),
        "count": min(series.count, 2**31 - 1),
        "firstTimestamp": format_time(int(series.first_at)),
        "lastTimestamp": format_time(int(series.last_at)),
        "source": {"component": "towline"},
        "reportingComponent": "towline",
    }


def _log(notice: Notice, count: int) -> None:
    subject = notice.subject
    fields: dict[str, object] = {"namespace": subject.namespace, "reason": notice.reason, "count": count}
    if isinstance(subject, DispatchRef):
        fields |= {"dispatch": subject.name, "trace_id": notice.trace_id}
    else:
        fields["pool" if isinstance(subject, Key) else "schedule"] = subject.name
    logger.log(logging.WARNING if notice.warning else logging.INFO, "%s", notice.message, extra=fields)
