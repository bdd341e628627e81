"""Who gets past the gateway: workers that the operator created, and clients that can read a Dispatch."""

import json

import pytest
from tests.e2e.kubectl import OPERATOR_NAMESPACE, restricted_pod, wait_until

from towline import wire

GATEWAY = f"http://towline.{OPERATOR_NAMESPACE}.svc:8080"

# Asks where an object is, as a worker does, and tries the link too if that is refused.
KNOCK = f"""
import json, sys, urllib.error, urllib.request
token, dispatch = json.load(sys.stdin)
def status(path):
    headers = {{"Authorization": "Bearer " + token}} if token else {{}}
    request = urllib.request.Request({GATEWAY!r} + path, headers=headers)
    try:
        return urllib.request.urlopen(request, timeout=10).status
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

    def knock(token):
        arguments = [token, dispatch["metadata"]["uid"]]
        return json.loads(kubectl("exec", "-i", worker, "--", "python", "-c", KNOCK, stdin=arguments))

    copied = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    spec = restricted_pod(operator.worker_image(), ["sleep", "600"])
    kubectl.create({"apiVersion": "v1", "kind": "Pod", "metadata": copied | {"name": "copy"}, "spec": spec})

    assert knock(token(kubectl, worker)) == [200]
    assert knock(None) == REFUSED
    assert knock("not-a-token") == REFUSED
    assert knock(token(kubectl, worker, audience="elsewhere")) == REFUSED
    assert knock(token(kubectl)) == REFUSED
    assert knock(token(kubectl, "copy")) == REFUSED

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

    assert can("get", "services/towline:8080", "--subresource=proxy")
    assert not can("get", "services/other:8080", "--subresource=proxy")
    assert not can("get", "secrets/towline-key")
