"""Losing the operator loses nothing, and losing a worker costs only what it held."""

import collections
import json
import os
import subprocess
from pathlib import Path

import pytest
from tests.e2e.kubectl import wait_until

TESTCLUSTER = Path(__file__).with_name("testcluster")
own_cluster = pytest.mark.skipif(
    "OPERATOR_IMAGE" in os.environ, reason="only the test cluster's processes can be killed"
)

DRAW = """
import threading, towline

def draw(task_metadata):
    tickets = towline.counter("tickets")
    drawn = [tickets.next()]
    held = threading.Thread(target=hold, args=[task_metadata])
    held.start()
    while held.is_alive():
        drawn.append(tickets.next())
        held.join(0.1)
    return [*drawn, tickets.next()]
"""


def epoch(operator):
    return operator.kubectl.get("lease", "towline")["spec"]["leaseTransitions"]


def chains(width, length, seconds):
    return [
        {
            "name": f"t{n}",
            "call": "work",
            "args": [seconds],
            "dependsOn": [f"t{n - width}"] if n >= width else [],
        }
        for n in range(width * length)
    ]


@pytest.mark.parametrize("how", [[], ["--force", "--grace-period=0"]], ids=["gracefully", "by force"])
def test_deleting_the_operator_loses_no_result_and_starts_no_task_twice(kubectl, witness, operator, how):
    tasks = [
        *chains(width=6, length=15, seconds=0.2),
        {"name": "items", "call": "work", "args": [0.2], "forEach": {"range": 30}},
        {"name": "held", "call": "hold", "priority": 1},
    ]
    kubectl.pool(minWorkers=2, maxWorkers=2, slots=2)
    kubectl.dispatch(
        "run", source=witness.source, tasks=tasks, result=[{"$from": task["name"]} for task in tasks]
    )
    witness.wait_for(15, "ends")
    before, key = epoch(operator), kubectl.status("dp", "run")["access"]["key"]
    workers = kubectl.workers().keys()

    operator.kubectl("delete", "pod", operator.pod()["metadata"]["name"], *how)
    assert len(witness.seen("ends")) < 120, "the run ended too soon to test anything"
    witness.open_gate()  # so that a task ends while no operator is there
    status = kubectl.finished("run")

    assert json.loads(status["result"]) == [*(f"t{n}" for n in range(90)), ["items"] * 30, "held"]
    starts = collections.Counter((start["task_name"], start["index"]) for start in witness.seen("starts"))
    assert (len(starts), set(starts.values())) == (121, {1})
    assert kubectl.workers().keys() == workers
    assert epoch(operator) > before
    assert status["access"]["key"] == key
    operator.wait_until_ready()


def test_deleting_a_worker_reruns_only_what_it_held(kubectl, witness):
    early = [{"name": f"early{n}", "call": "work", "args": [0]} for n in range(6)]
    held = [
        {"name": f"held{n}", "call": "hold", "dependsOn": [task["name"] for task in early]} for n in range(6)
    ]
    kubectl.pool(maxWorkers=2, template={"spec": {"terminationGracePeriodSeconds": 1}})
    kubectl.dispatch("run", source=witness.source, tasks=early + held)
    victim = witness.wait_for(8)[-1]

    kubectl("delete", "pod", victim["worker"])
    witness.open_gate()
    assert kubectl.finished("run")["phase"] == "Succeeded"

    starts = collections.Counter(start["task_name"] for start in witness.seen("starts"))
    assert starts == {task["name"]: 1 for task in early + held} | {victim["task_name"]: 2}
    losses = {task: node["losses"] for task, node in kubectl.nodes("run").items() if node.get("losses")}
    assert losses == {victim["task_name"]: 1}


def test_a_dispatch_deleted_while_no_operator_runs_is_stopped_afterwards(kubectl, witness, operator):
    kubectl.pool(maxWorkers=1)
    kubectl.dispatch("first", source=witness.source, tasks=[{"name": "first", "call": "hold"}])
    worker = witness.wait_for(1)[0]["worker"]

    operator.kubectl("scale", "deployment/towline", "--replicas=0")
    try:
        wait_until(lambda: not operator.kubectl.items("pods"), "the operator to stop")
        assert operator.kubectl.get("lease", "towline")["spec"]["holderIdentity"] == ""
        kubectl("delete", "dispatch", "first")
        kubectl.dispatch("second", tasks=[{"name": "second", "command": ["true"]}])
    finally:
        operator.kubectl("scale", "deployment/towline", "--replicas=1")

    assert kubectl.finished("second")["phase"] == "Succeeded"
    assert kubectl.nodes("second")["second"]["worker"] == worker
    operator.wait_until_ready()


def test_an_operator_that_loses_its_lease_exits_and_its_pod_takes_a_later_epoch(operator):
    def restarts():
        return operator.pod()["status"]["containerStatuses"][0]["restartCount"]

    before, restarted = epoch(operator), restarts()
    operator.kubectl.patch("lease", "towline", {"spec": {"leaseTransitions": before + 5}})

    wait_until(lambda: restarts() > restarted, "the container to start again")
    wait_until(lambda: epoch(operator) == before + 6, "the next epoch")
    operator.wait_until_ready()


@own_cluster
def test_a_counter_repeats_nothing_and_elects_one_leader_across_a_killed_operator(kubectl, witness, operator):
    kubectl.pool(minWorkers=2, maxWorkers=2, slots=2)
    task = {"name": "draw", "call": "draw", "forEach": {"range": 8}}  # four start only after the kill
    kubectl.dispatch("run", source=witness.source + DRAW, tasks=[task])
    witness.wait_for(4)

    before, pod = epoch(operator), operator.pod()
    host, container = pod["spec"]["nodeName"], pod["status"]["containerStatuses"][0]["containerID"]
    subprocess.run(
        [TESTCLUSTER, "kill-container", host.removeprefix("node"), container.rpartition("/")[2]], check=True
    )
    wait_until(lambda: epoch(operator) > before, "the next operator")
    witness.open_gate()

    drawn = [value for item in json.loads(kubectl.finished("run")["result"]) for value in item]
    assert len(set(drawn)) == len(drawn) >= 16
    assert drawn.count(0) == 1
    assert len(witness.seen("starts")) == 8
    operator.wait_until_ready()
    assert operator.pod()["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 137
    operator.restart()  # or the kubelet would back off before the next test's restart


@own_cluster
def test_killing_the_api_server_loses_no_result_and_starts_no_task_twice(kubectl, witness):
    tasks = chains(width=4, length=25, seconds=0.1)
    kubectl.pool(minWorkers=2, maxWorkers=2, slots=2)
    kubectl.dispatch("run", source=witness.source, tasks=tasks)
    assert len(witness.wait_for(10, "ends")) < len(tasks)

    subprocess.run([TESTCLUSTER, "restart-api"], check=True)
    wait_until(lambda: "Succeeded" in kubectl.run("get", "dispatch", "run").stdout, "the run")

    starts = collections.Counter(start["task_name"] for start in witness.seen("starts"))
    assert starts == {task["name"]: 1 for task in tasks}
    assert {task: json.loads(node["result"]) for task, node in kubectl.nodes("run").items()} == {
        n: n for n in starts
    }
