"""Approvals in a local run, decided from a shell and from Python."""

import getpass
import json

import pytest
import yaml
from tests.integration.shell import Shell
from tests.waiting import wait_until

import towline
from towline.errors import RunFailed, TowlineError


@towline.workflow(local=True, workers=1)
def release():
    first = towline.approval("Ship it?", name="first")
    second = towline.approval(["Really, ", first["by"], "?"], name="second")
    return [first["by"], first["value"], second["value"]]


def test_a_local_run_is_rejected_retried_and_approved(tmp_path, monkeypatch):
    shell = Shell(tmp_path)
    monkeypatch.setenv("TOWLINE_HOME", str(shell.home))

    def asks(run, task):
        return wait_until(lambda: run.task(task).status.approval).message

    def refused(*arguments):
        return shell.towline(*arguments, "--local", status=2).stderr

    run = release.submit()
    assert asks(run, "first") == "Ship it?"
    with pytest.raises(TowlineError, match="does not wait for approval yet"):
        run.approve("second")
    with pytest.raises(TowlineError, match="the limit is 2,048"):
        run.approve("first", "x" * 3000)
    with pytest.raises(TowlineError, match="value is not JSON"):
        run.approve("first", float("nan"))
    assert "--value is not JSON" in refused("approve", run.name, "first", "--value", "yes")
    run.approve("first")
    with pytest.raises(TowlineError, match="already"):
        run.reject("first")
    assert asks(run, "second") == f"Really, {getpass.getuser()}?"
    shell.towline("reject", run.name, "second", "--reason", "too late", "--local")
    with pytest.raises(RunFailed, match=r"rejected by .*: too late"):
        run.result(60)

    again = run.retry()
    asks(again, "first")
    shell.towline("approve", again.name, "first", "--value", '{"a": null}', "--local")
    asks(again, "second")
    again.approve("second", [1.5])
    assert again.result(60) == [getpass.getuser(), {"a": None}, [1.5]]
    assert "first" in shell.towline("report", again.name, "--local").stdout


def test_an_approval_in_a_child_is_decided_by_the_name_of_the_run_that_was_started(tmp_path):
    shell = Shell(tmp_path)
    asks = {"metadata": {"name": "asks"}, "spec": {"tasks": [{"name": "gate", "approval": {}}]}}
    outer = {"metadata": {"name": "outer"}, "spec": {"tasks": [{"name": "each", "template": "asks"}]}}
    outer["spec"]["tasks"][0]["forEach"] = [1, 2]
    head = {"apiVersion": "towline.dev/v1alpha1"}
    documents = [head | {"kind": "DispatchTemplate"} | asks, head | {"kind": "Dispatch"} | outer]

    def local(*arguments, status=0):
        done = shell.towline(*arguments, "--local", status=status)
        return done.stdout + done.stderr

    def waiting():
        children = json.loads(local("get", "@latest", "-o", "json"))["children"]
        return [each for each in children if "waits for approval" in each["status"].get("message", "")]

    with shell.started("run", shell.write("file.yaml", yaml.safe_dump_all(documents))) as job:
        wait_until(lambda: "waits for approval" in local("list"))
        wait_until(lambda: len(waiting()) == 2)
        first, second = (each["metadata"]["name"] for each in waiting())
        refusal = local("approve", "@latest", "gate", status=2)
        assert first in refusal and second in refusal
        assert "its child run each-" in local("logs", "@latest", "gate", status=2)
        local("approve", first, "gate")
        wait_until(lambda: len(waiting()) == 1)
        assert local("approve", "@latest", "gate") == f"task 'gate' of {second} approved\n"
        assert job.wait(60) == 0
