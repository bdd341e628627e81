"""Pods come and go with the demand, and work moves to the new ones."""

import pytest
from tests.e2e.kubectl import OPERATOR_NAMESPACE, Kubectl, wait_until

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def test_new_pods_steal_what_waits_on_busy_ones(kubectl, witness):
    kubectl.pool(maxWorkers=2)
    kubectl.dispatch(
        "endless", source=witness.source, tasks=[{"name": f"t{n}", "call": "hold"} for n in range(200)]
    )
    old = {start["worker"] for start in witness.wait_for(2)}
    assert old == kubectl.workers().keys()

    kubectl.patch("wp", "default", {"spec": {"maxWorkers": 4}})
    late = witness.wait_for(4)[2:]
    assert {start["worker"] for start in late} == kubectl.workers().keys() - old

    def stolen():
        nodes = [kubectl.nodes("endless").get(start["task_name"], {}) for start in late]
        return all(node.get("phase") == "Running" for node in nodes) and nodes

    for start, node in zip(late, wait_until(stolen, "the Nodes"), strict=True):
        steal = node["steals"][-1]
        assert steal["from"] in old
        assert steal["to"] == node["worker"] == start["worker"]
        assert steal["reason"]
    assert len(witness.seen("starts")) == 4


def test_a_busy_pod_is_never_removed(kubectl, witness):
    kubectl.pool(minWorkers=3, maxWorkers=3, idleTimeout="1s")
    kubectl.dispatch("long", source=witness.source, tasks=[{"name": "long", "call": "hold"}])
    busy = witness.wait_for(1)[0]["worker"]
    wait_until(lambda: len(kubectl.workers()) == 3, "the pool's minimum")

    kubectl("scale", "wp/default", "--replicas=0")
    wait_until(lambda: kubectl.workers().keys() == {busy}, "the idle pods to go")
    kubectl.patch("wp", "default", {"spec": {"maxWorkers": 0}})
    wait_until(
        lambda: kubectl.workers()[busy]["metadata"]["annotations"][SAFE_TO_EVICT] == "false", "protection"
    )
    assert "deletionTimestamp" not in kubectl.workers()[busy]["metadata"]

    witness.open_gate()
    assert kubectl.finished("long")["phase"] == "Succeeded"
    assert len(witness.seen("starts")) == 1
    wait_until(lambda: not kubectl.workers(), "the last pod to go")


def worker_with(**fields):
    return {"containers": [{"name": "worker", **fields}]}


def test_kubectl_scale_sets_the_minimum_and_each_worker_has_ample_shared_memory(kubectl):
    kubectl.pool(idleTimeout="1s")
    kubectl("scale", "wp/default", "--replicas=2")
    wait_until(lambda: kubectl.status("wp", "default").get("ready") == 2, "two workers with no work")

    fill = ["sh", "-c", "head -c 128M /dev/zero >/dev/shm/a && wc -c </dev/shm/a"]  # a runtime gives 64M
    kubectl.dispatch("fill", tasks=[{"name": "fill", "command": fill, "parse": "json"}])
    assert kubectl.finished("fill")["result"] == str(128 << 20)

    kubectl("scale", "wp/default", "--replicas=1")
    wait_until(lambda: len(kubectl.workers()) == 1, "the new minimum")


def test_a_changed_template_replaces_each_worker_once_it_is_idle(kubectl, witness):
    kubectl.pool(minWorkers=2, maxWorkers=2)
    kubectl.dispatch("long", source=witness.source, tasks=[{"name": "long", "call": "hold"}])
    busy = witness.wait_for(1)[0]["worker"]
    old = wait_until(lambda: len(pods := kubectl.workers()) == 2 and pods.keys(), "both workers")

    template = {"spec": worker_with(env=[{"name": "EDITION", "value": "second"}])}
    kubectl.patch("wp", "default", {"spec": {"template": template}})
    wait_until(lambda: kubectl.workers().keys() & old == {busy}, "the idle worker to go")
    kubectl.dispatch("later", tasks=[{"name": "later", "command": ["printenv", "EDITION"]}])
    assert kubectl.finished("later")["result"] == '"second"'
    assert "deletionTimestamp" not in kubectl.workers()[busy]["metadata"]

    witness.open_gate()
    assert kubectl.finished("long")["phase"] == "Succeeded"
    assert len(witness.seen("starts")) == 1
    wait_until(lambda: len(pods := kubectl.workers()) == 2 and not pods.keys() & old, "two new workers")


def test_a_waiting_task_is_explained_and_leaves_a_terminating_pod_at_once(kubectl, witness, towline):
    def explained():
        return " ".join(towline("explain", "run", "second").stdout.split())

    # With no stealing, only the hand-back can move the task.
    kubectl.pool(maxWorkers=1, stealing=False, template={"spec": {"terminationGracePeriodSeconds": 600}})
    tasks = [
        {"name": "first", "call": "hold", "priority": 1},
        {"name": "second", "call": "work", "args": [0]},
    ]
    kubectl.dispatch("run", source=witness.source, tasks=tasks)
    leaving = witness.wait_for(1)[0]["worker"]
    wait_until(lambda: f"a slot on {leaving}" in explained(), "the task to wait on the worker", timeout=30)

    kubectl("delete", "pod", leaving, "--wait=false")
    kubectl.patch("wp", "default", {"spec": {"maxWorkers": 2}})  # a pod counts until it has gone
    (ended,) = witness.wait_for(1, "ends")
    assert (ended["task_name"], ended["attempt"]) == ("second", 1)
    assert ended["worker"] != leaving

    witness.open_gate()  # the running task has the grace period to finish in
    assert kubectl.finished("run")["phase"] == "Succeeded"
    assert len(witness.seen("starts")) == 2
    wait_until(lambda: leaving not in kubectl.workers(), "the pod to go")


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        (worker_with(resources={"requests": {"cpu": 10_000}}), "Insufficient cpu"),
        (worker_with(image="localhost/no-such-image:1", imagePullPolicy="Never"), "no-such-image"),
        (worker_with(envFrom=[{"secretRef": {"name": "absent"}}]), 'secret "absent" not found'),
        (
            worker_with(volumeMounts=[{"name": "v", "mountPath": "/v"}])
            | {"volumes": [{"name": "v", "configMap": {"name": "absent"}}]},
            "FailedMount",
        ),
        (worker_with(command=["python", "-c", "raise SystemExit('broken image')"]), "broken image"),
        (worker_with(securityContext={"runAsUser": 0}), "violates PodSecurity"),
        (worker_with(imagePulPolicy="Never"), "imagePulPolicy"),
    ],
    ids=["unschedulable", "bad image", "missing secret", "missing volume", "crash", "root", "misspelt"],
)
def test_why_a_pod_cannot_start_shows_on_the_pool_and_the_dispatch(kubectl, pod, reason):
    kubectl.pool(template={"spec": pod})
    kubectl.dispatch("stuck", tasks=[{"name": "a", "command": ["true"]}])
    for kind, name in (("wp", "default"), ("dp", "stuck")):
        wait_until(lambda: reason in kubectl.status(kind, name).get("message", ""), reason, timeout=45)  # noqa: B023


def test_work_waits_for_a_quota_and_says_so(kubectl):
    kubectl("create", "quota", "none", "--hard=pods=0")
    wait_until(lambda: kubectl.status("quota", "none").get("hard"), "the quota")
    kubectl.dispatch("limited", tasks=[{"name": "a", "command": ["true"]}])
    wait_until(lambda: "exceeded quota" in kubectl.status("dp", "limited").get("message", ""), "the reason")

    kubectl("delete", "quota", "none")
    assert kubectl.finished("limited")["phase"] == "Succeeded"


def test_no_worker_runs_in_the_operators_namespace():
    kubectl = Kubectl(OPERATOR_NAMESPACE)
    try:
        kubectl.dispatch("inside", tasks=[{"name": "a", "command": ["true"]}])
        wait_until(lambda: "own namespace" in kubectl.status("dp", "inside").get("message", ""), "the reason")
        assert not kubectl.workers()
    finally:
        kubectl("delete", "dp/inside", "wp/default", "--ignore-not-found")
