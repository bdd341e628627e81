"""Drives a cluster as a user does, with kubectl. The cluster tests and the benchmarks share it."""

import contextlib
import json
import secrets
import subprocess
from functools import partial
from pathlib import Path

from tests import waiting

OPERATOR_NAMESPACE = "towline-system"
CHART = Path(__file__).parents[2] / "helm/towline"

wait_until = partial(waiting.wait_until, timeout=120, interval=0.3)  # each look starts a kubectl


def resource(kind, name, spec):
    return {"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class Kubectl:
    """kubectl, in one namespace."""

    def __init__(self, namespace, user=None):
        self.namespace = namespace
        self._options = ["--namespace", namespace, *([f"--as={user}"] if user else [])]

    def acting_as(self, user):
        return Kubectl(self.namespace, user)

    def run(self, *arguments, stdin=None):
        """The finished process, whatever its status. `stdin` is sent as JSON."""
        command = ["kubectl", *self._options, *map(str, arguments)]
        text = None if stdin is None else json.dumps(stdin)
        return subprocess.run(command, input=text, capture_output=True, text=True, check=False)

    def __call__(self, *arguments, stdin=None):
        """Standard output. Raises if kubectl fails."""
        done = self.run(*arguments, stdin=stdin)
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr}")
        return done.stdout

    def get(self, *arguments):
        return json.loads(self("get", *arguments, "-o", "json"))

    def items(self, *arguments):
        return self.get(*arguments)["items"]

    def create(self, manifest):
        return json.loads(self("create", "-f", "-", "-o", "json", stdin=manifest))

    def patch(self, kind, name, patch):
        self("patch", kind, name, "--type", "merge", "--patch", json.dumps(patch))

    def pool(self, name="default", **spec):
        return self.create(resource("WorkerPool", name, spec))

    def dispatch(self, name, **spec):
        return self.create(resource("Dispatch", name, spec))

    def status(self, kind, name):
        return self.get(kind, name).get("status", {})

    def finished(self, name, timeout=120):
        """The status of a Dispatch, once it has ended."""
        self("wait", "dispatch", name, "--for", "condition=Finished", "--timeout", f"{timeout}s")
        return self.status("dispatch", name)

    def nodes(self, dispatch):
        """The status of each Node of a Dispatch, by its task's name."""
        found = self.items("dnode", "--selector", f"towline.dev/dispatch={dispatch}")
        return {node["spec"]["task"]: node["status"] for node in found}

    def workers(self):
        """The worker pods, by name."""
        return {pod["metadata"]["name"]: pod for pod in self.items("pods", "--selector", "towline.dev/pool")}


@contextlib.contextmanager
def fresh_namespace():
    """A `Kubectl` in a new namespace that enforces the `restricted` Pod Security level."""
    kubectl = Kubectl(f"towline-test-{secrets.token_hex(4)}")
    metadata = {"name": kubectl.namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    kubectl.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    try:
        wait_until(lambda: kubectl.items("serviceaccounts"), "the default service account", interval=0.05)
        yield kubectl
    finally:
        # Deleting a namespace starts only after some seconds, in which its tasks would go on using the CPU.
        kubectl.run("delete", "dispatchschedules,dispatches,workerpools", "--all", "--wait=false")
        kubectl.run("delete", "namespace", kubectl.namespace, "--wait=false")


class Operator:
    """The release `towline` of a namespace."""

    def __init__(self, namespace=OPERATOR_NAMESPACE):
        self.kubectl = Kubectl(namespace)
        self.user = f"system:serviceaccount:{namespace}:towline"

    def helm(self, *arguments, values=None):
        command = [
            "helm",
            "--namespace",
            self.kubectl.namespace,
            *arguments,
            *(["-f", "-"] if values else []),
        ]
        done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"helm {arguments[0]}: {done.stderr}")
        return done.stdout

    def upgrade(self, values):
        self.helm("upgrade", "towline", CHART, "--reuse-values", "--wait", "--timeout=3m", values=values)
        self.wait_until_ready()

    def pods(self):
        return self.kubectl.items("pods", "--selector", "app.kubernetes.io/name=towline")

    def pod(self):
        """The leader's."""
        (pod,) = wait_until(lambda: _one_leader(self.pods()), "a leader")
        return pod

    def epoch(self):
        return self.kubectl.get("lease", "towline")["spec"]["leaseTransitions"]

    def rights(self, namespace):
        """The verbs that it has there beyond any user's, by resource, or by resource and name."""

        def granted(user):
            kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
            review = kind | {"spec": {"namespace": namespace}}
            answer = self.kubectl.acting_as(user)(
                "create", "--validate=false", "-f", "-", "-o", "json", stdin=review
            )
            return {
                (f"{resource} {name}".strip(), verb)
                for rule in json.loads(answer)["status"]["resourceRules"]
                for resource in rule["resources"]
                for name in rule.get("resourceNames") or [""]
                for verb in rule["verbs"]
            }

        own = granted(self.user) - granted(f"{self.user}-not")
        return {what: {verb for other, verb in own if other == what} for what, _ in own}

    def image(self):
        return self.pod()["spec"]["containers"][0]["image"]

    def worker_image(self):
        variables = {each["name"]: each.get("value") for each in self.pod()["spec"]["containers"][0]["env"]}
        return json.loads(variables["TOWLINE_WORKER_IMAGE"])["name"]

    def wait_until_ready(self):
        def is_ready(pod):
            containers = pod["status"].get("containerStatuses", ())
            return "deletionTimestamp" not in pod["metadata"] and any(each["ready"] for each in containers)

        wait_until(lambda: _one_leader(pods := self.pods()) and all(map(is_ready, pods)), "the operator")

    def restart(self):
        """Delete its pod, and wait for the next."""
        self.kubectl("delete", "pod", self.pod()["metadata"]["name"])
        self.wait_until_ready()

    @contextlib.contextmanager
    def away(self):
        self.kubectl("scale", "deployment/towline", "--replicas=0")
        try:
            wait_until(lambda: not self.pods(), "the operator to stop")
            yield
        finally:
            self.kubectl("scale", "deployment/towline", "--replicas=1")
            self.wait_until_ready()


def _one_leader(pods):
    leaders = [pod for pod in pods if "towline.dev/leader" in pod["metadata"]["labels"]]
    return leaders if len(leaders) == 1 else []


def restarts(pod):
    return pod["status"]["containerStatuses"][0]["restartCount"]


def restricted_pod(image, command, **spec):
    """The spec of a pod that runs `command` once, and passes the `restricted` level."""
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "main", "image": image, "command": command, "securityContext": context}
    return {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container], **spec}
