"""Local runs post to a real HTTPS server."""

import json
import uuid

import pytest
from tests.integration import web_server
from tests.integration.shell import Shell

TOKEN = uuid.uuid4().hex

MANIFEST = """
apiVersion: towline.dev/v1alpha1
kind: Dispatch
metadata: {name: told}
spec:
  notify:
    - {on: [succeeded], urlFrom: {secret: hooks, key: FLAKY}, retries: {backoff: 10ms}}
    - {on: [succeeded], urlFrom: {env: GONE}}
    - {on: [succeeded], urlFrom: {env: STRANGER}}
    - {on: [succeeded], urlFrom: {env: MANGLED}}
    - {on: [succeeded], urlFrom: {env: UNSET_HOOK}}
    - {on: [failed], urlFrom: {env: FLAKY}}
  tasks:
    - {name: say, command: [echo, hello]}
"""

FLOW = """
import towline

@towline.task
def fail():
    raise ValueError("<!here> & there")

SLACK = {"on": ["failed", "approval"], "url_from": {"env": "HOOK"}, "format": "slack"}

@towline.workflow(notify=[SLACK, {"url_from": {"env": "UNSET_HOOK"}}], fail_fast=True)
def flow():
    return fail(), towline.approval("Go on?")
"""


@pytest.fixture
def site(tmp_path):
    with web_server.serve(tmp_path) as site:
        yield site


def test_a_webhook_is_retried_and_one_that_fails_is_shown_without_its_url(tmp_path, site):
    shell = Shell(tmp_path)
    site.statuses = {f"/flaky/{TOKEN}": [503, 429], f"/gone/{TOKEN}": [404]}
    shell.env |= site.env | {
        "FLAKY": f"{site.url}/flaky/{TOKEN}\n",
        "GONE": f"{site.url}/gone/{TOKEN}",
        "STRANGER": f"https://127.0.0.1:{site.server_port}/{TOKEN}",
        "MANGLED": f"localhost/{TOKEN}",
    }
    done = shell.towline("run", shell.write("told.yaml", MANIFEST), "--workers", "1")
    assert json.loads(done.stdout) == "hello"
    assert "warning" not in done.stderr
    assert "notify-2 was not sent: the webhook failed: its server answers with status 404" in done.stderr
    flaky = [(status, body["event"]) for path, status, body in site.posts if "flaky" in path]
    assert flaky == [(503, "succeeded"), (429, "succeeded"), (200, "succeeded")]
    statuses = shell.statuses()
    for number, cause in {3: "not trusted", 4: "is not an http", 5: "UNSET_HOOK"}.items():
        assert cause in statuses[f"notify-{number}"]["error"]["message"]
    assert statuses["notify-6"]["phase"] == "Skipped"
    shown = shell.towline("report", "--local", "@latest").stdout
    assert "say" in shown.partition("Critical path")[2].partition("notify-")[0]
    stored = b"".join(path.read_bytes() for path in shell.home.rglob("*") if path.is_file())
    assert TOKEN not in done.stderr + shown + stored.decode("latin-1")


def test_a_python_workflow_tells_slack_of_an_approval_and_a_failure(tmp_path, site):
    shell = Shell(tmp_path)
    shell.env |= site.env | {"HOOK": site.url}
    shell.write("flow.py", FLOW)
    assert "notify-2 was not sent" in shell.towline("run", "flow.py:flow", status=1).stderr
    failure, approval = sorted(body["text"].split(" ", 1)[1] for _, _, body in site.posts)
    assert approval == "waits for approval at task approval: Go on?"
    assert failure == "failed at task fail: ValueError: &lt;!here&gt; &amp; there"


def test_a_notification_that_fails_does_not_hide_the_runs_own_failure_in_the_report(tmp_path):
    shell, notify = Shell(tmp_path), [{"urlFrom": {"env": "NO_SUCH_VARIABLE"}}]
    file = shell.manifest("late", timeout="0.1s", notify=notify, tasks=[{"name": "nap", "sleep": "1h"}])
    shell.towline("run", file, "--workers", 1, status=1)
    report = shell.towline("report", "@latest", "--local").stdout
    assert "took longer than its timeout" in report and "notify-1 (tolerated)" in report
