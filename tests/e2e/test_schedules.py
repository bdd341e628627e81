"""Schedules on a cluster. The wait for a real instant is shared, since one comes only each minute."""

import json
import time
from datetime import UTC, datetime

import pytest
from tests.e2e.faults import own_cluster, send_signal
from tests.e2e.kubectl import resource, restarts, wait_until

EMPTY = {"open": False}  # succeeds at once, with no worker
SAY = {
    "tasks": [
        {"name": "say", "command": ["sh", "-c", 'echo "$TOWLINE_SCHEDULED_TIME $0"', {"$param": "day"}]}
    ]
}


def schedule(name, **spec):
    return resource("DispatchSchedule", name, spec)


def statuses(kubectl):
    return {each["metadata"]["name"]: each.get("status", {}) for each in kubectl.items("dps")}


def kill_leader(operator, pod):
    send_signal(pod, "KILL")
    wait_until(lambda: restarts(operator.pod()) > restarts(pod), "the operator to be restarted")
    operator.wait_until_ready()


@own_cluster
def test_each_schedule_gets_one_run_though_the_leader_is_killed_at_the_instant(kubectl, operator):
    instant = datetime.fromtimestamp((time.time() + 5) // 60 * 60 + 60, UTC)
    once = {
        "cron": "* * * * *",
        "startAt": instant.isoformat(),
        "endAt": instant.isoformat(),
        "dispatch": EMPTY,
    }
    names = [f"s{number:02}" for number in range(60)]
    items = [schedule(name, **once) for name in names]
    kubectl("create", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": items})
    leader = operator.pod()
    wait_until(lambda: time.time() >= instant.timestamp(), "the instant", interval=0.01)
    kill_leader(operator, leader)

    def has_ended(status):
        return status.get("lastFinished", {}).get("phase") == "Succeeded" and status["phase"] == "Ended"

    wait_until(lambda: all(map(has_ended, statuses(kubectl).values())), "every run to succeed")
    runs = kubectl.items("dispatches")
    assert [run["metadata"]["name"] for run in runs] == [f"{name}-{instant:%Y%m%d-%H%M}" for name in names]
    assert {run["spec"]["scheduledTime"] for run in runs} == {instant.isoformat()}
    for status in statuses(kubectl).values():
        assert status["started"] == 1 and not any(status["passedOver"].values())

    kubectl("delete", "dispatches", *(run["metadata"]["name"] for run in runs[1:]), "--wait=false")
    kubectl("delete", "dps", names[0])
    versions = [each["metadata"]["resourceVersion"] for each in kubectl.items("dps")]
    operator.restart()  # a second kill would add the kubelet's back-off and the Lease's expiry
    kubectl.create(schedule("zz", cron="@yearly", dispatch=EMPTY))
    wait_until(lambda: statuses(kubectl)["zz"], "the new leader to have seen every schedule")
    assert [run["metadata"]["uid"] for run in kubectl.items("dispatches")] == [runs[0]["metadata"]["uid"]]
    assert [each["metadata"]["resourceVersion"] for each in kubectl.items("dps")][:-1] == versions


def test_a_user_applies_mends_backfills_and_controls_a_schedule(kubectl, succeed):
    kubectl("create", "rolebinding", "user", "--clusterrole=towline-edit", "--user=user")
    user, day = kubectl.acting_as("user"), {"day": {"format": "%F", "offsetDays": -1}}
    spec = {"cron": ["30 2 29 3 *"], "timezone": "Europe/Berln", "timeParameters": day, "dispatch": SAY}
    wait_until(lambda: user.run("get", "dps").returncode == 0, "the role")
    user.create(schedule("spring", **spec))
    message = wait_until(lambda: statuses(kubectl)["spring"].get("message"), "the status")
    assert "did you mean 'Europe/Berlin'" in message and message in kubectl("get", "dps")
    wait_until(lambda: "Invalid" in kubectl("events", "--for", "dispatchschedule/spring"), "the Event")
    user.patch("dps", "spring", {"spec": {"timezone": "Europe/Berlin"}})
    kubectl("wait", "dps", "spring", "--for", "condition=Ready")
    user.create(schedule("later", cron="@yearly", dispatch={"template": "load"}))
    wait_until(
        lambda: "'load' does not exist" in statuses(kubectl)["later"].get("message", ""), "the message"
    )
    user.create(resource("DispatchTemplate", "load", SAY | {"parameters": {"day": ""}}))
    kubectl("wait", "dps", "later", "--for", "condition=Ready")
    user("delete", "dps", "later")
    with pytest.raises(RuntimeError, match="forbidden"):
        user("patch", "dps", "spring", "--subresource=status", "--type=merge", '--patch={"status": {}}')

    backfill = ("schedule", "backfill", "spring", "--from", "2026-03-01", "--to", "2026-03-29")
    assert succeed(*backfill) == "2026-03-29T03:00:00+02:00  spring-20260329-0100  Succeeded\n"
    assert succeed("logs", "spring-20260329-0100", "say") == "2026-03-29T03:00:00+02:00 2026-03-28\n"
    assert succeed(*backfill).endswith("Succeeded before\n")

    succeed("schedule", "suspend", "spring")
    wait_until(lambda: statuses(kubectl)["spring"]["phase"] == "Suspended", "the suspension")
    triggered = succeed("schedule", "trigger", "spring").strip()
    wait_until(
        lambda: statuses(kubectl)["spring"].get("lastFinished", {}).get("name") == triggered, "its run"
    )
    succeed("schedule", "resume", "spring")
    wait_until(lambda: statuses(kubectl)["spring"].get("resumedAt"), "the resume")
    (listed,) = json.loads(succeed("schedule", "list", "-o", "json"))
    assert listed["status"]["nextTime"] == succeed("schedule", "preview", "spring", "--count", 1).strip()
    succeed("schedule", "delete", "spring")
    assert len(kubectl.items("dispatches")) == 2
