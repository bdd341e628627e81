"""Templates and `towline deploy` on the cluster."""

import json
import random

from tests.e2e.kubectl import resource, wait_until

FLOW = """
import datetime, pathlib, towline

@towline.task
def size(day):
    return f"{day:%A} {len(pathlib.Path(__file__).with_name('data.bin').read_bytes())}"

@towline.workflow(include=["data.bin"], pools={"default": {"max_workers": 1}})
def flow(day: datetime.date = datetime.date(2026, 3, 4)):
    return size(day)
"""


def test_a_run_waits_for_its_template_and_keeps_it_through_deletion_and_a_restart(kubectl, operator, succeed):
    kubectl.dispatch("run", template="outer", parameters={"word": "rope"}, suspend=True)
    wait_until(lambda: "'outer'" in kubectl.status("dispatch", "run").get("message", ""), "a message")
    each = {"name": "each", "template": "inner", "forEach": [1, 2], "kwargs": {"n": {"$item": "value"}}}
    each["kwargs"]["word"] = {"$param": "word"}
    kubectl.create(resource("DispatchTemplate", "outer", {"parameters": {"word": ""}, "tasks": [each]}))
    kubectl.create(resource("DispatchTemplate", "loop", {"tasks": [{"name": "a", "template": "loop"}]}))
    wait_until(lambda: "cycle" in kubectl.status("dpt", "loop").get("message", ""), "the cycle's message")
    assert "'inner', which does not exist" in kubectl.status("dpt", "outer")["message"]

    say = {"name": "say", "command": ["echo", {"$param": "word"}, {"$param": "n"}]}
    kubectl.create(
        resource("DispatchTemplate", "inner", {"parameters": {"word": "", "n": 0}, "tasks": [say]})
    )
    wait_until(lambda: kubectl.status("dispatch", "run")["phase"] == "Suspended", "the run", timeout=20)
    wait_until(lambda: "message" not in kubectl.status("dpt", "outer"), "the message to go")
    kubectl("delete", "dpt", "--all")
    operator.restart()
    succeed("resume", "run")
    status = kubectl.finished("run")
    assert json.loads(status["result"]) == ["rope 1", "rope 2"]
    assert (status["templates"]["name"], status["templates"]["generation"]) == ("outer", 1)
    assert "each" in succeed("get", "run")
    refused = kubectl.run(
        "create", "-f", "-", stdin=resource("Dispatch", "x", {"template": "a", "tasks": [say]})
    )
    assert "names a template cannot have tasks" in refused.stderr


def test_a_python_file_is_deployed_with_its_uploads_or_through_kubectl(kubectl, succeed, tmp_path):
    def deploy(size, *options):
        (tmp_path / "data.bin").write_bytes(random.Random(size).randbytes(size))
        return succeed("deploy", "flow.py:flow", *options, cwd=tmp_path)

    (tmp_path / "flow.py").write_text(FLOW)
    deploy(2_000_000)
    deploy(2_000_001, "--cron", "0 3 * * *")
    assert kubectl.get("dpt", "flow")["spec"]["uploads"]
    assert kubectl.get("dps", "flow")["spec"]["dispatch"] == {"template": "flow"}
    assert succeed("submit", "template/flow", "-p", "day=2026-03-06", "--watch") == '"Friday 2000001"\n'

    (tmp_path / "small.yaml").write_text(deploy(10, "--name", "small", "--cron", "@daily", "-o", "yaml"))
    kubectl("apply", "-f", str(tmp_path / "small.yaml"))
    assert succeed("submit", "template/small", "--watch") == '"Wednesday 10"\n'
