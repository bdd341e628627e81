"""What only real hosts, pods and cgroups can show of placement."""

import json

import pytest
from tests.e2e.kubectl import wait_until

WHERE = "def where(task_metadata):\n    return task_metadata['host']\n"

PREPARE = """
import json, socket, urllib.request

def prepare(url):
    urllib.request.urlopen(url, json.dumps({"pod": socket.gethostname()}).encode()).close()
"""

GANG = """
import socket, time

def member(task_metadata):
    ip, _, port = task_metadata["leader_address"].rpartition(":")
    address = ip, int(port)
    if task_metadata["rank"] == 0:
        with socket.create_server(address) as server:
            return [task_metadata["host"], server.accept()[0].makefile().read()]
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.1)
    with link:
        link.sendall(task_metadata["host"].encode())
"""


@pytest.fixture
def hosts(kubectl):
    found = sorted(
        host["metadata"]["name"] for host in kubectl.items("nodes") if not host["spec"].get("taints")
    )
    if len(found) < 2:
        pytest.skip("this needs two hosts that take pods")
    return found


def result(kubectl, name):
    status = kubectl.finished(name)
    assert status["phase"] == "Succeeded", status.get("message")
    return json.loads(status["result"])


def test_a_setup_step_and_a_task_each_run_once_on_every_host(kubectl, witness, hosts):
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"towline.dev/pool": "default"}},
    }
    workers = len(hosts) + 1
    kubectl.pool(
        minWorkers=workers,
        maxWorkers=workers,
        template={"spec": {"topologySpreadConstraints": [spread]}},
        source=PREPARE,
        setup=[
            {"call": "prepare", "args": [f"{witness.url}/seen/{per}"], "per": per}
            for per in ("host", "worker")
        ],
    )
    kubectl.dispatch("each", source=WHERE, tasks=[{"name": "where", "call": "where", "runOn": "everyHost"}])
    assert sorted(result(kubectl, "each")) == hosts

    prepared, pods = witness.wait_for(workers, "worker"), kubectl.workers()
    assert sorted(each["pod"] for each in prepared) == sorted(pods)
    assert sorted(pods[each["pod"]]["spec"]["nodeName"] for each in witness.seen("host")) == hosts


def test_a_gang_spread_over_hosts_talks_to_its_leader(kubectl, hosts):
    gang = {"name": "gang", "call": "member", "gang": {"size": 2, "spread": "host"}}
    kubectl.dispatch("gang", source=GANG, tasks=[gang])
    (leader, heard), _ = result(kubectl, "gang")
    assert leader != heard
    assert {leader, heard} <= set(hosts)


def test_only_a_worker_on_the_required_host_steals(kubectl, witness, hosts):
    here, elsewhere = hosts[:2]
    placement = {"required": {"labels": {"kubernetes.io/hostname": here}}}
    tasks = [{"name": f"t{n}", "call": "hold", "placement": placement} for n in range(2)]
    kubectl.pool(maxWorkers=2, idleTimeout="1h")
    other = {"name": "other", "call": "hold", "placement": {"required": {"hosts": [elsewhere]}}}
    kubectl.dispatch("busy", source=witness.source, tasks=[other])
    witness.wait_for(1)
    kubectl.dispatch("bound", source=witness.source, tasks=tasks)
    holder = witness.wait_for(2)[1]["worker"]

    kubectl("delete", "dispatch", "busy")  # its worker, on the wrong host, is now idle
    thief = witness.wait_for(3)[2]

    pods = kubectl.workers()
    assert pods[holder]["spec"]["nodeName"] == pods[thief["worker"]]["spec"]["nodeName"] == here
    steals = wait_until(lambda: kubectl.nodes("bound").get(thief["task_name"], {}).get("steals"), "the steal")
    assert [(steal["from"], steal["to"]) for steal in steals] == [(holder, thief["worker"])]


def test_an_isolated_task_gets_a_pod_of_its_own_with_its_resources(kubectl, witness):
    task = {
        "name": "Big Task",
        "call": "hold",
        "isolation": "pod",
        "resources": {"cpu": 0.25, "memory": "300Mi"},
    }
    kubectl.dispatch("own", source=witness.source, tasks=[task])
    name = witness.wait_for(1)[0]["worker"]

    assert name.startswith("big-task-")
    wanted = {"cpu": "250m", "memory": "300Mi"}
    assert kubectl.get("pod", name)["spec"]["containers"][0]["resources"] == {
        "requests": wanted,
        "limits": wanted,
    }
    shared_memory = kubectl("exec", name, "--", "df", "--output=size", "-BM", "/dev/shm")
    assert shared_memory.split()[-1] == "300M"

    witness.open_gate()
    assert result(kubectl, "own") == "Big Task"
    wait_until(lambda: not kubectl.workers(), "its pod to go")


@pytest.mark.parametrize(
    "growth", [{}, {"memoryGrowth": {"factor": 4, "max": "1Gi"}}], ids=["fixed", "growing"]
)
def test_a_task_killed_for_memory_is_reported_as_that_or_given_more(kubectl, growth):
    task = {"name": "hog", "call": "hog", "isolation": "pod", "resources": {"memory": "200Mi", **growth}}
    kubectl.dispatch("hog", source="def hog():\n    return len(b'x' * (400 << 20))\n", tasks=[task])
    status, node = kubectl.finished("hog"), kubectl.nodes("hog")["hog"]
    if growth:
        assert (status["result"], node["attempt"], node["memory"]) == (str(400 << 20), 2, "800Mi")
    else:
        assert (status["phase"], node["error"]["reason"]) == ("Failed", "OutOfMemory")
