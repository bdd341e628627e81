"""One scenario for each behaviour that other schedulers' users have come to expect of work stealing."""

from collections import Counter

import pytest
from tests.simulation.worker import SimulatedWorker
from tests.simulation.world import task, tasks

from towline.protocol import wire
from towline_operator.core.model import events

FOREVER = 1e6
GB = 10**9


def shares(world):
    return Counter(attempt.worker.name for attempt in world.attempts)


def steals(dispatch):
    return [steal for status, _ in dispatch.nodes.values() for steal in status.steals or ()]


def backlog(world, graph, prefetch=100, **pool):
    """One worker that holds a whole graph."""
    (holder,) = world.warm(1, prefetch=prefetch, **pool)
    dispatch = world.apply(graph)
    world.run_for(0.1)
    return holder, dispatch


# Spreading


def test_new_workers_take_waiting_tasks_and_the_nodes_say_so(world):
    old = world.warm(2)
    dispatch = world.apply(tasks(200, FOREVER))
    world.run_for(10)
    new = world.warm(4)
    world.run_for(5)
    assert {steal.source for steal in steals(dispatch)} == {pod.name for pod in old}
    assert {steal.target for steal in steals(dispatch)} == {pod.name for pod in new}
    assert all("became ready" in steal.reason for steal in steals(dispatch))
    assert sorted(each.task for each in world.attempts) == ["t0", "t1", "t2", "t3"]
    assert all(pod.running[0].attempt.started - pod.connected_at < 0.01 for pod in new)


def test_two_waves_of_late_workers_all_get_a_fair_share(world):
    _, dispatch = backlog(world, tasks(100, 1))
    world.warm(3)
    world.warm(6)
    world.finish(dispatch)
    assert len(shares(world)) == 6
    assert max(shares(world).values()) <= 22


def test_many_thieves_each_take_a_moderate_share(world):
    _, dispatch = backlog(world, tasks(100, 5))
    world.warm(10)
    world.finish(dispatch)
    assert set(shares(world).values()) <= {9, 10, 11}


def test_a_preference_does_not_keep_tasks_from_other_workers(world):
    first, _ = world.warm(2)
    world.finish(world.apply(tasks(20, 1, fields={"placement": {"preferred": {"workers": [first.name]}}})))
    assert world.attempts_of("t0")[0].worker is first
    assert sorted(shares(world).values()) == [10, 10]


@pytest.mark.slow
def test_very_short_tasks_end_up_evenly_spread(world):
    world.warm(4)
    world.finish(world.apply([task("map", 0.0005, fields={"forEach": {"range": 4000}})]))
    assert all(500 <= count <= 1500 for count in shares(world).values())


@pytest.mark.parametrize(("queued", "workers"), [(2, 2), (3, 2), (4, 4), (7, 3), (9, 3), (5, 8)])
def test_balancing_reaches_the_even_layout_without_overshoot(world, queued, workers):
    _, dispatch = backlog(world, tasks(queued, 100))
    world.warm(workers)
    world.finish(dispatch)
    assert max(shares(world).values()) == -(-queued // workers)
    assert all(len(status.steals or ()) <= 1 for status, _ in dispatch.nodes.values())


@pytest.mark.slow
def test_a_task_behind_a_long_one_moves_though_other_queues_are_never_empty(world):
    world.warm(2)
    seconds = [0.01] * 50 + [60] + [0.01] * 2000
    dispatch = world.apply([task("map", seconds, fields={"forEach": {"range": len(seconds)}})])
    world.finish(dispatch)
    long = next(each for each in world.attempts if each.index == 50)
    assert max(each.started for each in world.attempts if each.index < 100) < long.started + 1.5
    assert any("long one" in steal.reason for steal in steals(dispatch))


@pytest.mark.parametrize("heard", ["at once", "on reconnecting"])
def test_batchable_tasks_between_two_long_ones_move_when_those_fill_the_slots(world, monkeypatch, heard):
    """Each slot takes a batch, so the second may reach its long task before the first has finished."""
    in_order = SimulatedWorker.queued.fget
    long_first = property(
        lambda worker: sorted(in_order(worker), key=lambda held: -held.behaviour("seconds"))
    )
    monkeypatch.setattr(SimulatedWorker, "queued", long_first)
    (holder,) = world.warm(1, slots=2)
    seconds = [FOREVER, *[0.0001] * 20] * 2
    world.apply([task("map", seconds, fields={"forEach": {"range": 42}, "expectedDuration": "1ms"})])
    world.run_until(lambda: len(holder.running) == 2)
    if heard == "on reconnecting":
        holder.connection.cut()
    world.run_for(1)
    assert [held.assign.index for held in holder.running] == [0, 21]
    world.warm(2, slots=2)
    world.run_for(2)
    assert sum(each.ended is not None for each in world.attempts) == 40


def test_a_free_slot_takes_the_best_ranked_task_wherever_it_waits(world):
    _, dispatch = backlog(world, tasks(3, FOREVER), prefetch=1)
    (new,) = world.warm(2)
    world.run_for(1)
    assert new.running[0].task.name == "t1"
    assert "a slot on" in world.explain(dispatch, "t2")


def test_a_better_task_in_the_pools_queue_goes_before_a_steal(world):
    world.warm(1, prefetch=1)
    world.warm(1, "side")
    urgent = task("urgent", FOREVER, after=["gate"], fields={"priority": 9})
    world.apply([*tasks(2, FOREVER), task("gate", 1, fields={"pool": "side"}), urgent])
    world.run_for(2)
    (new,) = world.warm(2)
    world.run_for(1)
    assert new.running[0].task.name == "urgent"


# Restraint


def test_started_tasks_stay_where_they_are(world):
    backlog(world, tasks(2, FOREVER), slots=2)
    world.warm(3)
    world.run_for(60)
    assert world.revokes == 0
    assert len(world.attempts) == 2


@pytest.mark.slow
def test_balancing_settles(world):
    backlog(world, tasks(12, FOREVER))
    world.warm(3)
    world.run_for(600)
    assert world.revokes == 2


def test_a_trivial_load_causes_no_steals(world):
    world.warm(3)
    world.finish(world.apply([task("a"), *tasks(3, after=["a"]), task("z", after=["t0", "t1", "t2"])]))
    assert world.revokes == 0


def test_a_draining_worker_takes_nothing_and_hands_back_its_queue(world):
    leaving, staying = world.warm(2, prefetch=3)
    dispatch = world.apply(tasks(8, 10))
    world.run_for(1)
    world.evict(leaving)
    world.run_for(0.01)
    assert not leaving.queued
    world.finish(dispatch)
    assert shares(world)[leaving.name] == 1
    assert len(world.attempts) == 8
    assert shares(world)[staying.name] > 1


@pytest.mark.parametrize(
    ("pool", "fields", "reason"),
    [({"stealing": False}, {}, "stealing is off"), ({}, {"stealable": False}, "not stealable")],
)
def test_stealing_can_be_turned_off_and_explain_says_so(world, pool, fields, reason):
    holder, dispatch = backlog(world, tasks(3, 10, fields=fields), **pool)
    world.warm(2)
    world.run_for(1)
    assert reason in world.explain(dispatch, "t1")
    world.finish(dispatch)
    assert shares(world) == {holder.name: 3}


def test_turning_stealing_off_lets_a_steal_in_flight_end_cleanly(world):
    _, dispatch = backlog(world, tasks(4, 10))
    world.pool(maxWorkers=2)
    world.run_until(lambda: world.revokes)
    world.pool(stealing=False)
    world.finish(dispatch)
    assert sorted(shares(world).values()) == [1, 3]


# Constraints


@pytest.mark.parametrize("rule", [{"hosts": ["host-a"]}, {"labels": {"zone": "east"}}])
def test_only_an_eligible_worker_steals(world, rule):
    holder, dispatch = backlog(world, tasks(8, 20, fields={"placement": {"required": rule}}), maxWorkers=1)
    world.pool(minWorkers=3, maxWorkers=3)
    world.run_for(0.001)
    world.finish(dispatch)
    assert {each.worker.host for each in world.attempts} == {"host-a"}
    assert 0 < shares(world)[holder.name] < 8


def test_a_task_bound_to_a_worker_stays_and_explain_names_the_rule(world):
    (holder,) = world.warm(1, prefetch=5)
    dispatch = world.apply(tasks(3, 10, fields={"placement": {"required": {"workers": [holder.name]}}}))
    world.warm(2)
    assert "not a required worker" in world.explain(dispatch, "t2")
    world.finish(dispatch)
    assert shares(world) == {holder.name: 3}


@pytest.mark.parametrize(("thief_memory", "share"), [(1e9, 0), (64e9, 2)])
def test_a_thief_needs_the_resources_of_the_task_and_not_those_of_the_victim(world, thief_memory, share):
    _, dispatch = backlog(world, tasks(4, 20, fields={"resources": {"memory": "2Gi"}}))
    world.pool(minWorkers=2, maxWorkers=2)
    world.run_until(lambda: len(world.created) == 2)
    world.created[1].memory = thief_memory
    world.finish(dispatch)
    assert shares(world)[world.created[1].name] == share


# Races and bookkeeping


def test_of_two_thieves_only_one_gets_the_task(world):
    backlog(world, tasks(2, FOREVER))
    world.warm(3)
    world.run_for(5)
    assert world.revokes == 1
    assert len(world.attempts_of("t1")) == 1


def test_a_task_that_starts_while_it_is_asked_for_stays(world):
    holder, dispatch = backlog(world, tasks(2, FOREVER))
    world.pool(maxWorkers=2)
    world.run_until(
        lambda: any(worker.assigned.incoming for worker in world.operator.core.state.workers.values())
    )
    holder._finish(holder.running[0], None)
    world.run_for(5)
    assert [each.worker for each in world.attempts_of("t1")] == [holder]
    assert [each.event for each in dispatch.node("t1").story][-3:] == [
        "StealAsked",
        "StealRefused",
        "Started",
    ]


def test_a_stale_answer_cannot_undo_a_newer_assignment(world):
    holder, dispatch = backlog(world, tasks(2, FOREVER))
    old = holder.queued[0].assign.id
    (thief,) = world.warm(2)
    world.run_for(1)
    world.tell(events.WorkerSaid(holder.key, [wire.Released([old]), wire.Started(old, world.now)]))
    world.run_for(5)
    assert [each.worker for each in world.attempts_of("t1")] == [thief]
    assert dispatch.node("t1").worker == thief.name


@pytest.mark.parametrize("mishap", ["thief dies", "holder dies", "cancel", "restart", "holder cut off"])
def test_a_mishap_in_the_middle_of_a_steal_leaves_nothing_behind(world, mishap):
    holder, dispatch = backlog(world, tasks(3, 10))
    world.pool(maxWorkers=2)
    state = world.operator.core.state
    world.run_until(lambda: any(worker.assigned.incoming for worker in state.workers.values()))
    {
        "thief dies": lambda: world.kill(world.created[1]),
        "holder dies": lambda: world.kill(holder),
        "cancel": lambda: world.patch(dispatch, cancel=True),
        "restart": world.start_operator,
        "holder cut off": holder.connection.cut,
    }[mishap]()
    world.finish(dispatch)
    assert dispatch.status.phase == ("Cancelled" if mishap == "cancel" else "Succeeded")
    world.run_for(1)
    assert not any(
        worker.busy or worker.assigned.work for worker in world.operator.core.state.workers.values()
    )


def test_a_cancelled_task_keeps_its_resources_until_it_has_really_ended(world):
    world.warm(1, slots=2, capacity={"licence": 1})
    fields = {"resources": {"custom": {"licence": 1}}}
    first = world.apply([task("slow to stop", FOREVER, grace=5, fields=fields)])
    second = world.apply([task("next", fields=fields)])
    world.run_for(1)
    world.patch(first, cancel=True)
    world.finish(first, second)
    assert world.attempts[1].started >= world.attempts[0].ended


def test_a_steal_has_a_story_and_an_assignment_id_of_its_own(world):
    holder, dispatch = backlog(world, tasks(2, 10))
    first_id = holder.queued[0].assign.id
    world.warm(2)
    world.finish(dispatch)
    story = [each.event for each in dispatch.node("t1").story]
    assert story == ["Queued", "Assigned", "StealAsked", "StealConfirmed", "Assigned", "Started", "Succeeded"]
    assert dispatch.node("t1").assignment != first_id


# Data locality


def consumers(count, seconds, source="data", prefix="t"):
    return tasks(count, seconds, prefix, uses=[source], fields={"expectedDuration": f"{seconds}s"})


def test_quick_tasks_stay_with_a_large_input_and_explain_says_why(world):
    world.warm(2, prefetch=10)
    dispatch = world.apply([task("data", bytes=GB), *consumers(6, 0.1)])
    world.run_for(0.2)
    assert "would cost more than it saves" in world.explain(dispatch, "t5")
    world.finish(dispatch)
    assert len(shares(world)) == 1


@pytest.mark.parametrize(("size", "seconds"), [(1000, 5), (GB, 30), (GB, 3)])
def test_enough_backlog_justifies_a_transfer(world, size, seconds):
    _, dispatch = backlog(world, [task("data", bytes=size), *consumers(12, seconds)])
    (thief,) = world.warm(2)
    world.finish(dispatch)
    assert shares(world)[thief.name] >= 3


def test_the_best_ratio_of_compute_to_transfer_moves_first(world):
    graph = [
        task("large", bytes=GB),
        task("small", bytes=GB // 100),
        task("block", 500, after=["large", "small"]),
    ]
    graph += [*consumers(1, 20, "large", "heavy"), *consumers(1, 10, "small", "light")]
    for each in graph[3:]:
        each["dependsOn"] = ["large", "small"]
    graph[2]["expectedDuration"] = "500s"
    backlog(world, graph)
    (thief,) = world.warm(2)
    world.run_for(1)
    assert thief.running[0].task.name == "light0"


def test_a_thief_that_holds_the_input_is_preferred(world):
    holder, _ = backlog(world, [task("data", bytes=GB), *consumers(2, 500)], stealing=False)
    _, replica, _ = world.warm(4)
    replica._cache(holder.cached)
    world.run_for(0.1)
    world.pool(stealing=True)
    world.run_for(1)
    assert world.attempts_of("t1")[0].worker is replica


def test_an_estimate_that_proves_wrong_makes_tasks_stealable(world):
    world.warm(2, prefetch=10)
    wrong = tasks(4, 600, uses=["data"], fields={"expectedDuration": "10ms"})
    world.apply([task("data", bytes=GB), *wrong])
    world.run_for(5)
    assert len(shares(world)) == 1
    world.run_for(15)
    assert len(shares(world)) == 2


def test_a_run_on_task_that_waits_for_a_starting_worker_prevents_no_steal(world):
    (holder,) = world.warm(1)
    dispatch = world.apply(tasks(2, 30), open=True)
    world.pod_problem = "ImagePullBackOff"
    world.pool(minWorkers=2, maxWorkers=2)
    world.run_for(1)
    world.apply_node(dispatch, task("all", fields={"runOn": "everyWorker", "priority": 1}))
    world.pod_problem = None
    world.pool(minWorkers=4, maxWorkers=4)
    world.run_until(lambda: world.attempts_of("t1"), limit=5)
    assert world.attempts_of("t1")[0].worker is not holder
