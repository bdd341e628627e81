"""`workflow.run()` keeps its engine for the next call, and nothing else of the last run."""

import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from tests.e2e.kubectl import wait_until

PROGRAM = """
import os, pathlib, signal
import psutil, pytest, towline

@towline.task
def look():
    import helper
    helper.calls.append(1)
    return {
        "engine": os.environ["TOWLINE_LOCAL_RUN"],
        "seen": [helper.VALUE, len(helper.calls), os.environ.get("STAGE")],
    }

@towline.task
def fail():
    raise KeyError("gone")

flow = towline.workflow(lambda: look(), name="flow")
failing = towline.workflow(lambda: fail(), name="failing")

def engines():
    return psutil.Process().children()
"""


@pytest.fixture
def run(tmp_path):
    def run(text, status=0):
        (tmp_path / "helper.py").write_text("VALUE = 'old'\ncalls = []\n")
        (tmp_path / "main.py").write_text(PROGRAM + textwrap.dedent(text))
        variables = os.environ | {"TOWLINE_HOME": str(tmp_path / "home")}
        done = subprocess.run(
            [sys.executable, "main.py"],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        wait_until(lambda: not any(map(uses_home, psutil.process_iter(["environ"]))), "its processes to end")
        assert not list((tmp_path / "home" / "runs").iterdir())

    def uses_home(process):
        return (process.info["environ"] or {}).get("TOWLINE_HOME") == str(tmp_path / "home")

    return run


def test_later_runs_share_the_engine_and_see_the_code_and_environment_as_they_are_then(run):
    run("""
        first, second = flow.run(), flow.run()
        assert first == second and second["seen"] == ["old", 1, None]
        pathlib.Path("helper.py").write_text("VALUE = 'edited'\\ncalls = []\\n")
        with pytest.raises(KeyError):
            failing.run()
        for each in towline.list_runs(local=True):
            each.delete()
        assert flow.run() == {"engine": first["engine"], "seen": ["edited", 1, None]}
        os.environ["STAGE"] = "production"
        assert flow.run()["seen"] == ["edited", 1, "production"]
        assert len(engines()) == 1
    """)


def test_an_engine_that_died_while_it_waited_is_replaced_and_none_outlives_a_killed_program(run):
    run(
        """
        first = flow.run()
        (engine,) = engines()
        engine.kill()
        os.waitid(os.P_PID, engine.pid, os.WEXITED | os.WNOWAIT)
        assert flow.run()["engine"] != first["engine"]
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=-9,
    )


def test_the_processes_of_the_next_two_runs_are_started_before_the_first_ends(run):
    run("""
        @towline.task
        def pids():
            return os.getpid(), [each.pid for each in psutil.Process().parent().children()]

        seeing = towline.workflow(lambda: pids(), name="seeing")
        (first, started), (second, _), (third, _) = seeing.run(), seeing.run(), seeing.run()
        assert len({first, second, third} & set(started)) == 3
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the first worker forked")
def test_the_first_task_process_is_started_early_unless_its_pool_changes_the_environment(run):
    run("""
        @towline.task
        def describe():
            is_early = psutil.Process().cmdline()[-1] == "standby"
            return is_early, os.environ.get("STAGE"), os.environ["TOWLINE_SLOTS"]

        assert towline.workflow(lambda: describe(), name="plain").run() == (True, None, "1")
        container = {"name": "worker", "env": [{"name": "STAGE", "value": "test"}]}
        pool = {"template": {"spec": {"containers": [container]}}}
        staged = towline.workflow(lambda: describe(), name="staged", pools={"default": pool})
        os.environ["OTHER"] = "engine"
        assert staged.run() == (False, "test", "1")
    """)
