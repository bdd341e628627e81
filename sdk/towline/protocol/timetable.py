"""The instants that cron expressions name in a time zone. An instant is whole seconds since 1970.

cronsim is given only times without a zone, and this module places them. Given a zone, cronsim steps by whole
hours across Lord Howe's half-hour change and so drops times, and from within a repeated hour it returns a
time that has passed.
"""

import functools
import heapq
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from towline.protocol.references import suggest

LAST_INSTANT = 32_503_680_000  # the year 3000

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_DAY = 86_400
_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_BARREN_YEARS = 50  # without an instant, after which there will be none; cronsim gives up then too
_DIRECTIVE = re.compile(r"%(-?.?)", re.DOTALL)
_DIRECTIVES = {*"aAbBdeFGHIjmMpsSTuUVwWyYzZ%", *(f"-{letter}" for letter in "dHIjmMS")}


@functools.cache
def _zone_names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split())


@functools.cache
def zone_named(name: str) -> ZoneInfo:
    """A zone of the tzdata package. The system's own may be older, and differ from machine to machine."""
    if name not in _zone_names():
        hint = suggest(name, sorted(_zone_names())) or "; write one like Europe/Berlin or UTC"
        raise ValueError(f"{name!r} is not a time zone{hint}")
    with resources.files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@functools.lru_cache(maxsize=1024)
def five_fields(expression: str) -> str:
    """An expression as five fields. Raises `ValueError` if it is wrong, or names no day that exists."""
    fields = _NICKNAMES.get(expression.strip().lower(), expression)
    if fields.lstrip().startswith("@"):
        raise ValueError(f"{expression!r} is not one of {', '.join(_NICKNAMES)}")
    if "TZ=" in fields:
        raise ValueError(f"{expression!r} names a zone; give that as timezone")
    if (count := len(fields.split())) != 5:
        raise ValueError(
            f"{expression!r} has {count} field{'s' * (count != 1)}, and a cron expression has five: "
            "minute, hour, day of month, month and day of week"
        )
    try:
        first = next(CronSim(fields, datetime(2000, 1, 1)), None)
    except CronSimError as error:
        raise ValueError(f"{expression!r} is not a cron expression: {str(error).lower()}") from None
    if first is None:
        raise ValueError(f"{expression!r} names no day that exists")
    return fields


def check_format(text: str) -> str:
    """Refuse what `strftime` would copy unchanged, or treat differently from one system to the next."""
    directives = _DIRECTIVE.findall(text)
    if unknown := [each for each in directives if each not in _DIRECTIVES]:
        raise ValueError(f"{text!r} has the unknown directive {'%' + unknown[0]!r}")
    if not set(directives) - {"%"} or not text.isprintable():
        raise ValueError(f"{text!r} is not a format of a time; write one like %Y-%m-%d")
    return text


class Timetable:
    """When a schedule is due, from `start` to `end`, both included.

    As in Debian's cron, an expression whose minute or hour starts with `*` follows the clocks as they are.
    Any other names a fixed time: if the clocks skip it, it is due at the change, and if they repeat it, the
    first time.
    """

    def __init__(
        self, expressions: Sequence[str], zone: str, start: float | None = None, end: float | None = None
    ) -> None:
        self.zone = zone_named(zone)
        self._expressions = [five_fields(each) for each in expressions]
        self._before = -1 if start is None else -int(-start // 1) - 1
        self._last = LAST_INSTANT if end is None else min(int(end), LAST_INSTANT)

    def between(self, after: float, until: float = LAST_INSTANT) -> Iterator[int]:
        """The instants later than `after` and up to `until`, in order, each once."""
        latest, until = max(int(after // 1), self._before), min(until, self._last)
        if latest >= until:
            return
        for instant in heapq.merge(*[self._instants(each, latest) for each in self._expressions]):
            if instant > until:
                return
            if instant > latest:
                yield (latest := instant)

    def first_after(self, after: float) -> int | None:
        return next(self.between(after), None)

    def latest(self, after: int, until: int, most: int) -> list[int]:
        """The last `most` of `between`, found without going through the others."""
        found, span = list[int](), 3600
        after = next(self.between(after, until), until + 1) - 1
        while until > after and len(found) < most:
            start = max(after, until - span)
            found[:0] = deque(self.between(start, until), most)
            until, span = start, span * 2
        return found[-most:]

    def count(self, after: int, until: int) -> int:
        """How many instants `between` has, in time that grows with the days and not with the instants."""
        total, by_expressions = 0, dict[tuple[bool, ...], int]()
        while (first := next(self.between(after, until), None)) is not None:
            midnight = self._wall(first).replace(hour=0, minute=0, second=0, fold=0)
            start = int(midnight.replace(tzinfo=self.zone).timestamp())
            end = max(start + _DAY - 1, first)
            is_whole = max(after, self._before) < start and end <= min(until, self._last)
            if is_whole and self.local(start - 1).utcoffset() == self.local(end + 1).utcoffset():
                # Whole days without a change of clocks are alike if the same expressions name them.
                walls = (next(CronSim(each, midnight - _SECOND), None) for each in self._expressions)
                named_by = tuple(wall is not None and wall.date() == midnight.date() for wall in walls)
                if named_by not in by_expressions:
                    by_expressions[named_by] = sum(1 for _ in self.between(after, end))
                total += by_expressions[named_by]
            else:
                total += sum(1 for _ in self.between(after, min(end, until)))
            after = end
        return total

    def local(self, instant: float) -> datetime:
        return datetime.fromtimestamp(instant, self.zone)

    def text(self, instant: int, format: str | None = None, offset_days: int = 0) -> str:
        """An instant in this zone, moved by calendar days; by default in RFC 3339."""
        time = self.local(instant)
        time = (time + timedelta(days=offset_days)).replace(fold=time.fold)
        if format is None:
            return time.isoformat()
        # The C library would work out %s in the machine's zone.
        seconds = str(int(time.timestamp()))
        return time.strftime(_DIRECTIVE.sub(lambda found: seconds if found[1] == "s" else found[0], format))

    def instants_at(self, wall: datetime) -> tuple[int, int]:
        """The first and the last time that the clocks show this. If they skip it, both are the change."""
        early, late = self._placed(wall)
        if early <= late:
            return early, late
        later = (self._placed(wall.replace(second=0) + minutes * _MINUTE) for minutes in itertools.count(1))
        return next(each for each in later if each[0] <= each[1])

    def _wall(self, instant: int) -> datetime:
        return self.local(instant).replace(tzinfo=None)

    def _placed(self, wall: datetime) -> tuple[int, int]:
        """A wall time by the offsets before and after a change: rising if repeated, falling if skipped."""
        early, late = (int(wall.replace(tzinfo=self.zone, fold=fold).timestamp()) for fold in (0, 1))
        return early, late

    def _instants(self, expression: str, after: int) -> Iterator[int]:
        """The instants of one expression, in order. Some may repeat, or not be later than `after`."""
        is_fixed = not any(field.startswith("*") for field in expression.split()[:2])
        start = self._wall(after)
        early, late = self._placed(start)
        start -= timedelta(seconds=late - early)  # earlier wall times may be about to come again
        repeats, year, change = deque[int](), start.year, after
        for wall in CronSim(expression, start):
            early, late = self._placed(wall)
            if early > late and not is_fixed:
                if wall.year > year + _BARREN_YEARS:
                    break
                continue
            if early > late:
                if wall < self._wall(change):  # another time that the same change skips
                    continue
                early = late = change = self.instants_at(wall)[0]
            while repeats and repeats[0] < early:
                yield repeats.popleft()
            yield early
            year = wall.year
            if late > early and not is_fixed:
                repeats.append(late)
        yield from repeats
