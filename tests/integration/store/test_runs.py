"""The real engine, gateway and agents, on each kind of store."""

import json
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from tests.integration.store.backings import FULL_FLAG, Bucket
from tests.waiting import wait_until

from towline.local.home import Home
from towline.resources.fields import format_time
from towline.store import layout

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc and write to /dev/full")

SOURCE = """
import os, pathlib, time, zlib

def wait(gate):
    with open(f"{gate}.reached", "a") as marks:
        marks.write("x")
    while not os.path.exists(gate):
        time.sleep(0.01)

def make(megabytes, gate, task_metadata):
    wait(gate)
    data = os.urandom(1_000_000) * megabytes
    return {"data": data, "crc": zlib.crc32(data), "worker": task_metadata["worker"]}

def check(made, task_metadata):
    intact = zlib.crc32(made["data"]) == made["crc"]
    return {"size": len(made["data"]), "intact": intact, "moved": made["worker"] != task_metadata["worker"]}
"""


class Gate:
    def __init__(self, path):
        self.path, self.open = str(path), path.touch

    def arrivals(self):
        marks = Path(f"{self.path}.reached")
        return marks.stat().st_size if marks.exists() else 0


class Run:
    """`make` passes a value to `check` on another worker, with a gate before and after."""

    def __init__(self, directory, backing):
        self._directory, self._backing = directory, backing
        self.home, self.uid, self.engine = Home(directory / "home"), str(uuid.uuid4()), None
        self.first, self.last = Gate(directory / "first"), Gate(directory / "last")

    def start(self, megabytes):
        elsewhere = {"required": {"awayFromTasks": ["make"]}}
        tasks = [
            {"name": "make", "call": "make", "args": [megabytes, self.first.path]},
            {"name": "check", "call": "check", "args": [{"$from": "make"}], "placement": elsewhere},
            {"name": "linger", "call": "wait", "args": [self.last.path], "dependsOn": ["check"]},
        ]
        metadata = {"uid": self.uid, "name": "run", "namespace": layout.LOCAL_NAMESPACE}
        metadata["creationTimestamp"] = format_time(time.time())
        self.home.add(metadata, {"source": SOURCE, "tasks": tasks}, [])
        program = [sys.executable, "-P", Path(__file__).with_name("engine.py")]
        with self.home.lock_run(self.uid) as lock:
            self.engine = subprocess.Popen(
                [*program, self.uid, self._backing.url, self._directory / FULL_FLAG],
                env=os.environ | {"TOWLINE_HOME": str(self.home.path)},
                stdin=subprocess.PIPE,
                pass_fds=[lock.fileno()],
            )
        self.wait_until(self.first.arrivals)

    def status(self):
        return self.home.dispatches(uid=self.uid)[0]["status"] or {}

    def wait_until(self, condition, timeout=60):
        def holds():
            found = condition()
            assert found or self.engine.poll() is None, self.status()
            return found

        return wait_until(holds, timeout=timeout)

    def finish(self):
        """The result of `check`."""
        self.last.open()
        assert self.engine.wait(60) == 0
        assert self.status()["phase"] == "Succeeded", self.status()
        return {task: status for _, task, status in self.home.nodes(self.uid)}["check"]["result"]

    def close(self):
        if self.engine:
            self.engine.kill()  # its workers notice
            self.engine.communicate()
        self.home.close()


@pytest.fixture
def run(tmp_path, backing):
    run = Run(tmp_path, backing)
    yield run
    run.close()


def test_a_gigabyte_passes_between_workers_and_is_never_in_the_operators_memory(
    run, backing, record_property
):
    run.start(1000)
    run.first.open()
    run.wait_until(run.last.arrivals, timeout=240)
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{run.engine.pid}/status").read_text())[1]) * 1024
    read = psutil.Process(run.engine.pid).io_counters().read_chars
    record_property("operator", {"peak": peak, "read": read})
    assert json.loads(run.finish()) == {"size": 10**9, "intact": True, "moved": True}
    assert peak < 200 * 10**6
    # A bucket is reached directly, and a directory only through the operator.
    assert read < 200 * 10**6 if isinstance(backing, Bucket) else read > 10**9


@pytest.mark.parametrize(
    ("fault", "repair", "words"),
    [("fill", "make_room", "is full"), ("go_away", "come_back", "cannot be (used|reached)")],
)
def test_a_result_waits_for_the_store_and_the_status_says_why(run, backing, fault, repair, words):
    run.start(30)
    getattr(backing, fault)()
    try:
        run.first.open()
        run.wait_until(lambda: re.search(f"task 'make' waits .* {words}", run.status().get("message", "")))
        assert run.status()["phase"] == "Running"
    finally:
        getattr(backing, repair)()
    assert json.loads(run.finish()) == {"size": 30 * 10**6, "intact": True, "moved": True}
    assert run.first.arrivals() == 1
    assert "store" not in run.status().get("message", "")
