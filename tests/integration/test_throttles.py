"""A throttle on real workers, shared by a run and its child."""

import itertools
import json

from tests.integration.shell import Shell

SOURCE = """
import time

def visit(log):
    with open(log, "a", buffering=1) as file:
        file.write("1\\n")
        time.sleep(0.1)
        file.write("-1\\n")

def child(spec):
    return {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": spec}
"""


def test_a_local_run_and_its_child_share_a_key_and_the_report_blames_no_lack_of_workers(tmp_path):
    shell, log = Shell(tmp_path), tmp_path / "log"
    throttle = {"key": "log", "concurrency": 1, "rate": "100/s"}
    visits = {
        "name": "visit",
        "call": "visit",
        "args": [str(log)],
        "forEach": {"range": 6},
        "throttle": throttle,
    }
    child = {"name": "child", "call": "child", "args": [{"source": SOURCE, "tasks": [visits]}]}
    shell.towline(
        "run", shell.manifest("visits", source=SOURCE, tasks=[visits, child]), "--workers", 1, "--slots", 4
    )
    assert list(itertools.accumulate(map(int, log.read_text().split()))) == [1, 0] * 12

    name = json.loads(shell.towline("list", "--local", "-o", "json").stdout)[0]["metadata"]["name"]
    advice = json.loads(shell.towline("report", name, "--local", "-o", "json").stdout)["advice"]
    assert "moreWorkers" not in [each["kind"] for each in advice]
