"""A task that misbehaves harms no other, through `towline run`."""

import json

import pytest
from tests.integration.shell import Shell

SOURCE = """
import ctypes, os, pathlib, signal, sys, time
import psutil

def note(name):
    pathlib.Path(FOLDER, f"{name}.tmp").write_text(str(os.getpid()))
    os.rename(f"{FOLDER}/{name}.tmp", f"{FOLDER}/{name}.pid")

def wait_for(name):
    while not pathlib.Path(FOLDER, f"{name}.pid").exists():
        time.sleep(0.01)

def bystander(task_metadata):
    note("bystander")
    wait_for("successor")
    print("undisturbed")
    return task_metadata["worker"]

def successor(task_metadata):
    note("successor")
    for name in ("stray", "stubborn"):
        while psutil.pid_exists(int(pathlib.Path(FOLDER, f"{name}.pid").read_text())):
            time.sleep(0.01)
    return task_metadata["worker"]

def segfault():
    ctypes.string_at(0)

def exit_at_once():
    os._exit(7)

def exit_politely():
    sys.exit(3)

def kill_its_group():
    os.killpg(0, signal.SIGKILL)

def fork_a_daemon():
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            note("stray")
            time.sleep(600)
        os._exit(0)
    wait_for("stray")

def fork_and_return_twice():
    if child := os.fork():
        os.waitpid(child, 0)

def flood():
    for _ in range(2000):
        os.write(1, b"x" * 65535 + b"\\n")

def ignore_sigterm():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("stubborn")
    time.sleep(600)
"""

# Each with its timeout, and the reason for which it fails.
VILLAINS = {
    "segfault": (None, "Crashed"),
    "exit_at_once": (None, "Crashed"),
    "exit_politely": (None, "Exception"),
    "kill_its_group": (None, "Crashed"),
    "fork_a_daemon": (None, None),
    "fork_and_return_twice": (None, None),
    "flood": (None, None),
    "ignore_sigterm": ("3s", "Timeout"),
}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_tasks_that_crash_fork_flood_or_ignore_sigterm_harm_no_other_on_their_worker(shell):
    villains = [
        {"name": name, "call": name, "dependsOn": ["begin"]} | ({"timeout": timeout} if timeout else {})
        for name, (timeout, _) in VILLAINS.items()
    ]
    tasks = [
        {"name": "bystander", "call": "bystander", "priority": 1},
        {"name": "begin", "call": "wait_for", "args": ["bystander"]},
        *villains,
        {
            "name": "successor",
            "call": "successor",
            "dependsOn": list(VILLAINS),
            "runIf": "always",
            "timeout": "30s",
        },
    ]
    file = shell.manifest("unruly", source=f"FOLDER = {str(shell.folder)!r}\n{SOURCE}", tasks=tasks)
    shell.towline("run", file, "--workers=1", "--slots=2", status=1, env={"TOWLINE_GRACE_SECONDS": "0.5"})

    run = json.loads(shell.towline("get", "--local", "@latest", "-o", "json").stdout)
    statuses = {task["name"]: task["status"] for task in run["tasks"]}
    reasons = {name: statuses[name].get("error", {}).get("reason") for name in VILLAINS}
    assert reasons == {name: reason for name, (_, reason) in VILLAINS.items()}
    assert statuses["bystander"]["phase"] == statuses["successor"]["phase"] == "Succeeded"
    assert statuses["bystander"]["result"] == statuses["successor"]["result"]
    assert shell.towline("logs", "--local", "@latest", "bystander").stdout == "undisturbed\n"
    assert "bytes of output were left out" in shell.towline("logs", "--local", "@latest", "flood").stdout


def test_a_task_inherits_no_variable_that_the_engine_has_set_for_itself(tmp_path):
    shell = Shell(tmp_path)
    file = shell.manifest("env", tasks=[{"name": "a", "command": ["env"]}])
    assert "PYDANTIC" not in shell.towline("run", file).stdout
