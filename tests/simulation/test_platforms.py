"""Hosts that come and go, quotas, and scheduling gates."""

from collections import Counter

import pytest
from tests.simulation.world import task, tasks

from towline_operator.core.model.events import Taint

KARPENTER = Taint("karpenter.sh/disrupted")


def gang(size, spread=None, seconds=1, **fields):
    return [task("gang", seconds, fields={"gang": {"size": size, "spread": spread}, **fields})]


class Queue:
    """Stands in for Kueue: admits a pod, or a whole group once it is complete, while the quota has room."""

    def __init__(self, world, quota):
        self.world, self.quota, world.gates = world, quota, True
        self._admit()

    def _admit(self):
        pods, waiting = list(self.world.pods.values()), {}
        room = self.quota - sum(not pod.gated for pod in pods)
        for pod in pods:
            if pod.gated and not pod.terminating:
                waiting.setdefault(pod.create.group or (pod.name, 1), []).append(pod)
        for (_, size), members in waiting.items():
            if len(members) == size <= room:
                room -= size
                for pod in members:
                    self.world.ungate(pod)
        self.world.after(1, self._admit)


@pytest.mark.parametrize(
    "key",
    [
        "node.kubernetes.io/unschedulable",
        "karpenter.sh/disrupted",
        "ToBeDeletedByClusterAutoscaler",
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
    ],
)
def test_a_worker_on_a_disrupted_host_finishes_its_task_and_is_replaced(world, key):
    (first,) = world.warm(1)
    dispatch = world.apply(tasks(3, 10))
    world.run_for(2)
    world.taints[first.host] = (Taint(key),)
    world.hosts_changed()
    world.finish(dispatch)
    assert [each.worker.host for each in world.attempts] == ["host-a", "host-b", "host-b"]
    assert first.key not in world.pods


@pytest.mark.parametrize(
    ("taint", "toleration", "stays"),
    [
        (Taint("gpu"), None, True),
        (KARPENTER._replace(effect="PreferNoSchedule"), None, True),
        (KARPENTER, {"operator": "Exists"}, True),
        (KARPENTER, {"key": KARPENTER.key}, True),
        (KARPENTER, {"key": "gpu", "operator": "Exists"}, False),
        (KARPENTER, {"key": KARPENTER.key, "effect": "NoExecute"}, False),
        (KARPENTER, {"key": KARPENTER.key, "value": "other"}, False),
    ],
)
def test_a_worker_stays_for_a_taint_that_is_harmless_or_tolerated(world, taint, toleration, stays):
    (worker,) = world.warm(1, template={"spec": {"tolerations": [toleration] if toleration else []}})
    world.taints[worker.host] = (taint,)
    world.hosts_changed()
    world.run_for(5)
    assert (worker.key in world.pods) == stays


def test_pods_that_keep_landing_on_a_host_that_is_being_deleted_are_tried_with_a_backoff(world):
    (worker,) = world.warm(1, template={"spec": {"tolerations": [{"operator": "Exists"}]}})
    world.deleting_hosts.add(worker.host)
    world.hosts_changed()
    world.run_for(60)
    assert worker.key not in world.pods
    assert len(world.created) < 10
    assert "host-a, is being deleted" in world.pool_statuses["default"].message


@pytest.mark.parametrize("spread", ["host", "zone"])
def test_a_spread_gang_waits_for_an_autoscaler_until_the_pending_timeout(world, spread):
    world.warm(1, maxWorkers=10, pendingTimeout="60s")
    dispatch = world.apply(gang(4, spread))
    world.run_for(30)
    assert [pod.problem for pod in world.pods.values()] == [None, None, "Unschedulable", "Unschedulable"]
    world.hosts |= {"host-c": {"zone": "north"}, "host-d": {"zone": "south"}}
    world.hosts_changed()
    world.finish(dispatch, limit=10)
    assert len({each.worker.host for each in world.attempts}) == len(world.created) == 4

    too_wide = world.apply(gang(5, spread))
    world.finish(too_wide, limit=65)
    assert too_wide.status.error.reason == "PendingTimeout"


@pytest.mark.parametrize("fields", [{}, {"isolation": "pod"}, {"gang": {"size": 2, "spread": "host"}}])
def test_a_gated_pod_waits_past_the_pending_timeout_and_a_restart(world, fields):
    queue = Queue(world, quota=0)
    world.pool(pendingTimeout="10s", idleTimeout="5s")
    dispatch = world.apply([task("a", fields=fields)])
    world.run_for(60)
    assert "SchedulingGated" in dispatch.status.message
    assert len(world.created) == len(world.pods)
    world.start_operator()
    world.run_for(60)
    waiting, queue.quota = set(world.pods.values()), 2
    world.finish(dispatch, limit=10)
    assert dispatch.status.phase == "Succeeded"
    assert {each.worker for each in world.attempts} == waiting


@pytest.mark.parametrize("fields", [{}, {"isolation": "pod"}, {"gang": {"size": 2}}])
def test_work_behind_a_full_quota_waits_past_the_pending_timeout(world, fields):
    world.quota = 0
    world.pool(pendingTimeout="10s")
    dispatch = world.apply([task("a", fields=fields)])
    world.run_for(200)
    assert "exceeded quota" in dispatch.status.message
    world.quota = 2
    world.finish(dispatch, limit=70)
    assert dispatch.status.phase == "Succeeded"


def test_pods_that_cannot_start_once_admitted_still_fail_their_work(world):
    Queue(world, quota=1)
    world.pod_problem = "ErrImagePull"
    world.pool(pendingTimeout="10s")
    dispatch = world.apply(tasks(5, 60))
    world.finish(dispatch, limit=20)
    assert dispatch.status.error.reason == "PendingTimeout"


def test_gangs_that_each_hold_half_of_a_queues_quota_both_run(world):
    Queue(world, quota=4)
    for pool in "ab":
        world.warm(2, pool)
        world.pool(pool, minWorkers=0, maxWorkers=4, idleTimeout="10s")
    dispatches = [world.apply(gang(4, pool=pool)) for pool in "ab"]
    world.finish(*dispatches, limit=120)
    assert [each.status.phase for each in dispatches] == ["Succeeded"] * 2


def test_gangs_that_each_hold_half_of_a_resource_quota_both_run(world):
    world.quota = 4
    for pool in "ab":
        world.warm(2, pool)
        world.pool(pool, minWorkers=0, maxWorkers=4, idleTimeout="10s")
    dispatches = [world.apply(gang(4, pool=pool)) for pool in "ab"]
    world.finish(*dispatches)
    assert [each.status.phase for each in dispatches] == ["Succeeded"] * 2


def test_a_group_that_loses_a_gated_pod_is_replaced_whole(world):
    queue = Queue(world, quota=0)
    dispatch = world.apply(gang(3))
    world.run_for(5)
    world.kill(world.created[0])
    world.run_for(10)
    ((group, count),) = Counter(pod.create.group for pod in world.pods.values()).items()
    assert (group.size, count) == (3, 3)
    queue.quota = 3
    world.finish(dispatch, limit=10)
    assert dispatch.status.phase == "Succeeded"
