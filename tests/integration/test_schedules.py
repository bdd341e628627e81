"""Schedules on this machine, through the command line."""

import json
import signal
import time
from datetime import UTC, datetime

import pytest
from tests.integration.shell import Shell
from tests.waiting import wait_until

from towline.local.home import Home
from towline.local.resources import ResourceTable

KIND = "DispatchSchedule"
SOURCE = """
import os, towline

def note(day, task_metadata):
    if os.path.exists(os.path.join(os.environ["FOLDER"], day)):
        raise ValueError(f"no data for {day}")
    return [day, task_metadata["scheduled_time"]]
"""
NOTE = {"source": SOURCE, "tasks": [{"name": "note", "call": "note", "args": [{"$param": "day"}]}]}
NIGHTLY = {
    "cron": "30 2 * * *",
    "timezone": "Europe/Berlin",
    "timeParameters": {"day": {"format": "%Y-%m-%d", "offsetDays": -1}},
    "dispatch": NOTE,
}


def manifest(name="nightly", **spec):
    return {
        "apiVersion": "towline.dev/v1alpha1",
        "kind": KIND,
        "metadata": {"name": name},
        "spec": NIGHTLY | spec,
    }


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.env["FOLDER"] = str(shell.folder)
    return shell


@pytest.fixture
def table(shell):
    return ResourceTable(Home(shell.home).path)


def test_preview_needs_no_cluster_and_reads_a_time_in_the_schedules_zone(shell):
    file = shell.write("nightly.json", json.dumps(manifest()))
    assert shell.towline(
        "schedule", "preview", file, "--from", "2027-03-27T02:30", "--count", 3
    ).stdout.split() == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]
    assert (
        "'soon' is not a time"
        in shell.towline("schedule", "preview", file, "--from", "soon", status=2).stderr
    )


def test_lint_gives_the_line_of_each_mistake_in_a_schedule(shell):
    header = "apiVersion: towline.dev/v1alpha1\nkind: DispatchSchedule\nmetadata: {name: nightly}\nspec:\n"
    times = "  cron: 0 25 * * *\n  timezone: Berlin\n  timeParameters:\n    day: {format: '%Q'}\n"
    graph = "  dispatch:\n    tasks:\n      - {name: a, command: [echo, {$param: day}]}\n"
    file = shell.write("bad.yaml", f"{header}{times}{graph}---\n{header}  cron: '@daily'\n{graph}")
    found = shell.towline("lint", file, status=2).stderr.splitlines()
    expected = {5: "bad hour", 6: "is not a time zone", 8: "unknown directive", 20: "'day'"}
    assert len(found) == len(expected)
    for text, (line, complaint) in zip(found, expected.items(), strict=True):
        assert text.startswith(f"bad.yaml:{line}: error: ") and complaint in text


def test_a_backfill_runs_only_what_has_not_succeeded_and_a_retry_keeps_its_instant(shell, table):
    table.apply(manifest())
    for day in ("2026-03-27", "2026-03-29"):
        shell.write(day, "")
    backfill = ("schedule", "backfill", "nightly", "--from", "2026-03-28", "--to", "2026-03-30", "--local")
    lines = sorted(shell.towline(*backfill, "--parallel", 2, status=1).stdout.splitlines())
    assert [line.split()[:3] for line in lines] == [
        ["2026-03-28T02:30:00+01:00", "nightly-20260328-0130", "Failed:"],
        ["2026-03-29T03:00:00+02:00", "nightly-20260329-0100", "Succeeded"],
        ["2026-03-30T02:30:00+02:00", "nightly-20260330-0030", "Failed:"],
    ]
    for day in ("2026-03-27", "2026-03-29"):
        (shell.folder / day).unlink()
    corrected = shell.manifest("corrected", **NOTE, parameters={"day": "2026-03-27"})
    retried = shell.towline("retry", "nightly-20260328-0130", corrected, "--local")
    assert json.loads(retried.stdout) == ["2026-03-27", "2026-03-28T02:30:00+01:00"]
    assert "1 succeeded, 0 failed, 2 had succeeded before" in shell.towline(*backfill).stderr


def test_a_child_workflow_sees_the_instant_of_a_triggered_run(shell, table):
    source = """
import towline

@towline.task
def instant():
    return towline.task_metadata()["scheduled_time"]

@towline.workflow
def child():
    return instant()

def parent():
    return child()
"""
    table.apply(manifest(dispatch={"source": source, "tasks": [{"name": "parent", "call": "parent"}]}))
    seen = json.loads(shell.towline("schedule", "trigger", "nightly", "--local").stdout)
    runs = json.loads(shell.towline("list", "--all", "--local", "-o", "json").stdout)
    shown = shell.towline("get", "@latest", "--local").stdout
    assert f"Schedule:  nightly\nInstant:   {seen}\n" in shown
    assert len(runs) == 2 and seen == runs[0]["metadata"]["annotations"]["towline.dev/scheduled-time"]


def test_a_deployed_python_workflow_is_backfilled_with_its_time_parameter(shell):
    flow = """
        import towline

        @towline.task
        def label(day):
            return [day, towline.task_metadata()["scheduled_time"]]

        @towline.workflow(local=True)
        def flow(day: str):
            return label(day)

        if __name__ == "__main__":
            day = {"format": "%F"}
            flow.deploy(cron="0 3 * * *", timezone="Asia/Tokyo", time_parameters={"day": day})
    """
    shell.python(shell.write("flow.py", flow))
    shell.towline("schedule", "backfill", "flow", "--from", "2026-01-02", "--to", "2026-01-02", "--local")
    result = shell.towline("result", "flow-20260101-1800", "--local").stdout
    assert json.loads(result) == ["2026-01-02", "2026-01-02T03:00:00+09:00"]


def test_serve_catches_up_once_keeps_what_it_should_and_follows_edits(shell, table):
    def status():
        return table.get(KIND, "nightly")["status"]

    def runs():
        return [each["metadata"]["name"] for each in Home(shell.home).dispatches()]

    last = time.time() // 3600 * 3600 - 3600
    end = datetime.fromtimestamp(last, UTC)
    spec = {"cron": "@hourly", "timezone": "UTC", "endAt": end.isoformat(), "catchUp": "all"}
    uid = table.apply(manifest(**spec, keep={"succeeded": 1}))["metadata"]["uid"]
    times = {key: spec[key] for key in ("cron", "timezone", "endAt")}
    table.write_status(
        KIND, "nightly", uid, {"handledUntil": last - 3601, "times": times}
    )  # of an earlier serve

    with shell.started("schedule", "serve") as serve:
        wait_until(lambda: status().get("started") == 2 and not status()["active"] and len(runs()) == 1)
        assert runs() == [f"nightly-{end:%Y%m%d-%H%M}"] and status()["lastFinished"]["phase"] == "Succeeded"
        assert "another `towline schedule serve`" in shell.towline("schedule", "serve", status=2).stderr
        shell.towline("schedule", "suspend", "nightly", "--local")
        wait_until(lambda: status()["phase"] == "Suspended")
        serve.send_signal(signal.SIGINT)
        assert serve.wait() == 130 and serve.stderr.read().count("nightly: Created nightly-") == 2

    shell.towline("delete", *runs(), "--local")
    shell.towline("schedule", "resume", "nightly", "--local")
    with shell.started("schedule", "serve"):
        wait_until(lambda: status()["phase"] == "Ended")
    assert runs() == [] and status()["started"] == 2
    assert shell.towline("schedule", "list", "--local").stdout.splitlines()[1].split()[:4] == [
        *("nightly", "@hourly", "UTC", "Ended")
    ]
    shell.towline("schedule", "delete", "nightly", "--local")
    assert table.all(KIND) == []
