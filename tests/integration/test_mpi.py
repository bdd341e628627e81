"""The MPI example, under a real Open MPI."""

import json
import shutil

import psutil
import pytest
from tests.integration.shell import ROOT, Shell, survivors
from tests.programs import give_up
from tests.waiting import wait_until

ABORTS = """
import os, pathlib
from mpi4py import MPI

world = MPI.COMM_WORLD
with open(os.environ["PIDS"], "a") as file:
    print(os.getpid(), os.getppid(), file=file)
world.barrier()
if world.rank == 2:
    world.Abort(7)
world.barrier()
"""


@pytest.fixture
def shell(tmp_path):
    if not shutil.which("mpirun"):
        give_up("this needs Open MPI's mpirun")
    return Shell(tmp_path)


def test_one_mpi_job_spans_three_workers(shell):
    result = shell.towline("run", "examples/mpi/pi.py:pi", cwd=ROOT).stdout
    assert json.loads(result) == {"pi": 3.14159265, "ranks": 3, "workers": 3}
    assert f"`{result.strip()}`" in (ROOT / "examples/mpi/README.md").read_text()


def test_a_rank_that_aborts_fails_the_gang_and_leaves_no_process(shell):
    shutil.copytree(ROOT / "examples/mpi", shell.folder, dirs_exist_ok=True)
    shell.write("integrate.py", ABORTS)
    pids = shell.folder / "pids"
    done = shell.towline("run", "pi.py:pi", env={"PIDS": str(pids)}, status=1)
    assert "MPI_ABORT was invoked on rank 2" in done.stderr
    started = set(map(int, pids.read_text().split()))
    assert len(started) == 6  # each rank has a daemon of its own
    wait_until(lambda: not survivors(each for each in psutil.process_iter() if each.pid in started))
