"""Who gets past the gateway: workers that the operator created, and clients that can read a Dispatch."""

import json

import pytest
from tests.e2e.kubectl import OPERATOR_NAMESPACE, fresh_namespace, resource, restricted_pod, wait_until

from towline.protocol import tls, wire

GATEWAY = f"https://towline.{OPERATOR_NAMESPACE}.svc:8443"

# Asks where an object is, as a worker does, and tries the link too if that is refused.
KNOCK = f"""
import json, os, ssl, sys, urllib.error, urllib.request
token, dispatch = json.load(sys.stdin)
tls = ssl.create_default_context(cafile=os.environ[{tls.CA_FILE_VARIABLE!r}])
def status(path):
    headers = {{"Authorization": "Bearer " + token}} if token else {{}}
    request = urllib.request.Request({GATEWAY!r} + path, headers=headers)
    try:
        return urllib.request.urlopen(request, timeout=10, context=tls).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return 503
located = status("{wire.LOCATE_ROUTE}?method=PUT&name=objects/{"0" * 64}&dispatch=" + dispatch)
print(json.dumps([located] if located == 200 else [located, status("{wire.LINK_ROUTE}")]))
"""
REFUSED = [401, 401]


@pytest.fixture
def running(kubectl):
    """A Dispatch that runs, and its one worker's pod."""
    kubectl.pool(maxWorkers=1)
    dispatch = kubectl.dispatch("run", tasks=[{"name": "a", "command": ["sleep", "600"]}])
    wait_until(lambda: kubectl.status("dp", "run").get("tasks", {}).get("running"), "the task")
    (pod,) = kubectl.workers().values()
    return dispatch, pod


def token(kubectl, pod=None, audience=wire.TOKEN_AUDIENCE):
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"] if pod else []
    return kubectl("create", "token", "default", f"--audience={audience}", *bound).strip()


def test_only_the_token_of_a_pod_that_the_operator_created_opens_the_gateway(kubectl, operator, running):
    dispatch, pod = running
    worker = pod["metadata"]["name"]

    def knock(token, program=KNOCK):
        arguments = [token, dispatch["metadata"]["uid"]]
        return json.loads(kubectl("exec", "-i", worker, "--", "python", "-c", program, stdin=arguments))

    copied = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    spec = restricted_pod(operator.worker_image(), ["sleep", "600"])
    kubectl.create({"apiVersion": "v1", "kind": "Pod", "metadata": copied | {"name": "copy"}, "spec": spec})

    assert knock(token(kubectl, worker)) == [200]
    assert knock(None) == REFUSED
    assert knock("not-a-token") == REFUSED
    assert knock(token(kubectl, worker, audience="elsewhere")) == REFUSED
    assert knock(token(kubectl)) == REFUSED
    assert knock(token(kubectl, "copy")) == REFUSED
    assert knock(token(kubectl, worker), KNOCK.replace("https:", "http:")) == [503, 503]  # no answer
    with fresh_namespace() as other:
        other.pool(minWorkers=1)
        wait_until(lambda: other.status("wp", "default").get("ready"), "a worker of another namespace")
        # 400: it is a worker, but this is no WebSocket. The Dispatch does not exist for it.
        assert knock(token(other, *other.workers())) == [404, 400]

    operator.restart()
    wait_until(lambda: 503 not in knock(None), "the Service to lead to the new operator")
    assert knock(token(kubectl, worker)) == [200]
    assert knock(token(kubectl, "copy")) == REFUSED
    assert "deletionTimestamp" not in kubectl.get("pod", "copy")["metadata"]


def test_a_worker_has_no_rights_in_the_cluster(kubectl, running):
    _, pod = running
    found = kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", "id -u; ls /var/run/secrets")
    assert found.split() == ["65532", "towline.dev"]


def test_any_user_reaches_the_gateway_and_nothing_else_in_the_operators_namespace(operator):
    def can(verb, what, *options):
        return (
            operator.kubectl.run("auth", "can-i", verb, what, *options, "--as=someone").stdout.strip()
            == "yes"
        )

    assert can("get", "services/https:towline:8443", "--subresource=proxy")
    assert not can("get", "services/https:other:8443", "--subresource=proxy")
    assert not can("get", "secrets/towline-key")
    assert not can("get", "secrets/towline-ca")


def test_the_operator_has_the_rights_that_it_needs_and_no_more(operator):
    everywhere = {
        "dispatches": {"get", "list", "watch", "create", "patch", "delete"},
        "dispatches/status": {"patch"},
        "dispatchnodes": {"get", "list", "watch", "create", "update", "delete", "deletecollection"},
        "dispatchschedules": {"get", "list", "watch"},
        "dispatchschedules/status": {"patch"},
        "dispatchtemplates": {"get", "list", "watch"},
        "dispatchtemplates/status": {"patch"},
        "workerpools": {"get", "list", "watch", "create", "delete"},
        "workerpools/status": {"patch"},
        "pods": {"get", "list", "watch", "create", "patch", "delete"},
        "events": {"list", "create", "patch"},
        "nodes": {"list", "watch"},
        "tokenreviews": {"create"},
    }
    assert operator.rights("default") == everywhere
    assert operator.rights(OPERATOR_NAMESPACE) == everywhere | {
        "leases": {"create"},
        "leases towline": {"get", "update"},
        "secrets": {"create"},
        "secrets towline-key": {"get"},
        "secrets towline-ca": {"get", "update"},
    }


def test_users_add_and_steer_nodes_but_only_the_operator_writes_their_status(kubectl):
    kubectl("create", "rolebinding", "user", "--clusterrole=towline-edit", "--user=user")
    user = kubectl.acting_as("user")
    definition = {"command": ["true"], "pool": "none"}
    node = resource("Node", "added", {"dispatch": "run", "task": "added", "definition": definition})
    forged = {"status": {"phase": "Succeeded", "result": "1"}}
    user.pool("none", maxWorkers=0)
    user.dispatch("run", open=True)

    with pytest.raises(RuntimeError, match="only the operator writes a Node's status"):
        user.create(node | forged)
    user("apply", "-f", "-", stdin=node)
    wait_until(lambda: user.status("dnode", "added"), "the Node to be taken up")
    for anyone in (user, kubectl):
        with pytest.raises(RuntimeError, match="only the operator writes a Node's status"):
            anyone.patch("dnode", "added", forged)
    with pytest.raises(RuntimeError, match="only the operator sets the labels"):
        user("label", "dnode", "added", "towline.dev/dispatch-uid-")

    user("label", "dnode", "added", "team=blue")
    user("apply", "-f", "-", stdin=node | {"spec": node["spec"] | {"priority": 3}})
    user.patch("dnode", "added", {"spec": {"cancel": True}})
    wait_until(lambda: user.status("dnode", "added")["phase"] == "Cancelled", "the task to be cancelled")
