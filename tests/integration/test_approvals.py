"""Approvals in a local run, decided from a shell and from Python."""

import getpass

import pytest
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
