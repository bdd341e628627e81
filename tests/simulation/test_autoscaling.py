from itertools import pairwise

from tests.simulation.world import task, tasks

FOREVER = 1e6


def test_a_pool_goes_from_zero_to_its_demand_in_one_step_and_back(world):
    world.pool(slots=2, idleTimeout="10s")
    dispatch = world.apply(tasks(13, 30))
    world.finish(dispatch)
    assert len(world.created) == 7
    assert len({pod.created_at for pod in world.created}) == 1
    world.run_for(9)
    assert len(world.pods) == 7
    world.run_for(3)
    assert not world.pods
    assert world.pool_statuses["default"].workers == 0


def test_work_that_ends_before_a_pod_could_start_adds_no_pod(world):
    world.warm(1, maxWorkers=10)
    world.finish(world.apply(tasks(1, 0.01)))
    world.finish(world.apply(tasks(100, 0.01)))
    assert len(world.created) == 1
    world.finish(world.apply(tasks(1000, 0.01)))
    assert len(world.created) == 10


def test_workers_are_kept_through_a_narrow_stage_that_outlasts_the_idle_timeout(world):
    world.pool(idleTimeout="10s")
    merge = task("merge", 14, after=[f"a{n}" for n in range(5)], fields={"expectedDuration": "14s"})
    world.finish(world.apply([*tasks(5, 5, "a"), merge, *tasks(5, 5, "b", after=["merge"])]))
    assert len(world.created) == 5


def test_workers_are_not_kept_through_a_very_long_stage(world):
    world.pool(idleTimeout="10s")
    merge = task("merge", 3600, after=[f"a{n}" for n in range(5)])
    world.apply([*tasks(5, 5, "a"), merge, *tasks(5, 5, "b", after=["merge"])])
    world.run_for(60)
    assert len(world.pods) == 1


def test_a_busy_worker_outlives_a_lower_maximum_and_is_marked_as_unsafe_to_evict(world):
    world.pool(idleTimeout="1s")
    dispatch = world.apply(tasks(3, 60))
    world.run_for(10)
    world.pool(maxWorkers=0)
    world.run_for(10)
    assert [pod.protected for pod in world.pods.values()] == [True] * 3
    world.finish(dispatch)
    world.run_for(1)
    assert (len(world.attempts), len(world.pods)) == (3, 0)


def test_the_mark_is_taken_off_a_worker_that_has_fallen_idle(world):
    (pod,) = world.warm(1)
    world.finish(world.apply(tasks(1, 5)))
    assert pod.protected
    world.run_for(6)
    assert not pod.protected


def test_pods_that_are_still_starting_go_before_ready_ones(world):
    ready = world.warm(2)
    world.weather.pod_start = 1000
    world.pool(minWorkers=4, maxWorkers=4)
    world.run_for(1)
    world.pool(minWorkers=2)
    world.run_for(70)
    assert list(world.pods.values()) == ready


def test_a_changed_template_replaces_workers_as_they_fall_idle(world):
    old = world.warm(2)
    dispatch = world.apply(tasks(1, 30))
    world.run_for(1)
    world.pool(template={"metadata": {"labels": {"version": "2"}}})
    world.run_for(5)
    assert [pod.alive for pod in old] == [True, False]
    world.finish(dispatch)
    world.run_for(5)
    assert [pod.labels for pod in world.pods.values()] == [{"version": "2"}] * 2
    assert len(world.attempts) == 1


def test_a_pod_that_cannot_start_shows_its_reason_and_fails_the_work_in_the_end(world):
    world.pod_problem = "ImagePullBackOff: no such image"
    world.pool(pendingTimeout="60s")
    dispatch = world.apply(tasks(2))
    world.run_for(3)
    assert "no such image" in world.pool_statuses["default"].message
    assert "no such image" in dispatch.status.message
    assert "no such image" in world.explain(dispatch, "t0")
    world.finish(dispatch, limit=60)
    assert dispatch.status.error.reason == "PendingTimeout"
    assert "no such image" in dispatch.status.error.message


def test_pods_that_cannot_start_fail_nothing_while_a_worker_is_up(world):
    world.warm(1, maxWorkers=3, pendingTimeout="10s")
    world.pod_problem = "Unschedulable: no room"
    dispatch = world.apply(tasks(4, 30))
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"


def test_workers_that_crash_on_start_are_tried_less_and_less_often(world):
    world.apply(tasks(5))
    for _ in range(240):
        world.run_for(0.5)
        for pod in list(world.pods.values()):
            world.kill(pod, reason="it exited with status 1")
    times = sorted({pod.created_at for pod in world.created})
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps == sorted(gaps)
    assert len(world.created) <= 5 + 7
    assert "exited with status 1" in world.pool_statuses["default"].message


def test_a_worker_whose_host_dies_as_it_connects_is_replaced_after_the_usual_silence(world):
    world.pool(maxWorkers=1)
    dispatch = world.apply(tasks(1))
    world.run_until(lambda: any(pod.admitted for pod in world.pods.values()))
    world.kill(*world.pods.values(), report=False)
    world.finish(dispatch, limit=120)
    assert dispatch.status.phase == "Succeeded"
