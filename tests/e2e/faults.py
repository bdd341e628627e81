"""Ways to hurt the test cluster, and a load that tells whether the promise was kept meanwhile."""

import collections
import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
from tests.e2e.kubectl import resource, wait_until

TESTCLUSTER = Path(__file__).with_name("testcluster")
own_cluster = pytest.mark.skipif(
    "OPERATOR_IMAGE" in os.environ, reason="it needs the processes and the network of the test cluster"
)

_STEPS = 40


def control(*arguments):
    subprocess.run([TESTCLUSTER, *arguments], check=True)


def send_signal(pod, name):
    host, container = pod["spec"]["nodeName"], pod["status"]["containerStatuses"][0]["containerID"]
    control("signal-container", host.removeprefix("node"), container.rpartition("/")[2], name)


@contextlib.contextmanager
def frozen(pod):
    send_signal(pod, "STOP")
    try:
        yield
    finally:
        send_signal(pod, "CONT")


@contextlib.contextmanager
def tainted(kubectl, host, key="example.com/closed"):
    """Keeps new pods off a host. Unlike a cordon, the default taint retires no worker."""
    kubectl("taint", "node", host, f"{key}:NoSchedule")
    try:
        yield
    finally:
        kubectl("taint", "node", host, f"{key}-")


@contextlib.contextmanager
def applied(kubectl, *objects):
    """For objects that would outlive the test's namespace."""
    manifest = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("create", "-f", "-", stdin=manifest)
    try:
        yield
    finally:
        kubectl("delete", "-f", "-", stdin=manifest)


class Load:
    """A Dispatch on one worker: a long task, beside a chain that slows down, and so lasts minutes.

    Both hurry to their end once the witness's gate is open. Each task reports its own start.
    """

    def __init__(self, kubectl, witness, name="run", pool="default", slots=2, **pod):
        self.kubectl, self.name, self._witness = kubectl, name, witness
        template = {"spec": {"terminationGracePeriodSeconds": 1, **pod}}
        spec = {"maxWorkers": 1, "slots": slots, "prefetch": 0, "template": template}
        kubectl("apply", "-f", "-", stdin=resource("WorkerPool", pool, spec))
        steps = [
            {
                "name": f"step{n}",
                "call": "hold",
                "kwargs": {"at_most": 0.2 * n},
                "dependsOn": [f"step{n - 1}"][:n],
            }
            for n in range(_STEPS)
        ]
        tasks = [{"name": "long", "call": "hold"}, *steps]
        self._tasks = [task["name"] for task in tasks]
        result = [{"$from": task} for task in self._tasks]
        dispatch = kubectl.dispatch(
            name, source=witness.source, tasks=tasks, defaults={"pool": pool}, result=result
        )
        self.uid = dispatch["metadata"]["uid"]

    def starts(self, kind="starts"):
        return [each for each in self._witness.seen(kind) if each["dispatch_id"] == self.uid]

    def under_way(self):
        """Wait until the long task has started, and two more steps."""
        enough = len(self.starts()) + 3
        wait_until(lambda: len(self.starts()) >= enough, f"{self.kubectl.namespace}/{self.name} to move")
        return self

    def worker(self):
        """The pod of the latest start."""
        return self.kubectl.get("pod", self.starts()[-1]["worker"])

    def check(self, lost=None):
        """Every result is there, and only what the worker `lost` was running has started twice."""
        status = self.kubectl.finished(self.name)
        assert status["phase"] == "Succeeded", status.get("message")
        assert json.loads(status["result"]) == self._tasks
        workers = collections.defaultdict(list)
        for start in self.starts():
            workers[start["task_name"]].append(start["worker"])
        assert workers.keys() == set(self._tasks)
        repeated = {task: ran_on for task, ran_on in workers.items() if len(ran_on) > 1}
        if lost is None:
            assert repeated == {}
        else:
            assert "long" in repeated and len(repeated) <= 2, repeated
            assert all(
                len(on) == 2 and on[0] == lost["metadata"]["name"] != on[1] for on in repeated.values()
            )
        recorded = {task: node["worker"] for task, node in self.kubectl.nodes(self.name).items()}
        assert recorded == {task: ran_on[-1] for task, ran_on in workers.items()}
