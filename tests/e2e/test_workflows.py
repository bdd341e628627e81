"""Workflows from `kubectl apply` to their result, or to a message that says what is wrong."""

import collections
import json
from pathlib import Path

import pytest
from benchmarks import wfformat
from tests.e2e.kubectl import wait_until

SQUARES = Path(__file__).parents[2] / "examples" / "squares.yaml"
MONTAGE = wfformat.INSTANCES / "montage-chameleon-2mass-05d-001.json.gz"


def test_the_example_gives_14_with_kubectl_alone_and_with_no_cluster(kubectl, towline):
    kubectl("apply", "-f", SQUARES)
    kubectl("wait", "dispatch/squares", "--for", "condition=Succeeded", "--timeout", "120s")

    assert kubectl.status("dispatch", "squares")["result"] == "14"
    assert kubectl("get", "dp", "squares", "--no-headers").split()[:3] == ["squares", "Succeeded", "3/3"]
    results = {task: status["phase"] for task, status in kubectl.nodes("squares").items()}
    assert results == dict.fromkeys(["numbers", "squares", "total"], "Succeeded")
    assert json.loads(towline("run", SQUARES).stdout) == 14


@pytest.mark.skipif(not MONTAGE.exists(), reason=f"the recorded workflow {MONTAGE} is absent")
def test_montage_runs_each_task_once_and_in_order_from_zero_workers_and_back(kubectl, witness):
    steps = wfformat.scaled(wfformat.read(MONTAGE), seconds=10, slots=16)
    manifest = wfformat.dispatch("montage", steps)
    manifest["spec"]["source"] = witness.source + "\nreplay = work\n"
    kubectl.pool(slots=4, maxWorkers=4, idleTimeout="3s")
    assert not kubectl.workers()

    kubectl.create(manifest)
    assert kubectl.finished("montage", timeout=240)["phase"] == "Succeeded"

    starts = witness.seen("starts")
    assert (len(steps), sum(len(step.parents) for step in steps)) == (1738, 4698)
    assert collections.Counter(start["task_name"] for start in starts) == {step.name: 1 for step in steps}
    started = {start["task_name"]: start["at"] for start in starts}
    ended = {end["task_name"]: end["at"] for end in witness.seen("ends")}
    assert [step.name for step in steps if any(started[step.name] < ended[p] for p in step.parents)] == []
    assert len({start["worker"] for start in starts}) == 4
    listed = [line.split() for line in kubectl("get", "dnode", "--no-headers").splitlines()]
    assert {row[2]: row[3] for row in listed} == {step.name: "Succeeded" for step in steps}
    wait_until(lambda: not kubectl.workers(), "the pool to empty")
    wait_until(lambda: kubectl.status("wp", "default")["workers"] == 0, "the pool's status")

    kubectl("delete", "dispatch", "montage")
    # The garbage collector alone would need a minute and a half.
    wait_until(lambda: not kubectl("get", "dnode", "--no-headers"), "the Nodes to go", interval=2)


@pytest.mark.parametrize(
    ("tasks", "words"),
    [
        (
            [
                {"name": "hen", "command": ["true"], "dependsOn": ["egg"]},
                {"name": "egg", "command": ["true"], "dependsOn": ["hen"]},
            ],
            ["cycle", "hen", "egg"],
        ),
        (
            [{"name": "train", "command": ["true"], "dependsOn": ["fetch"]}],
            ["train", "unknown task", "fetch"],
        ),
        ([{"name": "train", "call": "fit"}], ["train", "no function", "fit"]),
        ([{"name": "train", "call": "math:fit"}], ["train", "math", "fit"]),
    ],
    ids=["cycle", "unknown dependency", "not in the source", "not in the module"],
)
def test_a_broken_graph_fails_with_the_task_and_the_cause(kubectl, tasks, words):
    kubectl.dispatch("broken", tasks=tasks)
    status = kubectl.finished("broken")
    assert status["phase"] == "Failed"
    assert [word for word in words if word not in status["message"]] == [], status["message"]


def test_a_failure_shows_on_its_node_and_the_dispatch_and_stops_only_its_descendants(kubectl):
    source = "def inner():\n    raise ValueError('no such sample')\n\ndef outer():\n    inner()\n"
    tasks = [
        {"name": "bad", "call": "outer", "retries": {"onError": 1, "backoff": "10ms"}},
        {"name": "child", "command": ["true"], "dependsOn": ["bad"]},
        {"name": "other", "command": ["echo", "fine"]},
    ]
    kubectl.pool(maxWorkers=1)
    kubectl.dispatch("failing", source=source, tasks=tasks)
    status, nodes = kubectl.finished("failing"), kubectl.nodes("failing")

    assert {task: node["phase"] for task, node in nodes.items()} == {
        "bad": "Failed",
        "child": "Skipped",
        "other": "Succeeded",
    }
    assert (status["phase"], status["error"]["task"], nodes["bad"]["attempt"]) == ("Failed", "bad", 2)
    for error in (nodes["bad"]["error"], status["error"]):
        assert "no such sample" in error["message"]
        assert "in inner" in error["traceback"]


def test_conditions_skipped_branches_and_sleeps_pass_the_api_server_and_need_no_worker(kubectl):
    tasks = [
        {"name": "pause", "sleep": "1s"},
        {"name": "never", "command": ["false"], "when": {"not": {"eq": [{"$from": "pause"}, None]}}},
        {"name": "below", "command": ["false"], "dependsOn": ["never"]},
        {"name": "join", "sleep": 1, "dependsOn": ["below"], "ifSkipped": "run"},
    ]
    kubectl.dispatch("branches", tasks=tasks, defaults={"ifSkipped": "skip"})

    assert kubectl.finished("branches")["phase"] == "Succeeded"
    phases = {task: node["phase"] for task, node in kubectl.nodes("branches").items()}
    assert phases == {"pause": "Succeeded", "never": "Skipped", "below": "Skipped", "join": "Succeeded"}
    assert not kubectl.workers()


def test_a_reused_name_is_a_new_run(kubectl):
    kubectl.pool(maxWorkers=1)
    kubectl.dispatch("again", tasks=[{"name": "only", "command": ["sleep", "600"]}])
    wait_until(lambda: kubectl.nodes("again").get("only", {}).get("phase") == "Running", "the first run")

    kubectl("delete", "dispatch", "again")
    kubectl.dispatch("again", tasks=[{"name": "only", "command": ["echo", "second"]}])
    assert kubectl.finished("again")["result"] == '"second"'

    overwrite = ["patch", "dp/again", "--subresource=status", "--type=merge", '-p={"status":{"result":"1"}}']
    assert "terminal status is final" in kubectl.run(*overwrite).stderr
