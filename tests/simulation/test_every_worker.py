"""Setup steps, `runOn`, gangs and counters."""

import json
from collections import Counter

import pytest
from tests.simulation.world import task, tasks

STEPS = [{"call": "sim:setup", "per": per} for per in ("process", "worker", "host")]


def steps_run(world):
    return Counter(per for pod in world.created for _, per in pod.setups_run)


def test_a_pools_setup_runs_on_present_and_future_workers_and_once_for_each_host(world):
    world.warm(3, setup=STEPS)
    world.start_operator()
    world.warm(6)
    assert steps_run(world) == {"process": 6, "worker": 6, "host": 2}


def test_a_dispatchs_setup_runs_only_where_its_tasks_do(world):
    world.warm(4)
    world.finish(world.apply(tasks(1), setup=STEPS))
    assert steps_run(world) == {"process": 1, "worker": 1, "host": 1}


def test_a_failing_pool_setup_keeps_workers_out_and_says_why(world):
    world.pool(setup=[{"call": "sim:broken"}], pendingTimeout="60s")
    dispatch = world.apply(tasks(1))
    world.run_for(5)
    assert "its setup failed: boom" in world.pool_statuses["default"].message
    assert "its setup failed: boom" in dispatch.status.message
    world.finish(dispatch, limit=60)
    assert not world.attempts
    assert len(world.created) <= 7


def test_a_failing_dispatch_setup_fails_its_tasks_and_no_others(world):
    world.warm(2)
    broken, sound = world.apply(tasks(3), setup=[{"call": "sim:broken"}]), world.apply(tasks(3))
    world.finish(broken, sound, limit=2)
    assert (broken.status.error.reason, sound.status.phase) == ("SetupFailed", "Succeeded")


@pytest.mark.parametrize(("run_on", "size"), [("everyWorker", 4), ("everyHost", 2)])
def test_run_on_waits_for_the_minimum_and_runs_once_on_each(world, run_on, size):
    world.pool(minWorkers=4, slots=3)
    dispatch = world.apply([task("all", 1, fields={"runOn": run_on})])
    world.finish(dispatch)
    places = {each.worker.name if size == 4 else each.worker.host for each in world.attempts}
    assert len(places) == len(json.loads(dispatch.status.result)) == size
    assert sorted((each.rank.rank, each.rank.size) for each in world.attempts) == [
        (n, size) for n in range(size)
    ]


def test_a_worker_that_joins_gets_no_rank_unless_it_replaces_one_that_left(world):
    first, second = world.warm(2)
    dispatch = world.apply([task("all", 20, fields={"runOn": "everyWorker"})])
    world.run_for(1)
    (joined,) = world.warm(3)
    assert not joined.held
    world.kill(first)
    world.finish(dispatch)
    assert [(each.worker, each.rank.rank) for each in world.attempts] == [
        (first, 0),
        (second, 1),
        (joined, 0),
    ]


@pytest.mark.parametrize("spread", [None, "worker", "host", "zone"])
def test_a_gang_starts_together_from_no_workers(world, spread):
    world.pool(slots=2)
    world.finish(
        world.apply([task("gang", 1, fields={"gang": {"size": 2} | ({"spread": spread} if spread else {})})])
    )
    first, second = sorted(world.attempts, key=lambda each: each.index)
    assert abs(first.started - second.started) < 0.01
    assert first.rank.leader == second.rank.leader is not None
    assert (first.worker is second.worker) == (spread is None)
    assert second.rank.local_rank == (first.worker.host == second.worker.host)
    assert spread in (None, "worker") or first.worker.host != second.worker.host


def test_two_gangs_that_each_need_most_of_the_pool_take_turns_beside_a_stream_of_tasks(world):
    world.warm(4)
    world.apply([task("stream", [0.3, 0.7, 1.1], fields={"forEach": {"range": 100_000}})])
    world.run_for(2)
    world.finish(*(world.apply([task("gang", 2, fields={"gang": {"size": 3}})]) for _ in range(2)), limit=20)
    assert len(world.attempts_of("gang")) == 6


@pytest.mark.parametrize("restart", [False, True])
def test_a_lost_member_restarts_the_whole_gang(world, restart):
    pods = world.warm(3)
    dispatch = world.apply([task("gang", 20, fields={"gang": {"size": 3}})])
    world.run_for(5)
    if restart:
        world.stop_operator()
    world.kill(pods[1])
    if restart:
        world.start_operator()
    world.finish(dispatch)
    assert Counter(each.number for each in world.attempts) == {1: 3, 2: 3}
    assert json.loads(dispatch.status.result) == [
        each.id for each in sorted(world.attempts[3:], key=lambda each: each.index)
    ]


def test_a_failed_member_stops_the_others_and_fails_the_gang(world):
    world.warm(2)
    dispatch = world.apply([task("gang", [1e6, 1], fails=[0, 1], fields={"gang": {"size": 2}})])
    world.finish(dispatch, limit=5)
    assert (dispatch.status.error.reason, dispatch.status.error.index) == ("Exception", 1)


def test_a_counter_has_no_gaps_while_one_operator_runs(world):
    world.warm(3)
    world.finish(world.apply(tasks(6, counts=400)))
    assert sorted(value for each in world.attempts for value in each.counted) == list(range(2400))


def test_a_counter_never_repeats_across_a_restart_and_hands_out_zero_once(world):
    world.warm(3)
    dispatch = world.apply(tasks(3, counts=50))
    world.run_until(lambda: dispatch.status and dispatch.status.counters)
    world.start_operator()  # before the first answer
    world.run_until(lambda: sum(len(each.counted) for each in world.attempts) > 40)
    world.start_operator()
    world.finish(dispatch)
    values = [value for each in world.attempts for value in each.counted]
    assert len(set(values)) == len(values) == 150
    assert 0 in values


def test_each_host_has_its_own_counter(world):
    world.warm(4)
    world.finish(world.apply([task("all", counts=1, scope="host", fields={"runOn": "everyWorker"})]))
    drawn = sorted((each.worker.host, *each.counted) for each in world.attempts)
    assert drawn == [("host-a", 0), ("host-a", 1), ("host-b", 0), ("host-b", 1)]


def test_an_idle_worker_runs_the_setup_when_the_prepared_ones_have_slots_but_no_resources(world):
    world.warm(2, slots=3, capacity={"licence": 1})
    chain = [task("first"), *tasks(2, 10, after=["first"], fields={"resources": {"custom": {"licence": 1}}})]
    world.finish(world.apply(chain, setup=[{"call": "sim:setup"}]), limit=12)
    assert len({each.worker for each in world.attempts}) == 2


def test_a_placed_task_for_every_worker_runs_beside_many_distinct_needs(world):
    world.warm(2, slots=2, capacity={"cpu": 4})
    world.apply(tasks(2, 5, fields={"resources": {"cpu": 3}}))
    world.run_for(1)
    many = [task(f"t{n}", 1, fields={"resources": {"cpu": 2 + n / 100}}) for n in range(20)]
    placed = {"resources": {"cpu": 3}, "placement": {"required": {"hosts": list(world.hosts)}}}
    dispatch = world.apply([*many, task("all", fields={"runOn": "everyWorker", "priority": 1} | placed)])
    world.finish(dispatch)
    assert dispatch.node("all").items.succeeded == 2
