"""`towline doctor` against a stand-in API server, with faults that are slow to stage on a real one."""

import copy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from typer.testing import CliRunner

from towline.cli.app import app
from towline.client import api
from towline.resources import crds
from towline.version import VERSION

HOME = "/api/v1/namespaces/towline-system"
DEPLOYMENTS, PODS, CLAIM = (
    "/apis/apps/v1/deployments",
    f"{HOME}/pods",
    f"{HOME}/persistentvolumeclaims/towline",
)
GATEWAY = f"{HOME}/services/https:towline:8443/proxy/healthz"
CLIENTS = "/apis/rbac.authorization.k8s.io/v1/namespaces/towline-system/rolebindings/towline-client"
GROUP = "/apis/towline.dev/v1alpha1"
POOLS, DISPATCHES = f"{GROUP}/namespaces/lab/workerpools", f"{GROUP}/namespaces/lab/dispatches"
SCHEDULES = f"{GROUP}/namespaces/lab/dispatchschedules"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}.towline.dev"
POLICY = "/apis/admissionregistration.k8s.io/v1/validatingadmission{}/{}.towline.dev"
OWN_REVIEW = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
REVIEW = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def listed(*items):
    return {"metadata": {}, "items": items}


def deployment(namespace="towline-system", served=(), default_pool="{}", conditions=()):
    settings = {"TOWLINE_NAMESPACES": json.dumps(served), "TOWLINE_DEFAULT_POOL": default_pool}
    spec = {
        "serviceAccountName": "towline",
        "containers": [
            {"env": [{"name": name, "value": value} for name, value in settings.items() if value]}
        ],
        "volumes": [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "towline"}}],
    }
    return {
        "metadata": {"name": "towline", "namespace": namespace, "labels": {}},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": {"spec": spec}},
        "status": {"conditions": conditions},
    }


def pod(conditions=(), **container):
    status = {
        "phase": "Running",
        "conditions": conditions,
        "containerStatuses": [{"image": "i:1"} | container],
    }
    return listed({"metadata": {"name": "towline-1"}, "status": status})


def pool(message):
    return listed({"metadata": {"name": "gpu"}, "status": {"message": message}})


def schedule(**status):
    return listed({"metadata": {"name": "nightly"}, "status": status})


def older(kind):
    definition = copy.deepcopy(SOUND[CRD.format(kind)])
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["tasks"]["items"]["properties"]["priority"]
    return definition


READY = [{"type": "Ready", "status": "True"}]
OOM = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
SOUND = {
    "/version": {"gitVersion": "v1.34.1+k3s1"},
    GROUP: {"resources": [{"name": kind.plural} for kind in crds.KINDS]},
    **{CRD.format(kind.plural): crds.definition(kind) for kind in crds.KINDS},
    **{
        POLICY.format(ending, name): {}
        for ending in ("policies", "policybindings")
        for name in ("tasks", "approvals")
    },
    "/api/v1/namespaces/lab": {"status": {"phase": "Active"}},
    DEPLOYMENTS: listed(deployment()),
    CLAIM: {"status": {"phase": "Bound", "capacity": {"storage": "10Gi"}}},
    PODS: pod(READY),
    GATEWAY: {"version": VERSION},
    CLIENTS: {"subjects": [{"kind": "Group", "name": "system:authenticated"}]},
    OWN_REVIEW: {"status": {"allowed": True}},
    REVIEW: {"status": {"allowed": True}},
    POOLS: listed(),
    DISPATCHES: listed(),
    SCHEDULES: listed(),
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.routes.get(urlsplit(self.path).path, 404)
        status, body = (reply, {"message": "refused"}) if isinstance(reply, int) else (200, reply)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Runs it on a sound cluster with these answers changed. A number stands for a refusal."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "lab"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(api, "TRIES", 1)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def examine(changes, *arguments):
        server.routes = SOUND | changes
        return CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)

    yield examine
    server.shutdown()
    server.server_close()


def unwell(done):
    return [each for each in json.loads(done.stdout) if each["verdict"] != "ok"]


def test_a_sound_installation_passes_every_check(doctor):
    done = doctor({})
    assert (done.exit_code, {line.split()[0] for line in done.stdout.splitlines()}) == (0, {"ok"})


QUOTA = [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]
UNSCHEDULED = [{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}]
CRASH = {"terminated": {"exitCode": 1, "message": "TOWLINE_STORE_URL: bad"}}
UNSEEN = {"metadata": {"name": "old", "creationTimestamp": "2020-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("changes", "said", "fix"),
    [
        ({"/version": 503}, "refused", "kubectl get --raw /version"),
        ({"/version": {"gitVersion": "v1.9.0"}}, "too old", "1.30 or later"),
        ({GROUP: 404}, "no dispatches, dispatchnodes", "helm install"),
        ({"/api/v1/namespaces/lab": {"status": {"phase": "Terminating"}}}, "being deleted", "another"),
        ({DEPLOYMENTS: listed()}, "no operator is installed", "helm install"),
        ({DEPLOYMENTS: listed(deployment(served=["a"]))}, "only a", "namespaces={a,lab}"),
        ({DEPLOYMENTS: listed(deployment(), deployment("b", ["lab"]))}, "b/towline all serve", "all but one"),
        ({CLAIM: 404}, "does not exist", "existingClaim"),
        ({CLAIM: {"spec": {}, "status": {"phase": "Pending"}}}, "no default StorageClass", "storageClass="),
        ({DEPLOYMENTS: listed(deployment(conditions=QUOTA)), PODS: listed()}, "exceeded quota", "quota"),
        ({PODS: pod(UNSCHEDULED)}, "Insufficient cpu", "make room"),
        ({PODS: pod(state={"waiting": {"reason": "ImagePullBackOff"}})}, "image i:1", "image.repository"),
        ({PODS: pod(state={"waiting": {"reason": "CreateContainerConfigError"}})}, "cannot start", "create"),
        ({PODS: pod(lastState=OOM)}, "for its memory", "resources.limits.memory"),
        ({PODS: pod(lastState=CRASH)}, "TOWLINE_STORE_URL: bad", "logs --previous towline-1"),
        ({PODS: pod()}, "not ready", "describe pod"),
        ({GATEWAY: 403}, "may not reach", "rbac.clients"),
        ({GATEWAY: 503}, "does not reach the operator", "networkPolicy.apiServer"),
        ({REVIEW: {"status": {"allowed": False}}}, "lost its rights", "helm upgrade towline"),
        ({OWN_REVIEW: {"status": {"allowed": False}}}, "may not create dispatches", "towline-edit"),
        ({POOLS: pool("w-1: Unschedulable: Insufficient nvidia.com/gpu")}, "of gpu", "add hosts"),
        ({POOLS: pool('w-1: FailedMount: secret "key" not found')}, "FailedMount", "create what it names"),
        ({POOLS: pool("images-worker-1: Unschedulable: Insufficient cpu")}, "of gpu", "add hosts"),
        ({POOLS: pool('w-1: FailedMount: secret "image-key" not found')}, "of gpu", "create what it names"),
        ({POOLS: pool("w-1: its setup failed: fetch-image: not found")}, "of gpu", "setup step"),
        ({DISPATCHES: listed(UNSEEN)}, "taken up old", "has lab"),
        ({SCHEDULES: schedule(phase="Invalid", message="bad hour")}, "bad hour", "correct it"),
        ({SCHEDULES: schedule(nextTime="2020-01-01T02:30:00+01:00")}, "was due at 2020", "an operator runs"),
    ],
)
@pytest.mark.slow
def test_a_fault_is_one_problem_with_its_fix(doctor, changes, said, fix):
    done = doctor(changes, "-o", "json")
    (found,) = unwell(done)
    assert (done.exit_code, found["verdict"]) == (1, "problem")
    assert said in found["message"] and fix in found["fix"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({CRD.format("dispatches"): older("dispatches")}, "Dispatch.spec.tasks.priority"),
        ({POLICY.format("policybindings", "tasks"): 404}, "tasks.towline.dev"),
        ({POLICY.format("policies", "approvals"): 404}, "approvals.towline.dev"),
        ({GATEWAY: {"version": "0.0.1"}}, "is Towline 0.0.1"),
        ({"/version": {"gitVersion": "v1.34.1-gke.100"}}, "anyone with a Google account"),
        ({PODS: pod(READY, lastState=OOM)}, "for its memory"),
        ({DEPLOYMENTS: listed(deployment(default_pool=None))}, "no default pool"),
    ],
)
@pytest.mark.slow
def test_what_still_works_is_only_a_warning(doctor, changes, said):
    done = doctor(changes, "-o", "json")
    (found,) = unwell(done)
    assert (done.exit_code, found["verdict"]) == (0, "warning")
    assert said in found["message"]


def test_named_clients_are_sound_on_gke(doctor):
    named = {"subjects": [{"kind": "Group", "name": "team"}]}
    assert not unwell(doctor({"/version": {"gitVersion": "v1.34.1-gke.100"}, CLIENTS: named}, "-o", "json"))


def test_what_the_caller_may_not_see_is_skipped_but_a_refused_trial_is_a_problem(doctor):
    hidden = dict.fromkeys(
        (DEPLOYMENTS, "/apis/apps/v1/namespaces/towline-system/deployments", DISPATCHES), 403
    )
    assert doctor(hidden).exit_code == 0
    found = unwell(doctor(hidden, "--run", "-o", "json"))
    assert [(each["check"], each["verdict"]) for each in found] == [
        ("release", "skipped"),
        ("runs", "skipped"),
        ("trial", "problem"),
    ]


def test_a_message_from_the_cluster_cannot_steer_the_terminal(doctor):
    assert "\\x1b[2J\\nok" in doctor({POOLS: pool("\x1b[2J\nok")}).stdout
