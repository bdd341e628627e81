"""When Debian's cron would fire, found by watching the wall clock. It uses neither Towline nor cronsim."""

import functools
from datetime import datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

TICK = 900  # so minutes in an expression must be 0, 15, 30 or 45


@functools.lru_cache(maxsize=8)
def wall_clock(zone, start, end):
    with resources.files("tzdata.zoneinfo").joinpath(zone).open("rb") as file:
        rules = ZoneInfo.from_file(file)
    ticks = range(start - start % TICK - 86400, end + 1, TICK)
    return [(tick, datetime.fromtimestamp(tick, rules).replace(tzinfo=None, fold=0)) for tick in ticks]


def values(field, low, high):
    found = set()
    for term in field.split(","):
        span, _, step = term.partition("/")
        first, _, last = (f"{low}-{high}" if span == "*" else span).partition("-")
        found.update(range(int(first), int(last or first) + 1, int(step or 1)))
    return found


def matcher(expression):
    fields = expression.split()
    minutes, hours, days, months, weekdays = map(values, fields, (0, 0, 1, 1, 0), (59, 23, 31, 12, 6))
    assert not any(minute % 15 for minute in minutes)
    combine = all if "*" in (fields[2][0], fields[4][0]) else any
    return lambda wall: (
        wall.minute in minutes
        and wall.hour in hours
        and wall.month in months
        and combine((wall.day in days, wall.isoweekday() % 7 in weekdays))
    )


def firings(expressions, zone, start, end):
    """The instants later than `start` and up to `end`."""
    fired, clock = set(), wall_clock(zone, start, end)
    for expression in expressions:
        matches, done = matcher(expression), clock[0][1]
        follows_the_clock = any(field.startswith("*") for field in expression.split()[:2])
        for tick, wall in clock:
            if follows_the_clock and matches(wall):
                fired.add(tick)
            while not follows_the_clock and done < wall:  # each wall time once, shown or not
                done += timedelta(seconds=TICK)
                if matches(done):
                    fired.add(tick)
    return sorted(tick for tick in fired if tick > start)
