import itertools

import pytest
from tests.simulation.world import task, tasks

FOREVER = 1e6


def required(**rule):
    return {"placement": {"required": rule}}


def most_at_once(attempts):
    changes = sorted([(each.started, 1) for each in attempts] + [(each.ended, -1) for each in attempts])
    return max(itertools.accumulate(change for _, change in changes))


def test_priority_and_then_the_longest_path_order_ready_tasks(world):
    world.warm(1, prefetch=0)
    graph = [
        task("leaf"),
        task("chain"),
        task("next", after=["chain"]),
        task("urgent", fields={"priority": 1}),
    ]
    world.finish(world.apply(graph))
    assert [each.task for each in world.attempts][:3] == ["urgent", "chain", "leaf"]


@pytest.mark.parametrize("seconds", [0.002, 1])
def test_a_small_dispatch_is_not_stuck_behind_a_large_one(world, seconds):
    world.warm(2)
    large = world.apply([task("map", seconds, fields={"forEach": {"range": 100_000}})])
    world.run_for(1)
    small = world.apply([task("a", 0.1), task("b", 0.1, after=["a"])])
    world.finish(small, limit=1 + 6 * seconds)
    assert not large.finished


def test_parallelism_caps_a_dispatch_and_its_workers(world):
    dispatch = world.apply(tasks(12, 10), parallelism=3)
    world.run_for(5)
    assert "spec.parallelism" in world.explain(dispatch, "t11")
    world.finish(dispatch)
    assert most_at_once(world.attempts) == len(world.created) == 3


def test_tasks_of_one_dispatch_run_on_their_own_pools(world):
    world.pool(
        "gpu", template={"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 2}}}]}}, slots=4
    )
    world.pool("gpu", maxWorkers=1)
    train = tasks(5, 1, after=["prepare"], fields={"pool": "gpu", "resources": {"gpu": 1}})
    dispatch = world.apply([task("prepare"), *train])
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
    assert most_at_once(world.attempts[1:]) == 2


def test_fractions_of_a_core_add_up_exactly(world):
    world.warm(1, slots=20, capacity={"cpu": 1})
    world.finish(world.apply(tasks(20, 1, fields={"resources": {"cpu": "100m"}})))
    assert most_at_once(world.attempts) == 10


def test_a_big_task_is_not_starved_by_a_stream_of_small_ones(world):
    world.warm(1, slots=4, capacity={"cpu": 4})
    stream = {"forEach": {"range": 100_000}, "resources": {"cpu": 1}}
    world.apply([task("small", [0.3, 0.7, 1.1], fields=stream)])
    world.run_for(3)
    world.finish(world.apply([task("big", fields={"resources": {"cpu": 4}})]), limit=5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"resources": {"cpu": 5}}, "it needs 5 cpu, and a worker of WorkerPool 'default' has 4"),
        ({"resources": {"gpu": 1}}, "it needs 1 gpu"),
        ({"resources": {"custom": {"licence": 1}}}, "it needs 1 licence"),
        (required(hosts=["host-z"]), "no host meets its placement"),
        (required(labels={"zone": "north"}), "no host meets its placement"),
        (required(workers=["nobody"]), "no worker meets its placement"),
        ({"gang": {"size": 11}}, "the gang has 11 members, and WorkerPool 'default' can seat only 10"),
        (required(hosts=["host-a", "host-b"]) | {"gang": {"size": 3, "spread": "host"}}, "can seat only 2"),
        (required(hosts=["host-a", "host-b"]) | {"gang": {"size": 3, "spread": "zone"}}, "can seat only 2"),
    ],
)
def test_a_need_that_can_never_be_met_fails_at_once_with_the_reason(world, fields, message):
    world.pool(capacity={"cpu": 4})
    dispatch = world.apply([task("picky", fields=fields)])
    world.finish(dispatch, limit=0.5)
    assert dispatch.status.error.reason == "Unplaceable"
    assert message in dispatch.status.message
    assert not world.created


def test_a_need_that_cannot_be_met_does_not_wait_for_the_tasks_parents(world):
    dispatch = world.apply(
        [task("slow", FOREVER), task("picky", after=["slow"], fields={"resources": {"gpu": 1}})]
    )
    world.run_for(3)
    assert "it needs 1 gpu" in dispatch.status.message


def test_a_pool_may_be_applied_after_its_dispatch_but_not_never(world):
    late, never = (world.apply([task("a", fields={"pool": name})]) for name in ("late", "never"))
    world.run_for(5)
    assert late.status.message == "WorkerPool 'late': it does not exist"
    world.pool("late")
    world.finish(late, never, limit=40)
    assert late.status.phase == "Succeeded"
    assert "WorkerPool 'never' does not exist" in never.status.message


def test_a_full_pool_trades_an_idle_worker_for_one_on_the_required_host(world):
    (first,) = world.warm(1)
    world.finish(world.apply([task("there", fields=required(hosts=["host-b"]))]), limit=10)
    assert (first.host, world.attempts[0].worker.host) == ("host-a", "host-b")


@pytest.mark.parametrize("scope", ["worker", "host"])
def test_tasks_run_with_or_away_from_others_whichever_starts_first(world, scope):
    world.warm(4, slots=2)
    near = task("near", 1, fields=required(withTasks=["anchor"], scope=scope))
    far = task("far", 1, fields=required(awayFromTasks=["anchor"], scope=scope))
    later = task("later", after=["anchor"], fields=required(withTasks=["anchor"], scope=scope))
    world.finish(world.apply([near, far, task("anchor", 1), later]))
    where = {
        each.task: each.worker.name if scope == "worker" else each.worker.host for each in world.attempts
    }
    assert where["near"] == where["anchor"] == where["later"] != where["far"]


def test_a_worker_that_a_later_task_must_run_on_is_not_scaled_away(world):
    world.pool(idleTimeout="1s")
    world.pool("other")
    back = task("back", after=["pause"], fields=required(withTasks=["first"]))
    dispatch = world.apply(
        [task("first"), task("pause", 120, after=["first"], fields={"pool": "other"}), back]
    )
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"


def test_an_isolated_task_gets_a_pod_of_its_own_that_goes_with_it(world):
    world.pool(capacity={"cpu": 1})
    fields = {"isolation": "pod", "resources": {"cpu": 6}, "forEach": {"range": 3}}
    world.finish(world.apply([task("Big Job", 1, fields=fields)]))
    world.run_for(1)
    assert [pod.create.resources for pod in world.created] == [{"cpu": 6}] * 3
    assert all(
        each.worker.name.startswith("big-job-") and each.worker.name.endswith(each.id)
        for each in world.attempts
    )
    assert not world.pods


def test_a_task_that_ran_out_of_memory_among_others_runs_again_alone_and_is_not_charged(world):
    world.warm(1, slots=3, capacity={"memory": 10e9})
    dispatch = world.apply(tasks(3, 1, memory=6e9))
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
    assert most_at_once([each for each in world.attempts if each.number == 2]) == 1
    assert not dispatch.node("t1").errors


@pytest.mark.parametrize(("uses", "phase"), [(3e9, "Succeeded"), (9e9, "Failed")])
def test_memory_grows_up_to_its_cap(world, uses, phase):
    world.pool(capacity={"memory": "1Gi"})
    dispatch = world.apply(
        [task("hungry", memory=uses, fields={"resources": {"memoryGrowth": {"max": "3Gi"}}})]
    )
    world.finish(dispatch)
    assert [each.worker.memory / 2**30 for each in world.attempts] == [1, 2, 3]
    assert dispatch.status.phase == phase
    assert phase == "Succeeded" or dispatch.status.error.message == "it ran out of memory, with 3Gi"


def test_grown_memory_is_kept_across_a_loss_and_a_restart(world):
    world.pool(capacity={"memory": "1Gi"})
    dispatch = world.apply(
        [task("hungry", 10, memory=2e9, fields={"resources": {"memoryGrowth": {"max": "8Gi"}}})]
    )
    world.run_until(lambda: len(world.attempts) == 2)
    world.run_for(5)
    world.stop_operator()
    world.kill(world.attempts[1].worker)
    world.start_operator()
    world.finish(dispatch)
    assert [each.worker.memory / 2**30 for each in world.attempts] == [1, 2, 2]


def test_a_need_that_can_never_be_met_fails_at_once_among_many_different_needs(world):
    world.warm(1, capacity={"cpu": 3})
    needs = [2 + number / 100 for number in range(40)] + [3.5]
    dispatch = world.apply(
        [task(f"t{n}", 60, fields={"resources": {"cpu": cpu}}) for n, cpu in enumerate(needs)]
    )
    world.run_for(3)
    assert dispatch.node("t40").error.reason == "Unplaceable"
    assert dispatch.status.tasks.failed == 1


@pytest.mark.parametrize(("bound", "quoted"), [("requests", False), ("limits", True)])
def test_running_out_of_memory_quotes_a_limit_but_never_a_request(world, bound, quoted):
    world.warm(
        1, template={"spec": {"containers": [{"name": "worker", "resources": {bound: {"memory": "1Gi"}}}]}}
    )
    dispatch = world.apply(tasks(1, memory=2e9))
    world.finish(dispatch)
    assert (dispatch.status.error.reason, "1Gi" in dispatch.status.error.message) == ("OutOfMemory", quoted)


def test_two_gangs_that_each_suit_half_of_a_full_pool_take_turns(world):
    world.warm(2, maxWorkers=2)
    assert {pod.host for pod in world.pods.values()} == set(world.hosts)
    gangs = [
        task(host, fields={"gang": {"size": 2}, "placement": {"required": {"hosts": [host]}}})
        for host in world.hosts
    ]
    world.finish(dispatch := world.apply(gangs), limit=60)
    assert dispatch.status.phase == "Succeeded"


def test_a_full_pool_makes_room_though_a_later_task_may_use_any_of_its_workers(world):
    world.pool(maxWorkers=2)
    first, second = ({"placement": {"required": {"hosts": [host]}}} for host in world.hosts)
    spread = task("spread", 5, fields={"forEach": {"range": 2}} | first)
    last = task("last", after=["elsewhere"], fields={"placement": {"required": {"withTasks": ["spread"]}}})
    dispatch = world.apply([spread, task("elsewhere", after=["spread"], fields=second), last])
    world.finish(dispatch, limit=60)
    assert dispatch.status.phase == "Succeeded"
