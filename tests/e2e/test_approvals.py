"""The API server vouches for each decision on an approval."""

import json
import os

import pytest
from tests.e2e.kubectl import resource, wait_until

BINDING = ("validatingadmissionpolicybinding", "approvals.towline.dev")


def request_of(kubectl, task):
    """The task's Node, once it waits for a decision."""

    def found():
        nodes = (each for each in kubectl.items("dnode") if "approval" in each.get("status", {}))
        return next((each for each in nodes if each["spec"]["task"] == task), None)

    return wait_until(found, f"{task} to ask")


def decision(by, approved=True):
    return {"spec": {"decision": {"approved": approved, "by": by}}}


def test_only_an_approver_decides_once_and_in_their_own_name(kubectl, operator, kubeconfig, towline, succeed):
    kubectl("create", "rolebinding", "edit", "--clusterrole=towline-edit", "--user=mallory")
    kubectl("create", "rolebinding", "decide", "--clusterrole=towline-decide", "--user=ann", "--group=leads")
    ann, mallory = kubectl.acting_as("ann"), kubectl.acting_as("mallory")
    tasks = [
        {"name": "first", "approval": {"message": "Ship it?", "approvers": ["ann"]}},
        {"name": "second", "approval": {"approvers": ["leads"]}, "dependsOn": ["first"]},
    ]
    mallory.dispatch("release", tasks=tasks, result={"$from": "second"})
    deleted = request_of(kubectl, "first")["metadata"]
    name = deleted["name"]
    kubectl("delete", "dnode", name)
    assert request_of(kubectl, "first")["metadata"]["uid"] != deleted["uid"]

    def refused(user, patch, why, node=name):
        with pytest.raises(RuntimeError, match=why):
            user.patch("dnode", node, patch)

    refused(mallory, decision("ann"), "must be your own name, mallory")
    refused(mallory, decision("mallory"), "among this task's approvers")
    refused(kubectl, decision("ann"), "must be your own name")
    own_list = {"status": {"approval": {"approvers": ["mallory"]}}}
    refused(mallory, own_list, "cannot change|only the operator")
    refused(mallory, own_list | decision("mallory"), "cannot change|only the operator")
    with pytest.raises(RuntimeError, match="does not wait for an approval"):
        planted = {"dispatch": "release", "task": "second"} | decision("mallory")["spec"]
        mallory.create(resource("Node", "planted", planted))
    with pytest.raises(RuntimeError, match="forbidden"):
        ann.dispatch("own", tasks=tasks)

    with operator.away():
        ann.patch("dnode", name, decision("ann"))
        refused(ann, decision("ann", approved=False), "a decision is final")
        refused(mallory, {"spec": {"decision": None}}, "a decision is final")
    request_of(kubectl, "second")
    assert "among this task's approvers" in towline("approve", "release", "second").stderr

    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": "bob", "as-groups": ["leads"]}
    kubeconfig.with_name("bob").write_text(json.dumps(config))
    as_bob = os.environ | {"KUBECONFIG": str(kubeconfig.with_name("bob"))}
    succeed("approve", "release", "second", "--value", '{"a": null, "b": [1.5]}', env=as_bob)
    result = json.loads(kubectl.finished("release")["result"])
    assert (result["by"], result["value"]) == ("bob", {"a": None, "b": [1.5]})
    assert json.loads(kubectl.nodes("release")["first"]["result"])["by"] == "ann"
    assert not kubectl.workers()


def test_no_approval_starts_where_the_policy_is_not_enforced(kubectl, succeed):
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [kubectl.namespace]}
    forged = resource("Node", "forged", {"dispatch": "none", "task": "a"} | decision("ann")["spec"])
    kubectl.patch(
        *BINDING, {"spec": {"matchResources": {"namespaceSelector": {"matchExpressions": [others]}}}}
    )
    try:
        dry_run = ("create", "--dry-run=server", "-f", "-")
        wait_until(lambda: not kubectl.run(*dry_run, stdin=forged).returncode, "the policy to be lifted")
        kubectl.dispatch("release", tasks=[{"name": "gate", "approval": {}}])
        wait_until(lambda: BINDING[1] in kubectl.status("dp", "release").get("message", ""), "the message")
        assert not kubectl.items("dnode")
    finally:
        kubectl.patch(*BINDING, {"spec": {"matchResources": None}})
    request_of(kubectl, "gate")
    succeed("reject", "release", "gate", "--reason", "not today")
    assert kubectl.finished("release")["error"]["reason"] == "Rejected"
