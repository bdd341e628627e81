"""Campaigns on the cluster, through kubectl, the command line and the SDK."""

import hmac
import json
import time

import pytest
import yaml
from tests.e2e.kubectl import resource, wait_until
from tests.integration import campaign
from tests.integration.campaign import documents, node, phases, task
from tests.integration.shell import ROOT

import towline as sdk  # `towline` is the fixture that runs the command line

pytestmark = pytest.mark.usefixtures("kubeconfig")

SOURCE = """
import uuid

def unique():
    print("made one")
    return uuid.uuid4().hex
"""
SLEEP = {"command": ["sleep", "600"]}


def node_object(kubectl, dispatch, name):
    def find():
        found = kubectl.items("dnode", "--selector", f"towline.dev/dispatch={dispatch}")
        return next((each["metadata"]["name"] for each in found if each["spec"]["task"] == name), None)

    return wait_until(find, f"the Node of {name}")


def test_the_ensemble_is_cancelled_midway_and_finished_without_repeating_work(kubectl, succeed, tmp_path):
    kubectl.pool(maxWorkers=2)
    first = sdk.get_run(succeed("submit", campaign.ENSEMBLE, "-p", "pause=1.5").strip())
    wait_until(lambda: campaign.is_midway(first), "a second round", interval=0.2)
    first.cancel()
    assert json.loads(succeed("retry", first.name, "--watch")) == campaign.ROUNDS
    second = sdk.get_run("@latest")
    campaign.assert_nothing_was_repeated(first, second)
    assert len(succeed("download", second.name, "--to", tmp_path / "got").split()) == sum(campaign.ROUNDS)
    assert second.children()[0].name in succeed("get", second.name)
    succeed("delete", first.name, second.name)
    wait_until(lambda: not kubectl.items("dispatches"), "the children to go with their parents")


def test_a_cron_job_submits_a_workflow_with_a_secret_and_a_volume(kubectl, operator):
    kubectl("create", "secret", "generic", "report-key", "--from-literal", "REPORT_KEY=the-key")
    kubectl("create", "configmap", "nightly-workflow", "--from-file", ROOT / "tests/e2e/cronjob/report.yaml")
    for each in yaml.safe_load_all((ROOT / "tests/e2e/cronjob/cronjob.yaml").read_text()):
        if each["kind"] == "CronJob":
            each["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["image"] = (
                operator.image()
            )
        kubectl.create(each)
    for night in (1, 2):
        kubectl("create", "job", f"night-{night}", "--from", "cronjob/nightly")
        status = wait_until(
            lambda job=f"night-{night}": (found := kubectl.status("job", job)).get("conditions") and found
        )
        assert not status.get("failed"), kubectl("logs", f"job/night-{night}")
        signature = hmac.new(b"the-key", b"20 21 22", "sha256").hexdigest()
        assert sdk.get_run("@latest").result(120) == {"reports": night, "signature": signature}


def test_an_open_dispatch_takes_nodes_in_any_order(kubectl, succeed):
    kubectl.pool(maxWorkers=1)
    kubectl.dispatch("open", open=True)
    kubectl.create(node("open", "last", {"call": "builtins:sum", "args": [[{"$from": "second"}, 1]]}))
    second = node("open", "second", {"call": "builtins:len", "args": [{"$from": "first"}]})
    succeed("add", "open", "-", input=documents(second))
    kubectl.create(node("open", "first", {"command": ["sh", "-c", "echo abc; echo said >&2"]}))
    run = sdk.get_run("open")
    wait_until(lambda: phases(run)["last"] == "Succeeded", "the last task")
    assert not run.status().phase.terminal
    kubectl.patch("dispatch", "open", {"spec": {"open": False}})
    assert kubectl.finished("open")["result"] == "4"
    assert "said" in succeed("logs", "open", "first")
    again = run.retry()
    assert (again.result(60), again.status().tasks.reused) == (4, 3)


def test_patches_steer_a_dispatch_while_another_waits_for_its_key(kubectl):
    kubectl.pool(maxWorkers=1, prefetch=0)
    tasks = [SLEEP | {"name": name} for name in ("a", "b", "c", "d")]
    tasks += [{"name": "clean", "command": ["true"], "runIf": "always"}]
    kubectl.dispatch("first", tasks=tasks, suspend=True, concurrencyKey="db")
    run = sdk.get_run("first")
    wait_until(lambda: run.status().phase == "Suspended", "the suspension")
    run.cancel("a")
    kubectl.patch("dnode", node_object(kubectl, "first", "d"), {"spec": {"priority": 9}})
    run.cancel("b")
    wait_until(lambda: phases(run)["a"] == phases(run)["b"] == "Cancelled", "two tasks to be cancelled")
    kubectl.patch("dispatch", "first", {"spec": {"suspend": False}})
    wait_until(lambda: "Running" in phases(run).values(), "a task to run")
    assert phases(run)["d"] == "Running"

    kubectl.dispatch("second", tasks=[{"name": "a", "command": ["true"]}], concurrencyKey="db")
    kubectl.patch("dnode", node_object(kubectl, "first", "d"), {"spec": {"cancel": True}})
    wait_until(lambda: phases(run)["c"] == "Running", "the next task")
    assert kubectl.status("dispatch", "second").get("phase", "Pending") == "Pending"
    kubectl.patch("dispatch", "first", {"spec": {"cancel": True}})
    assert (kubectl.finished("first")["phase"], phases(run)["clean"]) == ("Cancelled", "Succeeded")
    assert kubectl.finished("second")["phase"] == "Succeeded"


def test_a_private_allocation_is_renewed_and_then_removed(kubectl):
    @sdk.task
    def where(_, task_metadata):
        time.sleep(1)
        return task_metadata["worker"]

    allocation = {"workers": 1, "cpus": "500m", "memory": "256Mi", "labels": {"project": "p17"}}
    flow = sdk.workflow(lambda: where.map(range(12)), allocation=allocation | {"max_lifetime": "10s"})
    run = flow.submit()
    pod = next(iter(wait_until(kubectl.workers, "a worker").values()))
    assert pod["metadata"]["labels"]["project"] == "p17"
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "256Mi"
    assert len(set(run.result(120))) > 1
    wait_until(lambda: not kubectl.items("workerpools") and not kubectl.workers(), "the pool to go")


def test_an_archived_run_is_read_and_retried_and_its_cache_outlives_it(kubectl, succeed, tmp_path):
    kubectl.pool(maxWorkers=1)
    (tmp_path / "words").write_text("b\na\n")
    tasks = [
        task("cached", "unique", cache=True),
        task("plain", "unique"),
        {"name": "sort", "command": ["sort", "in"], "inputs": {"in": "file:words"}}
        | {"stdout": "out", "outputs": {"sorted": "out"}},
    ]
    spec = {"source": SOURCE, "tasks": tasks, "result": [{"$from": "cached"}, {"$from": "plain"}]}
    file = tmp_path / "kept.json"
    file.write_text(documents(resource("Dispatch", "kept", spec | {"archiveAfter": "1s"})))
    result = succeed("submit", file, "--watch")
    name = sdk.get_run("@latest").name
    wait_until(lambda: kubectl.status("dispatch", name).get("archive", {}).get("pruned"), "the archive")
    assert kubectl.nodes(name) == {}

    assert succeed("get", name).count("Succeeded") == 4
    assert succeed("logs", name, "plain") == "made one\n"
    assert json.loads(succeed("result", name, "plain")) == json.loads(result)[1]
    succeed("download", name, "--to", tmp_path / "got")
    assert (tmp_path / "got/sort/sorted").read_text() == "a\nb\n"
    assert succeed("retry", name, "--watch") == result

    kubectl.patch("dispatch", name, {"spec": {"ttlAfterFinished": "1s"}})
    wait_until(lambda: kubectl.run("get", "dispatch", name).returncode, "the Dispatch to expire")
    cached, plain = json.loads(succeed("submit", file, "--watch"))
    assert cached == json.loads(result)[0] and plain != json.loads(result)[1]
