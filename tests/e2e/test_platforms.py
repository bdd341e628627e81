"""What managed clusters and their add-ons do to pods: taints, quotas, gates, sidecars and assigned UIDs."""

import contextlib
import json
import os
import time

import pytest
from tests.e2e import admission
from tests.e2e.faults import tainted
from tests.e2e.kubectl import OPERATOR_NAMESPACE, resource, wait_until

TRUE = {"name": "a", "command": ["true"]}
BUSYBOX = os.environ.get("BUSYBOX_IMAGE", "localhost/towline-test-busybox:e2e")


def message(kubectl, name):
    return kubectl.status("dp", name).get("message", "")


def hosts_of_workers(kubectl):
    return [pod["spec"].get("nodeName") for pod in kubectl.workers().values()]


def succeeds(kubectl, name):
    status = kubectl.finished(name)
    assert status["phase"] == "Succeeded", status.get("message")


def keeps_waiting(kubectl, name, reason, seconds):
    wait_until(lambda: reason in message(kubectl, name), reason, timeout=30)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert kubectl.status("dp", name)["phase"] != "Failed", message(kubectl, name)
        time.sleep(1)


@contextlib.contextmanager
def cordoned(kubectl, host):
    kubectl("cordon", host)
    try:
        yield
    finally:
        kubectl("uncordon", host)


def test_a_worker_leaves_a_host_that_is_cordoned_or_tainted_for_disruption(kubectl):
    kubectl.pool(minWorkers=1, maxWorkers=1)
    for disrupt in (cordoned, lambda *where: tainted(*where, "karpenter.sh/disrupted")):
        wait_until(lambda: kubectl.status("wp", "default").get("ready"), "a worker")
        (host,) = hosts_of_workers(kubectl)
        with disrupt(kubectl, host):
            wait_until(
                lambda host=host: set(hosts_of_workers(kubectl)) - {host, None}, "another host", timeout=45
            )
            assert host not in hosts_of_workers(kubectl)


def test_work_outwaits_its_pending_timeout_behind_a_full_quota(kubectl):
    kubectl("create", "quota", "none", "--hard=pods=0")
    wait_until(lambda: kubectl.status("quota", "none").get("hard"), "the quota")
    kubectl.pool(pendingTimeout="3s")
    kubectl.dispatch("limited", tasks=[TRUE])
    keeps_waiting(kubectl, "limited", "exceeded quota", 5)
    kubectl.patch("wp", "default", {"spec": {"pendingTimeout": "2m"}})
    kubectl("delete", "quota", "none")
    succeeds(kubectl, "limited")


def test_a_spread_gang_waits_at_a_gate_as_one_group_and_then_for_a_host(kubectl):
    hosts = [host["metadata"]["name"] for host in kubectl.items("nodes") if not host["spec"].get("taints")]
    kubectl.pool(pendingTimeout="3s")
    with admission.gates(kubectl):
        kubectl.dispatch("gang", tasks=[TRUE | {"gang": {"size": len(hosts), "spread": "host"}}])
        wait_until(lambda: len(kubectl.workers()) == len(hosts), "the group")
        pods = kubectl.workers()
        keeps_waiting(kubectl, "gang", admission.GATE, 5)
    ((_, size),) = {
        (
            pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"],
            pod["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"],
        )
        for pod in pods.values()
    }
    assert int(size) == len(pods)
    assert "matchFields" not in json.dumps(pods)

    kubectl.patch("wp", "default", {"spec": {"pendingTimeout": "2m"}})
    with tainted(kubectl, hosts[0]):
        for name in pods:
            kubectl.patch("pod", name, {"spec": {"schedulingGates": None}})
        wait_until(lambda: "anti-affinity" in message(kubectl, "gang"), "a pod to lack a host", timeout=30)
    succeeds(kubectl, "gang")
    assert kubectl.workers().keys() == pods.keys()
    assert sorted(hosts_of_workers(kubectl)) == sorted(hosts)


def test_with_a_sidecar_an_exit_is_seen_and_a_runs_pods_go(kubectl, operator):
    def pool(name, **container):
        kubectl.pool(
            name, idleTimeout="1s", template={"spec": {"containers": [{"name": "main", **container}]}}
        )

    with admission.sidecars(kubectl, [kubectl.namespace], operator.image()):
        pool("default")
        pool("broken", command=["sh", "-c", "exit 7"])
        kubectl.dispatch("broken", tasks=[TRUE | {"pool": "broken"}])
        wait_until(lambda: "main exited with status 7" in message(kubectl, "broken"), "the exit", timeout=45)
        kubectl("delete", "dp/broken", "wp/broken")
        kubectl.dispatch("meshed", tasks=[TRUE, TRUE | {"name": "own", "isolation": "pod"}])
        pods = wait_until(kubectl.workers, "a pod")
        assert {pod["spec"]["containers"][0]["name"] for pod in pods.values()} == {"istio-proxy"}
        succeeds(kubectl, "meshed")
        wait_until(lambda: not kubectl.workers(), "the pods to go", timeout=45)


def test_the_operator_may_set_the_owner_of_a_node_that_a_user_applied(kubectl):
    kubectl.dispatch("open", open=True)
    kubectl.create(
        resource("Node", "added", {"dispatch": "open", "task": "a", "definition": {"command": ["true"]}})
    )
    wait_until(
        lambda: kubectl.get("dnode", "added")["metadata"].get("ownerReferences"), "an owner", timeout=45
    )

    kubectl("create", "role", "patcher", "--verb=get,patch", "--resource=dispatchnodes")
    kubectl("create", "rolebinding", "patcher", "--role=patcher", "--user=patcher")
    with pytest.raises(RuntimeError, match="ownerRef"):  # this cluster does enforce it
        kubectl.acting_as("patcher").patch("dnode", "added", {"metadata": {"ownerReferences": None}})


def test_with_assigned_uids_tasks_have_a_home_and_the_store_stays_readable(
    kubectl, operator, chart_values, succeed
):
    namespaces = [kubectl.namespace, OPERATOR_NAMESPACE]
    say = {"name": "a", "command": ["sh", "-c", 'touch "$HOME/file" && echo "user $(id -u)"']}
    kubectl.dispatch("before", tasks=[say])
    succeeds(kubectl, "before")
    kubectl("delete", "wp", "default")

    with contextlib.ExitStack() as policies:
        policies.enter_context(admission.assigned_users(kubectl, namespaces))
        # The policies go before the rollback, whose pod they would refuse.
        with chart_values({"assignedUsers": True, "test": {"namespace": kubectl.namespace}}), policies:
            identity = operator.kubectl("exec", "deployment/towline", "--", *say["command"])
            assert identity.strip() == f"user {admission.ASSIGNED_ID}"
            who = {"name": "who", "call": "getpass:getuser"}
            kubectl.dispatch("after", tasks=[say, who, say | {"name": "foreign", "image": BUSYBOX}])
            succeeds(kubectl, "after")
            assert "user 65532" in succeed("logs", "before", "a")
            for task in ("a", "foreign"):
                assert f"user {admission.ASSIGNED_ID}" in succeed("logs", "after", task)

            with admission.sidecars(kubectl, namespaces, operator.image()):
                operator.helm("test", "towline", "--timeout=90s")
            operator.kubectl("delete", "pod", "towline-test")
