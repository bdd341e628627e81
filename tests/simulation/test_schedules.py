"""Schedules, on virtual time. `cron_daemon` says which instants there are."""

import sys
from collections import Counter
from itertools import pairwise

import pytest
from tests.simulation.cron_daemon import firings
from tests.simulation.schedule_world import DAY, DISPATCH, HOUR, MINUTE, ScheduleWorld, at, instant_of

from towline.resources.fields import format_time
from towline_operator.core.schedules import messages, requests

# Midnight and half past two, where clocks change, and every half hour of those nights.
NIGHTS = ["30 2 * * *", "0 0 * * 0", "*/30 0-3,23 1-7,25-31 3,4,9,10 */7", "30 23 * 4 6"]
ZONES = ["Australia/Lord_Howe", "America/Santiago", "Europe/Berlin", "America/Nuuk"]


def under_faults(seed, days, **spec):
    """Crashes, lost requests and answers, clock jumps and deleted runs; then a quiet week."""
    world = ScheduleWorld(seed=seed)
    chance, start = world.random, int(world.time)
    world.fault_rate = 0.03
    world.outage = lambda: chance.choice([1, 15, 15, 100, chance.uniform(0, 3 * DAY)])
    world.duration = lambda: chance.choice([0.1, 60, HOUR, 5 * HOUR])
    world.outcome = lambda: chance.choice(["Succeeded", "Failed"])
    world.apply(keep={"succeeded": 2, "failed": 0}, **spec)

    def delete_a_run():
        if begun := [name for name, run in world.runs.items() if "began" in run]:
            world.delete_run(begun[-1])

    def jump():
        world.set_clock(chance.choice([0, 0, chance.uniform(-90, 90), chance.uniform(-2 * DAY, 2 * DAY)]))

    for action in (world.crash, delete_a_run, jump):
        for _ in range(days // 5):
            world.later(chance.uniform(0, days * DAY), action)
    world.run(days * DAY)
    world.fault_rate = 0
    world.set_clock(0)
    world.run(7 * DAY + 10 * MINUTE)
    return world, firings(spec["cron"], spec["timezone"], start, int(world.time))


@pytest.mark.slow
@pytest.mark.parametrize("zone", ZONES)
def test_each_instant_of_a_year_runs_exactly_once_under_faults(zone):
    world, expected = under_faults(len(zone), 365, cron=NIGHTS, timezone=zone, catchUp="all", overlap="allow")
    assert len(expected) > 450 and len(world.faults) == 5 and min(world.faults.values()) > 20
    assert world.instants() == expected
    assert sorted(map(instant_of, world.executions)) == expected
    assert world.status()["started"] == len(expected) and not any(world.status()["passedOver"].values())


@pytest.mark.parametrize("catch_up", ["none", "latest", "all"])
@pytest.mark.parametrize("overlap", ["skip", "allow", "queue", "replace"])
@pytest.mark.slow
def test_under_every_policy_an_instant_runs_once_or_is_counted(overlap, catch_up, seed=1):
    spec = {"cron": ["0 2,4,20 * * *"], "timezone": "Asia/Kathmandu", "overlap": overlap, "catchUp": catch_up}
    world, expected = under_faults(f"{overlap}{catch_up}{seed}", 20, **spec)
    ran, status = world.instants(), world.status()
    assert len(set(ran)) == len(ran) == status["started"] and set(ran) <= set(expected)
    # An instant that was missed while the clock ran ahead stays counted, and still gets its run.
    revisited = sum(instant < max(ran[:position], default=0) for position, instant in enumerate(ran))
    counted = len(ran) + sum(status["passedOver"].values()) + len(status["queued"])
    assert len(expected) <= counted <= len(expected) + status["passedOver"]["missed"]
    assert counted >= len(expected) + revisited
    if overlap != "allow":
        assert all(one["ended"] <= other["began"] for one, other in pairwise(world.executions))


def test_the_checker_catches_a_run_that_is_released_before_it_is_recorded(monkeypatch):
    def release_at_once(schedule, now, send_next=requests.send_next):
        schedule.commands += map(messages.ReleaseRun, schedule.runs.held)
        send_next(schedule, now)

    def executions():
        world = ScheduleWorld()
        world.apply(cron="@hourly")
        while not world.executions:
            world.run(0.001 if world.time % HOUR < 1 else HOUR - world.time % HOUR)
        world.stop()
        world.drop_requests()
        world.delete_run(next(iter(world.runs)))
        world.start()
        world.run(MINUTE)
        return len(world.executions)

    assert executions() == 1
    monkeypatch.setattr(requests, "send_next", release_at_once)
    assert executions() == 2


def hourly(**spec):
    world = ScheduleWorld()
    world.apply(cron="@hourly", **spec)
    world.run(1)
    return world


def hours(world):
    return [(instant - at("2027-01-01T00:00Z")) / HOUR for instant in world.instants()]


def passed_over(world):
    return {reason: count for reason, count in world.status()["passedOver"].items() if count}


def away(world, seconds):
    world.stop()
    world.run(seconds)
    world.start()
    world.run(MINUTE)


def test_a_run_has_its_instant_in_its_name_its_spec_and_its_parameters():
    world = ScheduleWorld("2027-03-27T12:00Z")
    made = {"day": {"format": "%Y-%m-%d", "offsetDays": -1}, "at": {}, "unix": {"format": "%s"}}
    dispatch = DISPATCH | {"parameters": {"day": "", "other": 1}}
    world.apply(cron="30 2 * * *", timezone="Europe/Berlin", timeParameters=made, dispatch=dispatch)
    world.run(DAY)
    (run,) = world.creations
    change = "2027-03-28T03:00:00+02:00"
    assert (run["metadata"]["name"], run["spec"]["scheduledTime"]) == ("nightly-20270328-0100", change)
    assert run["spec"]["parameters"] == {
        "day": "2027-03-27",
        "other": 1,
        "at": change,
        "unix": str(at(change)),
    }
    assert "ownerReferences" not in run["metadata"]
    assert world.status()["nextTime"] == "2027-03-29T02:30:00+02:00"


@pytest.mark.parametrize(
    ("catch_up", "ran", "missed"), [("none", [], 3), ("latest", [3], 2), ("all", [1, 2, 3], 0)]
)
def test_catch_up_decides_on_what_was_missed(catch_up, ran, missed):
    world = hourly(catchUp=catch_up)
    away(world, 3.5 * HOUR)
    assert hours(world) == ran and world.status()["passedOver"]["missed"] == missed
    assert bool(missed) == any(notice.reason == "PassedOverMissed" for notice in world.notices)


def test_a_failover_at_the_instant_costs_no_run_even_without_catch_up():
    world = hourly(catchUp="none")
    world.run(HOUR - 15)
    away(world, 20)
    assert hours(world) == [1]


@pytest.mark.parametrize(("catch_up", "caught_up"), [("none", 1), ("latest", 1), ("all", 100)])
def test_a_schedule_goes_on_after_a_million_misses(catch_up, caught_up):
    world = ScheduleWorld()
    world.apply(cron="* * * * *", timezone="Australia/Lord_Howe", catchUp=catch_up, overlap="allow")
    world.run(1)
    away(world, 1_000_000 * MINUTE)
    now = int(world.time) - int(world.time) % MINUTE
    assert world.instants() == list(range(now - caught_up * MINUTE, now + 1, MINUTE))
    assert passed_over(world) == {"missed": 1_000_000 - caught_up}


@pytest.mark.parametrize("operator", ["stays", "is away at the resume", "is away at both"])
def test_nothing_floods_after_a_resume(operator):
    world = hourly(catchUp="all", overlap="allow")
    if operator == "is away at both":
        world.stop()
    world.apply(suspend=True)
    world.run(1)
    writes = world.writes
    world.run(50.5 * HOUR)
    assert world.writes == writes
    if operator != "stays":
        world.stop()
    left = {"towline.dev/resumed-at": format_time(world.clock)} if operator == "is away at both" else None
    world.apply(suspend=False, annotations=left)
    world.start()
    world.run(HOUR)
    assert hours(world) == [51] and passed_over(world) == {"suspended": 50}


def test_nothing_is_caught_up_from_before_an_edit_of_the_times_but_other_edits_lose_nothing():
    world = hourly(catchUp="all")
    world.stop()
    world.apply(keep={"failed": 1})
    away(world, 2.2 * HOUR)
    world.stop()
    world.run(2 * HOUR)
    world.apply(cron="*/30 * * * *")
    world.start()
    world.run(HOUR / 2)
    assert hours(world) == [1, 2, 4.5] and passed_over(world) == {"missed": 2}


def test_a_schedule_that_was_created_while_the_operator_was_away_counts_from_its_creation():
    world = ScheduleWorld()
    world.stop()
    world.run(5 * HOUR)
    world.apply(cron="@hourly", catchUp="all")
    away(world, 2 * HOUR)
    assert hours(world) == [6, 7]


def test_a_clock_that_was_a_year_ahead_neither_stops_the_schedule_nor_doubles_a_run():
    world = ScheduleWorld()
    world.apply(cron="0 12 1 * *")
    world.run(DAY)
    world.set_clock(365 * DAY)
    world.run(MINUTE)
    world.set_clock(0)
    away(world, MINUTE)
    assert "the clock was set back" in world.status()["message"]
    world.run(400 * DAY)
    expected = firings(["0 12 1 * *"], "UTC", at("2027-01-01T00:00Z"), int(world.time))
    assert sorted(world.instants()) == expected and len(expected) == 14


@pytest.mark.parametrize(
    ("overlap", "ran", "skipped"),
    [
        ("skip", [1, 4], 3),
        ("allow", [1, 2, 3, 4, 5], 0),
        ("queue", [1, 2], 0),
        ("replace", [1, 2, 3, 4, 5], 0),
    ],
)
def test_overlap_decides_on_an_instant_while_a_run_goes_on(overlap, ran, skipped):
    world = hourly(overlap=overlap)
    world.duration = lambda: 2.5 * HOUR
    world.run(2.2 * HOUR)
    away(world, MINUTE)
    world.run(3 * HOUR)
    assert hours(world) == ran and world.status()["passedOver"]["overlap"] == skipped
    cancelled = [run for run in world.creations if run["status"]["phase"] == "Cancelled"]
    assert len(cancelled) == (4 if overlap == "replace" else 0)
    (reading,) = world.core.readings(world.clock)
    assert reading.late_seconds // HOUR == (2 if overlap == "queue" else 0)


def test_a_full_queue_drops_its_oldest_instants():
    world = hourly(overlap="queue")
    world.duration = lambda: 1000 * HOUR
    world.run(111.5 * HOUR)
    assert passed_over(world) == {"overlap": 10}
    assert world.status()["message"] == "100 queued, behind nightly-20270101-0100"


def test_start_and_end_are_both_included():
    world = hourly(startAt="2027-01-01T04:00:00+01:00", endAt="2027-01-01T05:00:00Z")
    world.run(DAY)
    assert hours(world) == [3, 4, 5] and not passed_over(world)
    assert world.status()["phase"] == "Ended" and "nextTime" not in world.status()


def test_keep_deletes_old_runs_and_the_count_of_failures_outlives_them():
    world = hourly(keep={"succeeded": 2, "failed": 1})
    outcomes = iter(["Failed", "Succeeded", "Succeeded", "Succeeded", "Failed", "Failed", "Failed"])
    world.outcome = lambda: next(outcomes)
    for _ in range(7):
        world.run(HOUR)
        away(world, 1)
    assert [name[-4:] for name in world.runs] == ["0300", "0400", "0700"]
    assert world.status()["consecutiveFailures"] == 3
    assert world.status()["message"] == "nightly-20270101-0700 failed: it broke"


def test_deleting_a_schedule_leaves_its_runs_and_releases_one_that_is_held():
    world = hourly()
    world.run(HOUR - 11)
    while not world.runs:
        world.run(0.001)
    world.delete_schedule()
    world.run(DAY)
    assert [run["status"]["phase"] for run in world.runs.values()] == ["Succeeded"]


@pytest.mark.parametrize("failure", ["invalid", "forbidden"])
def test_a_refused_run_is_named_and_counted_and_the_schedule_goes_on(failure):
    world = hourly()
    world.refusal = failure, "only approved pools"
    world.run(2.5 * HOUR)
    assert world.status()["message"] == "nightly-20270101-0200 was not created: only approved pools"
    assert [each.reason for each in world.notices].count("RunNotCreated") == 2
    world.refusal = None  # a quota or a role may be mended, so that run is still tried
    world.run(HOUR)
    assert hours(world) == ([3] if failure == "invalid" else [2, 3])
    assert passed_over(world) == {"refused": 3 - len(hours(world))} and "message" not in world.status()


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"cron": "0 25 * * *"}, "'0 25 * * *' is not a cron expression: bad hour"),
        ({"timezone": "Europe/Berln"}, "did you mean 'Europe/Berlin'"),
        (
            {"timeParameters": {"day": {"format": "YYYY"}}},
            "timeParameters.day.format: 'YYYY' is not a format",
        ),
        ({"dispatch": {"tasks": [{"name": "a", "command": [{"$param": "day"}]}]}}, "'day'"),
        ({"dispatch": DISPATCH | {"cacheToken": "0" * 64}}, "a schedule cannot set cacheToken"),
    ],
)
def test_a_wrong_spec_is_named_in_the_status_and_starts_nothing_until_it_is_mended(fields, complaint):
    world = hourly(catchUp="all")
    world.apply(**fields)
    world.run(2.5 * HOUR)
    status = world.status()
    assert status["phase"] == "Invalid" and complaint in status["message"]
    assert [(each["type"], each["status"]) for each in status["conditions"]] == [("Ready", "False")]
    world.apply(cron="@hourly", timezone="UTC", timeParameters={}, dispatch=DISPATCH)
    world.run(HOUR)
    assert hours(world) == [3] and passed_over(world) == {"refused": 2}


def test_the_status_names_a_missing_template_and_a_parameter_that_it_lacks():
    def problem():
        world.run(1)
        return world.status()["conditions"][0]["message"]

    world = hourly(dispatch={"template": "load"}, timeParameters={"dy": {}})
    assert problem() == "the template 'load' does not exist"
    world.apply_template("load", parameters={"day": ""})
    assert problem() == "the template 'load' has no parameter 'dy' (did you mean 'day'?)"
    world.apply(timeParameters={"day": {}})
    assert not problem()
    writes = world.writes
    away(world, 1)
    assert world.writes == writes


def test_an_edit_takes_effect_while_creates_get_no_answer():
    world = hourly()
    world.refusal = "unavailable", "the webhook timed out"
    world.run(HOUR + MINUTE)
    assert "the webhook timed out" in world.status()["message"]
    world.apply(dispatch={"open": False})
    world.run(MINUTE)
    world.refusal = None
    world.run(MINUTE)
    assert hours(world) == [1] and world.creations[0]["spec"]["open"] is False


def calls_during(action):
    calls = Counter()
    sys.setprofile(lambda frame, event, argument: calls.update(("all",)) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls["all"]


@pytest.mark.slow
def test_a_thousand_idle_schedules_cost_no_writes_and_no_work_even_across_a_restart():
    world = ScheduleWorld()
    for number in range(1000):
        world.apply(f"s{number}", cron=f"{number % 60} 12 1 6 *", suspend=number % 10 == 0)
    world.run(MINUTE)
    assert world.writes == 1000
    away(world, DAY)
    world.run(30 * DAY)
    assert world.writes == 1000
    assert calls_during(lambda: world.core.step(world.clock)) < 5


def test_work_is_linear_in_the_schedules_that_are_due():
    def cost(count):
        world = ScheduleWorld()
        for number in range(count):
            world.apply(f"s{number}", cron="@hourly")
        calls = calls_during(lambda: world.run(HOUR))
        assert len(world.runs) == count
        return calls

    assert cost(120) < 6.3 * cost(20)
