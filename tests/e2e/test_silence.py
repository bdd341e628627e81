"""Faults that show only as 30 s of nothing. They all happen at once, to share that wait."""

import contextlib
import time
from types import SimpleNamespace

import pytest
from tests.e2e.faults import Load, applied, control, frozen, own_cluster, tainted
from tests.e2e.kubectl import fresh_namespace, wait_until
from tests.e2e.witness import Witness

pytestmark = own_cluster

SAFE, DOOMED = "node1", "node2"  # the API server reaches Services through the first
ON_DOOMED = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [DOOMED]}]}
DRAWN_TO_DOOMED = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "preference": ON_DOOMED}]
    }
}


@contextlib.contextmanager
def undeletable(kubectl, pod):
    """Or the kubelet would kill a frozen worker as soon as it is given up, and it could never wake."""
    name = pod["metadata"]["name"]
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kubectl.namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["DELETE"]}
    match = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kubectl.namespace}},
        "resourceRules": [rule | {"resourceNames": [name]}],
    }
    policy = {"matchConstraints": match, "validations": [{"expression": "false"}]}
    binding = {"policyName": kubectl.namespace, "validationActions": ["Deny"]}
    with applied(
        kubectl,
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ):
        yield


@contextlib.contextmanager
def powered_off(kubectl, host):
    control("kill-node", host.removeprefix("node"))
    try:
        yield
    finally:
        control("start-node", host.removeprefix("node"))
        # The host may not even have been marked as unready yet, so only a word from its kubelet will do.
        wait_until(lambda: not kubectl.run("get", "--raw", f"/api/v1/nodes/{host}/proxy/healthz").returncode)
        wait_until(lambda: not kubectl.get("node", host)["spec"].get("taints"), f"{host} to take pods")


@pytest.fixture(scope="module")
def kubectl():
    with fresh_namespace() as shared:
        yield shared


@pytest.fixture(scope="module")
def after(kubectl, operator):
    with tainted(kubectl, DOOMED):
        if operator.pod()["spec"]["nodeName"] == DOOMED:
            operator.restart()
        witness = Witness(kubectl, operator.image())
        sleeper, orphan = (Load(kubectl, witness, name, name) for name in ("sleeper", "orphan"))
        asleep = sleeper.under_way().worker()
        orphan.under_way()
    with tainted(kubectl, SAFE):
        victim = Load(kubectl, witness, "victim", "victim", affinity=DRAWN_TO_DOOMED)
        dead = victim.under_way().worker()

    with undeletable(kubectl, asleep):
        with powered_off(kubectl, DOOMED), frozen(asleep):
            began = time.monotonic()
            kubectl("delete", "workerpool", "orphan")
            latecomer = Load(kubectl, witness, "latecomer", "latecomer", affinity=DRAWN_TO_DOOMED)
            (misled,) = wait_until(
                lambda: kubectl.items(
                    "pods", "-l", "towline.dev/pool=latecomer", f"--field-selector=spec.nodeName={DOOMED}"
                )
            )
            wait_until(lambda: victim.starts()[-1]["worker"] != dead["metadata"]["name"], "work to resume")
            print(f"Work resumed {time.monotonic() - began:.0f} s after its host was powered off")
            latecomer.under_way()
            sleeper.under_way()
        witness.open_gate()
        woken = wait_until(
            lambda: kubectl.status("pod", asleep["metadata"]["name"])["containerStatuses"][0]["state"].get(
                "terminated"
            ),
            "the woken worker to exit",
        )
    return SimpleNamespace(
        victim=victim,
        dead=dead,
        latecomer=latecomer,
        misled=misled,
        sleeper=sleeper,
        asleep=asleep,
        woken=woken,
    )


def test_the_work_of_a_host_that_is_powered_off_resumes_on_another(after):
    after.victim.check(lost=after.dead)


def test_a_pod_that_is_given_to_a_dead_host_is_replaced_on_another(kubectl, after):
    after.latecomer.check()
    assert after.misled["metadata"]["name"] not in kubectl.workers()


def test_a_frozen_worker_that_wakes_after_it_was_replaced_is_sent_away_and_records_nothing(kubectl, after):
    after.sleeper.check(lost=after.asleep)
    assert after.woken["exitCode"] in (0, 1), "it was killed, and did not leave by itself"
    wait_until(lambda: after.asleep["metadata"]["name"] not in kubectl.workers(), "its pod to be deleted")


def test_a_dispatch_whose_pool_is_deleted_for_good_fails_and_says_why(kubectl, after):
    status = kubectl.finished("orphan")
    assert status["phase"] == "Failed"
    assert "WorkerPool 'orphan' does not exist" in status["message"]
