"""The instants of cron expressions, and what is refused."""

import random

import pytest
from tests.simulation.cron_daemon import firings
from tests.simulation.schedule_world import DAY, DISPATCH, at

from towline.graph.scheduled_runs import run_name
from towline.protocol.timetable import Timetable
from towline.resources.problems import Invalid, validate
from towline.resources.schedule import DispatchScheduleSpec

CHANGES = [
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Santiago", "2027-04-04"),
    ("America/Santiago", "2027-09-05"),
    ("America/Havana", "2027-11-07"),
    ("America/Nuuk", "2027-03-28"),
    ("Antarctica/Troll", "2027-10-31"),
    ("Europe/Dublin", "2027-10-31"),
    ("Pacific/Apia", "2011-12-30"),  # a day that it never had
]
CRONS = [
    ["30 2 * * *"],
    ["0,15,30,45 0-3,23 * * *"],
    ["*/15 * * * *"],
    ["0 * * * *"],
    ["*/30 5 * * *"],
    ["0 */2 * * 0", "0 0 * * *", "45 1 3,4 * 6"],
]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.slow
def test_around_a_change_of_clocks_the_instants_are_those_of_debians_cron(zone, day):
    start, end, chance = at(f"{day}T00:00Z") - 4 * DAY, at(f"{day}T00:00Z") + 4 * DAY, random.Random(0)
    for cron in CRONS:
        timetable, expected = Timetable(cron, zone), firings(cron, zone, start, end)
        assert list(timetable.between(start, end)) == expected
        for after in range(start + 3 * DAY, end - 3 * DAY, 899):  # also from within the change
            assert timetable.first_after(after) == next(each for each in expected if each > after)
        for _ in range(3):
            after, until = sorted(chance.randrange(start, end) for _ in range(2))
            within = [each for each in expected if after < each <= until]
            assert timetable.count(after, until) == len(within)
            assert timetable.latest(after, until, 7) == within[-7:]
        assert timetable.count(start, end) == len(expected)


def test_an_expression_that_names_only_skipped_times_has_no_instant():
    assert Timetable(["*/30 2 8-14 3 */7"], "America/New_York").first_after(at("2027-01-01T00:00Z")) is None


def test_an_offset_in_days_keeps_the_time_of_day_across_a_change():
    timetable = Timetable(["@daily"], "Europe/Berlin")
    assert timetable.text(at("2027-03-29T00:30+02:00"), offset_days=-1) == "2027-03-28T00:30:00+01:00"
    assert timetable.text(at("2027-10-31T02:30+01:00")) == "2027-10-31T02:30:00+01:00"


def test_long_names_of_schedules_give_different_names_of_runs():
    one, other = (run_name("a" * 36 + "." + "b" * 100 + last, 0) for last in "xy")
    assert one != other and len(one) <= 63 and ".-" not in one


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"cron": "0 0 0 * * *"}, "has 6 fields"),
        ({"cron": "@reboot"}, "is not one of @yearly"),
        ({"cron": "CRON_TZ=UTC 0 0 * * *"}, "give that as timezone"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "0 0 */31 2 1#5"}, "names no day that exists"),
        ({"cron": []}, "at least 1 item"),
        ({"cron": ["@daily"] * 33}, "at most 32 items"),
        ({"timezone": "../UTC"}, "is not a time zone"),
        ({"timezone": "Europe"}, "is not a time zone"),
        ({"timeParameters": {"day": {"format": "%Y-%Q"}}}, "unknown directive '%Q'"),
        ({"timeParameters": {"day": {"offsetDay": 1}}}, "unknown field 'offsetDay'"),
        ({"startAt": "2027-01-01T00:00:00"}, "not a time with an offset"),
        ({"startAt": "2027-01-02T00:00:00Z", "endAt": "2027-01-01T00:00:00Z"}, "later than endAt"),
        ({"dispatch": DISPATCH | {"uploads": ["0" * 64]}}, "name a template"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(fields, complaint):
    with pytest.raises(Invalid) as refusal:
        validate(DispatchScheduleSpec, {"cron": "@daily", "dispatch": DISPATCH} | fields)
    assert complaint in str(refusal.value)
