"""`helm upgrade` from the last release, built from its own Dockerfiles, while its workers run tasks."""

import json
import os
from collections import Counter

import pytest
import yaml
from tests import released
from tests.e2e import released_images
from tests.e2e.faults import own_cluster
from tests.e2e.kubectl import CHART, resource, wait_until

pytestmark = [own_cluster, pytest.mark.timeout(900)]  # run alone, it waits for two images

ITEMS = 20
# Uninstalling keeps these, and a cluster that has only had the release lacks them.
NEW_SINCE_THE_RELEASE = (
    "crd/dispatchschedules.towline.dev",
    "crd/dispatchtemplates.towline.dev",
    "validatingadmissionpolicy/approvals.towline.dev",
    "validatingadmissionpolicybinding/approvals.towline.dev",
)


def definitions(manifest):
    """The CRDs, admission policies, roles and bindings among a release's objects."""
    groups = ("apiextensions.", "admissionregistration.", "rbac.")
    found = yaml.load_all(manifest, yaml.CSafeLoader)
    return [each for each in found if each and each["apiVersion"].startswith(groups)]


@pytest.fixture
def upgrade(operator):
    """Installs the release in place of this checkout. Gives the function that upgrades it again."""
    images = released_images.load()
    values = json.loads(operator.helm("get", "values", "towline", "-o", "json"))

    def with_reused_values():
        plain = operator.helm("upgrade", "towline", CHART, "--dry-run=server", "-o", "json", values=values)
        operator.upgrade(values)
        assert definitions(operator.helm("get", "manifest", "towline")) == definitions(
            json.loads(plain)["manifest"]
        )

    try:
        operator.helm("uninstall", "towline", "--wait")
        operator.kubectl("delete", *NEW_SINCE_THE_RELEASE)
        chart = released.source() / "helm/towline"
        operator.helm("install", "towline", chart, "--wait", "--timeout=3m", values=images)
        operator.wait_until_ready()
        yield with_reused_values
    finally:
        options = ["--install", "--reset-values", "--wait", "--timeout=3m"]
        operator.helm("upgrade", "towline", CHART, *options, values=values)
        operator.wait_until_ready()


def start_new_kinds_of_work(kubectl):
    """As a user with the chart's roles. The runs named `old-*` are for the pool with the release's worker."""
    kubectl("create", "rolebinding", "edit", "--clusterrole=towline-edit", "--user=user")
    kubectl("create", "rolebinding", "decide", "--clusterrole=towline-decide", "--user=ann")
    user = kubectl.acting_as("user")
    wait_until(lambda: user.run("get", "dps").returncode == 0, "the role")
    say = {"name": "say", "command": ["sh", "-c", "echo $TOWLINE_SCHEDULED_TIME"]}
    gate = {"name": "gate", "approval": {"approvers": ["ann"]}}
    user.create(resource("DispatchTemplate", "gated", {"tasks": [gate, say | {"dependsOn": ["gate"]}]}))
    user.create(
        resource("DispatchSchedule", "yearly", {"cron": "@yearly", "dispatch": {"template": "gated"}})
    )
    on_old = {"defaults": {"pool": "pinned"}}
    user.dispatch("old-url", tasks=[say | {"inputs": {"a": "s3://data/a"}}], **on_old)
    user.dispatch("old-template", tasks=[{"name": "child", "template": "gated"}], **on_old)
    user.dispatch("old-instant", tasks=[say], scheduledTime="2026-01-01T00:00:00+00:00", **on_old)
    user.dispatch(
        "old-notify", tasks=[say], notify=[{"on": ["succeeded"], "urlFrom": {"env": "A"}}], **on_old
    )


def check_new_kinds_of_work(kubectl, run):
    def waiting():
        return [each["metadata"]["name"] for each in kubectl.items("dnode") if "approval" in each["status"]]

    (node,) = wait_until(waiting, "the approval to be asked for")
    decision = {"spec": {"decision": {"approved": True, "by": "ann"}}}
    with pytest.raises(RuntimeError, match="must be your own name"):
        kubectl.acting_as("user").patch("dnode", node, decision)
    kubectl.acting_as("ann").patch("dnode", node, decision)
    assert (
        json.loads(kubectl.finished(run)["result"]) == kubectl.get("dispatch", run)["spec"]["scheduledTime"]
    )
    wait_until(lambda: kubectl.status("dps", "yearly").get("lastFinished"), "the schedule's status")
    for name in ("old-url", "old-template", "old-instant", "old-notify"):
        status = kubectl.finished(name)
        assert status["phase"] == ("Succeeded" if name == "old-notify" else "Failed")
        assert "upgrade Towline in the pool's image" in status["message"]


def test_runs_finish_on_the_releases_workers_its_client_still_works_and_new_features_do_too(
    upgrade, kubectl, operator, witness, succeed
):
    old_client = {"env": os.environ | released.environment()}
    pinned = {"containers": [{"name": "worker", "image": f"localhost/towline-worker:{released_images.TAG}"}]}
    kubectl.pool(maxWorkers=1, slots=2)  # its worker has the chart's image, and so is replaced
    kubectl.pool("pinned", maxWorkers=1, slots=2, template={"spec": pinned})
    tasks = [
        {"name": "large", "call": "operator:mul", "args": ["x", 100_000]},
        *({"name": name, "call": "hold", "dependsOn": ["large"]} for name in ("long1", "long2")),
        {"name": "items", "call": "hold", "forEach": {"range": ITEMS}, "pool": "pinned"},
        {
            "name": "last",
            "call": "builtins:len",
            "args": [{"$from": "large"}],
            "dependsOn": ["long1", "items"],
        },
    ]
    kubectl.dispatch("run", source=witness.source, tasks=tasks, result={"$from": "last"})
    old_workers = {each["worker"] for each in witness.wait_for(4)}
    assert released_images.TAG in operator.image()

    upgrade()
    assert released_images.TAG not in operator.image()
    wait_until(lambda: kubectl.status("workerpool", "pinned").get("ready"), "the old worker to connect")
    witness.open_gate()

    assert kubectl.finished("run")["result"] == "100000"
    starts = witness.seen("starts")
    jobs = Counter((each["task_name"], each["index"]) for each in starts)
    assert jobs == Counter([("long1", None), ("long2", None), *(("items", n) for n in range(ITEMS))])
    assert {each["worker"] for each in starts} == old_workers
    assert kubectl.nodes("run")["last"]["worker"] not in old_workers

    start_new_kinds_of_work(kubectl)
    check_new_kinds_of_work(kubectl, succeed("schedule", "trigger", "yearly").strip())

    assert json.loads(succeed("result", "run", "large", **old_client)) == "x" * 100_000
    for example in ("squares.yaml", "word_count/word_count.py:word_count"):
        assert succeed("submit", released.source() / "examples" / example, "--watch", **old_client)
    assert "Succeeded" in succeed("get", "@latest", **old_client)
    succeed("logs", "@latest", **old_client)
