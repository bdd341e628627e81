"""Tasks with `throttle`. The checkers hold every start against its throttle; these tests look at the rest."""

from itertools import pairwise

import pytest
from tests.simulation.chaos import run_seed
from tests.simulation.leaks import assert_core_is_empty
from tests.simulation.world import task

from towline_operator.core.queue import throttles


def throttled(name, seconds, items=None, fields=None, after=(), fails=0, **throttle):
    each = {"forEach": {"range": items}} if items else {}
    return task(
        name, seconds, after=after, fails=fails, fields={"throttle": throttle, **each, **(fields or {})}
    )


def most_at_once(attempts):
    return max(sum(other.started <= each.started < other.ended for other in attempts) for each in attempts)


@pytest.mark.parametrize("fields", [{}, {"isolation": "pod"}])
def test_the_autoscaler_starts_workers_only_for_the_items_that_may_run(world, fields):
    world.pool(maxWorkers=20)
    dispatch = world.apply([throttled("a", 10, items=12, concurrency=3, fields=fields)])
    world.finish(dispatch)
    assert (dispatch.status.phase, most_at_once(world.attempts)) == ("Succeeded", 3)
    assert len(world.created) == (12 if fields else 3)


def test_throttles_without_a_key_are_apart_and_hold_no_other_task_up(world):
    world.warm(5)
    world.finish(world.apply([*(throttled(name, 5, items=4, concurrency=2) for name in "ab"), task("c", 5)]))
    assert most_at_once(world.attempts) == 5


def test_a_key_is_shared_between_runs_and_pools_oldest_first(world):
    world.warm(2)
    world.warm(2, "other")
    runs = []
    for number, pool in enumerate(["default", "other", "default", "other"]):
        fields = {"pool": pool, "priority": number}
        runs.append(world.apply([throttled("a", 5, items=2, key="db", concurrency=1, fields=fields)]))
        world.run_for(1)
    world.finish(*runs)
    assert [each.dispatch for each in world.attempts] == [run.ref.uid for run in runs for _ in range(2)]
    assert all(later.started - each.ended < 0.01 for each, later in pairwise(world.attempts))


def test_of_tasks_that_are_equally_old_a_raised_priority_goes_first(world):
    dispatch = world.apply([throttled(name, 10, key="db", concurrency=1) for name in "abc"])
    world.run_for(8)
    world.edit_node(dispatch, "c", priority=5)
    world.finish(dispatch)
    assert [each.task for each in world.attempts] == ["a", "c", "b"]


def test_the_strictest_figure_holds_until_its_task_has_ended(world):
    world.warm(6)
    strict = throttled("strict", 1, key="db", concurrency=1, after=["first"])
    world.finish(
        world.apply([task("first", 3), strict]),
        world.apply([throttled("wide", 1, items=5, key="db", concurrency=4)]),
    )
    assert most_at_once(world.attempts_of("wide")) == 1
    world.finish(world.apply([throttled("later", 1, items=8, key="db", concurrency=4)]))
    assert most_at_once(world.attempts_of("later")) == 4


@pytest.mark.parametrize(
    ("rate", "items", "seconds"), [("10/s", 100, 9), ("100/m", 101, 60), ("200/s", 1000, 4)]
)
def test_a_rate_is_nearly_reached(world, rate, items, seconds):
    world.warm(4)
    world.finish(world.apply([throttled("a", 0.001, items=items, rate=rate)]))
    assert seconds <= world.attempts[-1].started - world.attempts[0].started < 1.2 * seconds


def test_a_rate_counts_retries_and_the_starts_of_runs_that_have_ended(world):
    world.warm(1)
    retries = {"retries": {"onError": 1, "backoff": 0}}
    for _ in range(2):
        world.finish(world.apply([throttled("a", 0.1, key="api", rate="1/m", fails=1, fields=retries)]))
    assert [round(later.started - each.started) for each, later in pairwise(world.attempts)] == [60, 60, 60]
    world.run_for(61)
    assert_core_is_empty(world)


def test_a_restart_costs_an_hourly_rate_one_gap_and_exceeds_nothing(world):
    world.warm(1)
    dispatch = world.apply([throttled("a", 0.1, items=3, rate="100/h")])
    world.run_for(10)
    world.start_operator()
    world.finish(dispatch)
    assert 46 < world.attempts[1].started - world.attempts[0].started < 48


def test_a_key_stays_held_by_a_deleted_run_that_a_new_operator_never_saw(world):
    world.warm(1)
    world.warm(1, "other")
    first = world.apply([task("a", 100, grace=10, fields={"throttle": {"key": "db", "concurrency": 1}})])
    second = world.apply([throttled("b", 1, key="db", concurrency=1, fields={"pool": "other"})])
    world.run_for(1)
    world.stop_operator()
    world.delete(first)
    world.start_operator()
    world.run_for(5)
    assert "may still hold for an earlier operator" in world.explain(second, "b")
    world.finish(second)
    assert world.attempts[1].started >= world.attempts[0].ended


def test_a_lost_worker_gives_its_place_back(world):
    world.warm(2)
    dispatch = world.apply([throttled("a", 20, items=2, concurrency=1)])
    world.run_for(1)
    world.kill(world.attempts[0].worker, report=False)
    world.finish(dispatch)
    assert (dispatch.status.phase, len(world.attempts)) == ("Succeeded", 3)
    assert world.attempts[1].started - world.attempts[0].ended > 29  # until then it might have been running


@pytest.mark.parametrize("change", [{"suspend": True}, {"parallelism": 1}])
def test_a_run_that_cannot_start_its_task_does_not_keep_the_key(world, change):
    world.warm(1)
    world.warm(1, "other")
    first = world.apply(
        [task("long", 100, fields={"priority": 1}), throttled("a", 1, key="db", concurrency=1)]
    )
    world.run_for(1)
    second = world.apply([throttled("b", 1, key="db", concurrency=1, fields={"pool": "other"})])
    world.run_for(1)
    assert "'a' of uid-0 (waiting for a slot)" in world.explain(second, "b")
    world.patch(first, **change)
    world.finish(second, limit=3)
    world.patch(first, suspend=False)
    world.finish(first)


def test_a_long_wait_for_a_throttle_is_no_pending_timeout_and_keeps_no_worker(world):
    world.pool(pendingTimeout="10s", idleTimeout="2s")
    dispatch = world.apply([throttled("a", 1, items=2, rate="1/m")])
    world.run_for(30)
    assert not world.pods
    assert "its throttle, which allows 1/m: the next start is in 32." in world.explain(dispatch, "a")
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"


def test_explain_names_the_holders_and_those_ahead(world):
    (worker,) = world.warm(1)
    world.apply([throttled("load", 50, items=2, key="db", concurrency=1)], name="nightly")
    world.run_for(1)
    dispatch = world.apply([throttled("query", 1, key="db", concurrency=5)])
    world.run_for(10)
    assert world.explain(dispatch, "query").splitlines() == [
        "the throttle 'db', which allows 1 at once and is held by "
        f"item 0 of 'load' of nightly (on {worker.name})",
        "the older tasks that wait for it: 'load' of nightly",
    ]
    assert dispatch.node("query").message == "it waits for the throttle 'db'"


def test_a_cached_outcome_needs_no_place(world):
    tasks = [throttled("a", 1, key="api", rate="1/h", fields={"cache": True})]
    world.finish(world.apply(tasks))
    world.finish(world.apply(tasks), limit=5)
    assert len(world.attempts) == 1


def contend(world):
    """In random graphs a key is seldom wanted by many at the moment of a fault."""
    rng, tasks = world.random, []
    for name, throttle in (("db", {"concurrency": 2}), ("api", {"rate": "2/s"})):
        retries = {"onError": 1, "onLoss": rng.choice([0, 5]), "backoff": "100ms"}
        fields = {"pool": rng.choice(["default", "other"]), "retries": retries}
        seconds = [0.001, 0.1, 2.5] if name == "db" else 0.01
        tasks.append(
            throttled(name, seconds, items=12, fields=fields, fails=[0, 0, 0, 1], key=name, **throttle)
        )
    dispatch = world.apply(tasks)
    world.after(rng.uniform(2, 6), world.start_operator)
    if rng.random() < 0.3:  # its tasks run on until a new operator has them stopped
        world.after(
            rng.uniform(2, 6), lambda: (world.stop_operator(), world.delete(dispatch), world.start_operator())
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_keys_that_many_want_hold_under_random_faults(seed):
    run_seed(seed, contend)


def _count_a_start_when_it_is_allowed(state, job, take=throttles.take):
    take(state, job)
    throttles.note_start(state, job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("safeguard", "replacement", "complaint"),
    [
        ("is_uncertain", lambda *_: False, "concurrency was exceeded"),
        ("unknown_starts_until", lambda *_: 0, "rate was exceeded"),
        ("take", _count_a_start_when_it_is_allowed, "rate was exceeded"),
    ],
)
def test_the_checker_notices_a_missing_safeguard(monkeypatch, safeguard, replacement, complaint):
    monkeypatch.setattr(throttles, safeguard, replacement)
    for seed in range(100):
        try:
            run_seed(seed, contend)
        except AssertionError as error:
            if complaint in str(error):
                return
    pytest.fail("no seed failed")
