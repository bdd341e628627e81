"""Drives a cluster as a user does, with kubectl. The cluster tests and the benchmarks share it."""

import contextlib
import json
import secrets
import subprocess
import time

OPERATOR_NAMESPACE = "towline-system"


def wait_until(condition, what="the condition", timeout=120, interval=0.3):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value


def resource(kind, name, spec):
    return {"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


class Kubectl:
    """kubectl, in one namespace."""

    def __init__(self, namespace):
        self.namespace = namespace

    def run(self, *arguments, stdin=None):
        """The finished process, whatever its status. `stdin` is sent as JSON."""
        command = ["kubectl", "--namespace", self.namespace, *map(str, arguments)]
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
        kubectl.run("delete", "dispatches,workerpools", "--all", "--wait=false")
        kubectl.run("delete", "namespace", kubectl.namespace, "--wait=false")


class Operator:
    """The installed operator."""

    def __init__(self):
        self.kubectl = Kubectl(OPERATOR_NAMESPACE)

    def pod(self):
        (pod,) = self.kubectl.items("pods", "--selector", "app.kubernetes.io/name=towline")
        return pod

    def image(self):
        return self.pod()["spec"]["containers"][0]["image"]

    def worker_image(self):
        variables = {each["name"]: each.get("value") for each in self.pod()["spec"]["containers"][0]["env"]}
        return json.loads(variables["TOWLINE_WORKER_IMAGE"])["name"]

    def wait_until_ready(self):
        def ready():
            pods = self.kubectl.items("pods", "--selector", "app.kubernetes.io/name=towline")
            if len(pods) != 1 or "deletionTimestamp" in pods[0]["metadata"]:
                return False
            return any(container["ready"] for container in pods[0]["status"].get("containerStatuses", ()))

        wait_until(ready, "the operator")

    def restart(self):
        """Delete its pod, and wait for the next."""
        self.kubectl("delete", "pod", self.pod()["metadata"]["name"])
        self.wait_until_ready()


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
