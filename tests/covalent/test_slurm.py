"""Covalent's Slurm plugin, over SSH, against a real Slurm of one node."""

import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=one Default=YES State=UP
"""

SOURCE = """
import os

def describe(value, task_metadata):
    print("in Slurm with", value)
    if value == "second" and task_metadata["attempt"] == 1:
        raise OSError("once more")
    return [os.environ["SLURM_JOB_NAME"], task_metadata["node_id"], task_metadata["resource_name"]]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slurm")


@pytest.fixture(scope="module")
def slurm(ssh, home, folder):
    """The Slurm plugin's arguments."""
    if not os.environ.get("OWN_NETWORK"):
        pytest.skip("Slurm needs root, and a network of its own")
    settings = home / "slurm.conf"  # where the sshd's SLURM_CONF points
    settings.write_text(CONFIGURATION.format(host=socket.gethostname().partition(".")[0], folder=folder))
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    env = os.environ | {"SLURM_CONF": str(settings)}

    with ExitStack() as stack:
        servers = []

        def start(*command):
            servers.append(stack.enter_context(subprocess.Popen(command, env=env)))
            stack.callback(servers[-1].terminate)

        def wait_until(condition):
            while not condition():
                assert all(each.poll() is None for each in servers), "a server has exited"
                time.sleep(0.05)

        # It is forced, since the folders above its socket are private.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "one")
        state = ["sinfo", "--noheader", "--format=%t"]
        wait_until(lambda: subprocess.run(state, env=env, capture_output=True).stdout.strip() == b"idle")

        # The plugin always runs `conda activate`.
        python = Path(ssh["python_path"]).parent
        (folder / "bashrc").write_text(f"conda() {{ PATH={python}:$PATH; }}\n")
        yield {
            "address": ssh["hostname"],
            "username": ssh["username"],
            "ssh_key_file": ssh["ssh_key_file"],
            "remote_workdir": str(folder / "work"),
            "bashrc_path": str(folder / "bashrc"),
            "create_unique_workdir": True,
        }


def test_each_attempt_is_a_slurm_job_that_is_named_from_its_metadata(run, slurm, folder):
    items = {
        "name": "items",
        "call": "describe",
        "forEach": ["first", "second"],
        "args": [{"$item": "value"}],
    }
    items["retries"] = {"onError": 1, "backoff": "10ms"}
    command = {"name": "command", "command": ["printenv", "SLURM_JOB_NAME"]}
    result = [{"$from": "items"}, {"$from": "command"}]
    done = run("slurm", slurm, source=SOURCE, tasks=[items, command], result=result)
    assert done.returncode == 0, done.stderr
    assert "in Slurm with first" in done.stderr
    assert "Requesting new SSH session" not in done.stderr
    described, of_command = json.loads(done.stdout)
    for name, node_id, resource_name in described:
        assert name == f"covalent-{node_id}-{uuid.uuid5(uuid.NAMESPACE_OID, resource_name)}"
    assert of_command.startswith("covalent-1-")

    words = (folder / "jobs").read_text().split()  # Slurm's own record
    names = [word.removeprefix("Name=") for word in words if word.startswith("Name=")]
    assert len(names) == len(set(names)) == 4
    assert {of_command, *(each[0] for each in described)} < set(names)


def test_a_job_that_slurm_refuses_fails_its_task_with_slurms_reason(run, slurm):
    done = run(
        "slurm", slurm | {"options": {"partition": "absent"}}, tasks=[{"name": "t", "call": "builtins:int"}]
    )
    assert done.returncode == 1
    assert "Invalid partition name" in done.stderr
