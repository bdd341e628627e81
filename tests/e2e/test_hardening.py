"""An upgrade, in the middle of a run, to a chart with all its guards on and the site's own certificate."""

import base64
import json
import time
from dataclasses import astuple
from types import SimpleNamespace

import pytest
from tests.e2e.faults import Load, applied
from tests.e2e.kubectl import OPERATOR_NAMESPACE, fresh_namespace, resource, restarts, wait_until
from tests.e2e.witness import Witness

from towline.protocol import tls
from towline_operator.kube import certificates

HOST = f"towline.{OPERATOR_NAMESPACE}.svc"
TASK = {"name": "t", "command": ["true"]}
SHOW_CERTIFICATE = f"import ssl; print(ssl.get_server_certificate(({HOST!r}, 8443)), end='')"


def tls_secret():
    identity = certificates.issue(certificates.new_authority(time.time()), HOST, time.time())
    data = dict(zip(("tls.crt", "tls.key", "ca.crt"), astuple(identity), strict=True))
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "site-tls"}, "stringData": data}


@pytest.fixture(scope="module")
def kubectl():
    with fresh_namespace() as shared:
        yield shared


@pytest.fixture(scope="module")
def site(kubectl, operator, chart_values):
    witness = Witness(kubectl, operator.image())
    load = Load(kubectl, witness, slots=3).under_way()
    this_namespace = {"matchLabels": {"kubernetes.io/metadata.name": kubectl.namespace}}
    values = {
        "tls": {"existingSecret": "site-tls"},
        "policies": {"approvedPools": {"enabled": True, "namespaceSelector": this_namespace}},
        "networkPolicy": {"enabled": True, "apiServer": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]},
        "tracing": {"endpoint": witness.url},
        "logLevel": "DEBUG",
    }
    with applied(operator.kubectl, tls_secret()), chart_values(values):
        kubectl("create", "rolebinding", "user", "--clusterrole=towline-edit", "--user=user")
        kubectl("create", "rolebinding", "keeper", "--clusterrole=towline-approve", "--user=keeper")
        yield SimpleNamespace(
            witness=witness, load=load, user=kubectl.acting_as("user"), keeper=kubectl.acting_as("keeper")
        )


def test_a_run_outlasts_an_upgrade_and_two_changes_of_the_certificate_authority(
    kubectl, operator, site, succeed
):
    def in_worker(*command):
        return kubectl.run("exec", worker, "--", *command).stdout

    assert kubectl.status("dispatch", "run")["phase"] == "Running"
    worker, before = site.load.under_way().worker()["metadata"]["name"], operator.pod()
    renewed = tls_secret()
    operator.kubectl.patch("secret", "site-tls", renewed)
    certificate, authority = renewed["stringData"]["tls.crt"], renewed["stringData"]["ca.crt"]
    wait_until(
        lambda: in_worker("python", "-c", SHOW_CERTIFICATE) == certificate, "the new certificate", interval=2
    )
    wait_until(
        lambda: in_worker("sh", "-c", f"cat ${tls.CA_FILE_VARIABLE}") == authority,
        "the old authority to go",
    )

    kubectl.dispatch("loud", tasks=[{"name": "t", "call": "builtins:print", "args": ["over TLS"]}])
    assert kubectl.finished("loud")["phase"] == "Succeeded"
    assert succeed("logs", "loud", "t") == "over TLS\n"
    site.witness.open_gate()
    site.load.check()
    assert list(kubectl.workers()) == [worker]
    assert (operator.pod()["metadata"]["uid"], restarts(operator.pod())) == (before["metadata"]["uid"], 0)


def test_only_those_who_may_approve_pools_can_write_them(site):
    attempts = [
        lambda who: who.pool("gpus", maxWorkers=1),
        lambda who: who.patch("workerpool", "gpus", {"spec": {"maxWorkers": 2}}),
        lambda who: who("scale", "workerpool/gpus", "--replicas=0"),
        lambda who: who("delete", "workerpool", "gpus"),
    ]
    for attempt in attempts:
        with pytest.raises(RuntimeError, match="you lack the right to approve workerpools"):
            attempt(site.user)
        attempt(site.keeper)


def test_neither_a_dispatch_nor_a_child_that_a_task_returns_can_bring_its_own_pool(site):
    with pytest.raises(RuntimeError, match=r"remove spec\.workers"):
        site.user.dispatch("own", tasks=[TASK], workers={"maxWorkers": 1})
    own = {"cron": "@yearly", "dispatch": {"tasks": [TASK], "workers": {"maxWorkers": 1}}}
    with pytest.raises(RuntimeError, match=r"remove spec\.dispatch\.workers"):
        site.user.create(resource("DispatchSchedule", "own", own))
    site.user.create(resource("DispatchSchedule", "plain", own | {"dispatch": {"tasks": [TASK]}}))

    child = resource("Dispatch", "child", {"tasks": [TASK], "workers": {"maxWorkers": 1}})
    source = f"def grow():\n    return {child!r}\n"
    site.user.dispatch("parent", source=source, tasks=[{"name": "grow", "call": "grow"}])
    status = site.user.finished("parent")
    assert status["phase"] == "Failed"
    assert "remove spec.workers" in status["message"]


def test_a_secret_that_a_task_spills_is_in_no_status_event_span_or_log(kubectl, operator, site, succeed):
    value = "the-value-of-the-secret"
    kubectl("create", "secret", "generic", "api", f"--from-literal=token={value}")
    site.keeper.pool("trusted", maxWorkers=1, secrets=["api"])
    source = (
        "import os\ndef spill():\n    print('it is', os.environ['T'])\n    raise KeyError(os.environ['T'])\n"
    )
    tasks = [
        {"name": "raises", "call": "spill"},
        {"name": "exits", "command": ["sh", "-c", 'echo "it is $T" >&2; exit 3']},
        {"name": "echoes", "command": ["sh", "-c", 'echo "it is $T"']},
    ]
    defaults = {"pool": "trusted", "env": {"T": {"$secret": {"name": "api", "key": "token"}}}}
    site.user.dispatch("spills", source=source, tasks=tasks, defaults=defaults)
    assert kubectl.finished("spills")["tasks"]["failed"] == 2
    wait_until(lambda: "spills" in {span["name"] for span in site.witness.seen("spans")}, "the root span")

    recorded = kubectl("get", "dispatches,dispatchnodes,workerpools,pods,events", "-o", "json")
    spans, output = json.dumps(site.witness.seen("exports")), succeed("logs", "spills")
    assert "KeyError" in recorded and "KeyError" in spans and "it is" in output
    logs = operator.kubectl("logs", "service/towline") + kubectl(
        "logs", "-l", "towline.dev/pool", "--tail=-1"
    )
    for text in (recorded, spans, output, logs):
        assert value not in text and base64.b64encode(value.encode()).decode() not in text
