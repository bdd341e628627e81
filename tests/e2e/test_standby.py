"""The chart as a large site installs it: a bucket, a standby, and named namespaces."""

import json
import time

import pytest
from tests.e2e.bucket import SECRET, serve_bucket, weed
from tests.e2e.faults import Load, applied, frozen, own_cluster
from tests.e2e.kubectl import CHART, Operator, fresh_namespace, restarts, wait_until
from tests.e2e.witness import Witness

pytestmark = own_cluster

LARGE = {
    "source": "def make():\n    print('making')\n    return 'x' * 100_000\n",
    "tasks": [
        {"name": "make", "call": "make"},
        {"name": "count", "call": "builtins:len", "args": [{"$from": "make"}]},
    ],
}


@pytest.fixture(scope="module")
def kubectl(operator, chart_values, tmp_path_factory):
    """The one namespace that is served."""
    with (
        fresh_namespace() as served,
        serve_bucket(tmp_path_factory.mktemp("bucket")) as values,
        applied(operator.kubectl, SECRET),
        chart_values(values | {"replicas": 2, "namespaces": [served.namespace]}),
    ):
        yield served
        served("delete", "dispatches,workerpools", "--all")


def objects(kubectl, dispatch):
    return weed(
        f"fs.ls /buckets/data/towline/v1/{kubectl.namespace}/{dispatch['metadata']['uid']}/objects"
    ).split()


def test_the_replicas_are_spread_and_guarded_and_only_the_leader_gets_traffic(kubectl, operator):
    def endpoints():
        slices = operator.kubectl.items("endpointslices", "--selector", "kubernetes.io/service-name=towline")
        return [endpoint["targetRef"]["uid"] for each in slices for endpoint in each["endpoints"] or ()]

    assert len({pod["spec"]["nodeName"] for pod in operator.pods()}) == 2
    wait_until(lambda: operator.kubectl.status("pdb", "towline")["disruptionsAllowed"] == 1, "the budget")
    leader = operator.kubectl.get("lease", "towline")["spec"]["holderIdentity"]
    wait_until(lambda: endpoints() == [leader], "the Service to lead to the leader alone")


def test_values_and_logs_go_to_the_bucket_and_leave_it_with_their_dispatch(kubectl, succeed):
    make, count = LARGE["tasks"]
    dispatch = kubectl.dispatch("stored", **LARGE | {"tasks": [make, count | {"isolation": "pod"}]})
    assert kubectl.finished("stored")["result"] == "100000"
    assert succeed("logs", "stored", "make") == "making\n"

    digest = json.loads(kubectl.nodes("stored")["make"]["result"])["$stored"]["digest"]
    assert digest in objects(kubectl, dispatch)
    kubectl("delete", "dispatch", "stored")
    wait_until(lambda: digest not in objects(kubectl, dispatch), "the data to be freed")


def test_a_run_outlasts_a_paused_leader_that_wakes_and_a_rolling_upgrade(kubectl, operator):
    def written_in(epoch):
        return {task: node for task, node in kubectl.nodes("run").items() if node["epoch"] == epoch}

    witness = Witness(kubectl, operator.image())
    load = Load(kubectl, witness, pool="steady").under_way()
    old, epoch, worker = operator.pod(), operator.epoch(), load.worker()["metadata"]["uid"]
    with frozen(old):
        began, steps = time.monotonic(), len(load.starts())
        wait_until(lambda: operator.epoch() > epoch, "the standby to take the Lease")
        taken = time.monotonic() - began
        wait_until(lambda: len(load.starts()) > steps + 1, "the standby to assign a task")
        print(f"The Lease was taken after {taken:.1f} s; a task started by {time.monotonic() - began:.1f} s")
        load.under_way()
        before = written_in(epoch)
    wait_until(
        lambda: restarts(operator.kubectl.get("pod", old["metadata"]["name"])) > restarts(old),
        "the old leader to exit",
    )
    assert all(before.get(task) == node for task, node in written_in(epoch).items())
    assert kubectl.nodes("run")["step0"] == before["step0"]
    assert operator.epoch() == epoch + 1
    assert operator.pod()["metadata"]["uid"] != old["metadata"]["uid"]

    replaced = {pod["metadata"]["uid"] for pod in operator.pods()}
    operator.upgrade({"podAnnotations": {"rolled": "yes"}})
    assert not replaced & {pod["metadata"]["uid"] for pod in operator.pods()}
    assert kubectl.status("dispatch", "run")["phase"] == "Running"
    witness.open_gate()
    load.check()
    assert load.worker()["metadata"]["uid"] == worker


def test_releases_with_namespaces_of_their_own_share_a_cluster_and_a_bucket(kubectl, operator):
    ours = kubectl.dispatch("ours", **LARGE)
    assert kubectl.finished("ours")["result"] == "100000"
    stored = objects(kubectl, ours)

    with fresh_namespace() as home, fresh_namespace() as served, fresh_namespace() as deleted:
        neighbour = Operator(home.namespace)
        values = json.loads(operator.helm("get", "values", "towline", "-o", "json"))
        values |= {"replicas": 1, "crds": {"install": False}, "rbac": {"readHosts": False}}
        home.create(SECRET)
        neighbour.helm(
            "install", "towline", CHART, values=values | {"namespaces": [served.namespace, deleted.namespace]}
        )
        try:
            deleted("delete", "rolebindings", "--all")  # as when the namespace is deleted
            theirs = served.dispatch("theirs", **LARGE)
            status = served.finished("theirs")
            assert status["result"] == "100000"
            assert f"/namespaces/{home.namespace}/" in status["access"]["url"]
            assert neighbour.rights(kubectl.namespace) == {"tokenreviews": {"create"}}
            assert operator.rights(served.namespace) == {
                "tokenreviews": {"create"},
                "nodes": {"list", "watch"},
            }
            assert objects(served, theirs) == objects(kubectl, ours) == stored != []  # it has swept by now
        finally:
            neighbour.helm("uninstall", "towline")
