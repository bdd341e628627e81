"""Resources, isolation, setup and gangs, with real workers on this machine."""

import json
import subprocess

import pytest
from tests.integration.shell import Shell
from tests.waiting import wait_until

TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "4,7"}
SOURCE = """
import os, pathlib, socket, time

def devices(*_):
    return os.environ["CUDA_VISIBLE_DEVICES"]

def meet(folder, task_metadata):
    pathlib.Path(folder, f"met-{task_metadata['index']}").touch()
    while len(list(pathlib.Path(folder).glob("met-*"))) < 2:
        time.sleep(0.01)
    return devices()

def serve(folder, task_metadata):
    pathlib.Path(folder, "served").write_text(devices())
    with socket.create_server(("127.0.0.1", task_metadata["service_port"])):
        time.sleep(600)

def where(task_metadata):
    return [os.getpid(), task_metadata["worker"], task_metadata["resource_name"]]

def hungry_child():
    tasks = [{"name": "inner", "call": "devices", "resources": {"gpu": 2}}]
    return {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "spec": {"tasks": tasks}}

def load(word):
    global MODEL
    MODEL = word

def share(task_metadata):
    return [MODEL, task_metadata["rank"], task_metadata["size"], task_metadata["worker"]]

def member(task_metadata):
    host, port = task_metadata["leader_address"].split(":")
    if task_metadata["rank"] == 0:
        with socket.create_server((host, int(port))) as server:
            return server.accept()[0].recv(1).decode()
    while True:
        try:
            return socket.create_connection((host, int(port))).send(b"1")
        except ConnectionRefusedError:
            time.sleep(0.01)
"""


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def run(shell, tasks, *arguments, env=None, **spec):
    file = shell.manifest("run", source=SOURCE, tasks=tasks, **spec)
    return json.loads(shell.towline("run", file, *arguments, env=env).stdout)


def test_tasks_that_run_at_once_each_see_only_their_own_gpu(shell):
    task = {"name": "both", "call": "meet", "args": [str(shell.folder)], "forEach": {"range": 2}}
    seen = run(shell, [task | {"resources": {"gpu": 1}}], "--slots", "2", env=TWO_GPUS)
    assert sorted(seen) == ["4", "7"]


def test_a_service_and_its_dependent_share_out_the_gpus(shell):
    service = {"name": "model", "call": "serve", "args": [str(shell.folder)], "service": {}}
    user = {"name": "user", "call": "devices", "args": [{"$from": "model"}]}
    seen = run(shell, [service, user], env=TWO_GPUS, defaults={"resources": {"gpu": 1}})
    assert {seen, (shell.folder / "served").read_text()} == {"4", "7"}


def test_the_pool_grows_with_the_needs_of_a_child(shell):
    assert run(shell, [{"name": "outer", "call": "hungry_child"}], env=TWO_GPUS) == "4,7"


@pytest.mark.parametrize("isolation", ["shared", "pod"])
def test_a_gpu_that_the_machine_lacks_fails_at_once(shell, isolation):
    task = {"name": "train", "command": ["true"], "resources": {"gpu": 1}, "isolation": isolation}
    done = shell.towline(
        "run", shell.manifest("run", tasks=[task]), env={"CUDA_VISIBLE_DEVICES": ""}, status=1
    )
    assert "it needs 1 gpu, and this machine has 0" in done.stderr


def test_isolation_gives_a_fresh_process_or_a_worker_named_after_the_attempt(shell):
    kinds = ("shared", "process", "pod")
    tasks = [{"name": kind, "call": "where", "isolation": kind, "forEach": {"range": 2}} for kind in kinds]
    tasks[1]["dependsOn"] = ["shared"]
    shared, process, pod = run(shell, tasks, "--workers", "1", result=[{"$from": kind} for kind in kinds])
    assert shared[0][0] == shared[1][0]
    assert len({pid for pid, _, _ in (shared[0], *process)}) == 3
    assert all(worker == resource_name for _, worker, resource_name in pod)


def test_every_worker_is_set_up_and_gets_its_rank(shell):
    setup = [{"call": "load", "args": ["loaded"]}]
    found = run(
        shell, [{"name": "all", "call": "share", "runOn": "everyWorker"}], "--workers", "3", setup=setup
    )
    assert [each[:3] for each in found] == [["loaded", rank, 3] for rank in range(3)]
    assert len({each[3] for each in found}) == 3


@pytest.mark.parametrize("per", ["process", "host"])
def test_a_setup_that_fails_once_runs_again(shell, per):
    script = 'test -e "$0" || { touch "$0"; exit 1; }'
    setup = [{"command": ["sh", "-c", script, str(shell.folder / "tried")], "per": per}]
    assert run(shell, [{"name": "after", "call": "where"}], "--workers", "1", setup=setup)
    assert (shell.folder / "tried").exists()


def test_the_members_of_a_gang_find_their_leader(shell):
    gang = {"gang": {"size": 2, "spread": "worker"}, "resources": {"cpu": "100m"}}
    assert run(shell, [{"name": "gang", "call": "member"} | gang]) == ["1", 1]


def test_explain_says_what_a_waiting_task_waits_for(shell):
    tasks = [{"name": name, "command": ["sleep", "600"]} for name in ("first", "second")]

    def explained():
        try:
            return "a slot on" in shell.towline("explain", "--local", "@latest", "second").stdout
        except (AssertionError, subprocess.SubprocessError):  # the run has not begun
            return False

    with shell.started("run", shell.manifest("run", tasks=tasks), "--workers", "1") as job:
        wait_until(explained)
        shell.towline("cancel", "--local", "@latest")
        assert job.wait(60) == 1
