"""Kills the adaptive search example halfway, and checks its second start. For local and cluster tests."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/adaptive_search.py"
CALLS = 12 * 8


def kill_halfway(*options):
    with subprocess.Popen([sys.executable, EXAMPLE, *options], stdout=subprocess.PIPE, text=True) as program:
        assert any(line.startswith("round 5:") for line in program.stdout)
        program.kill()
    assert program.returncode == -signal.SIGKILL


def finish(*options):
    command = [sys.executable, EXAMPLE, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-1] == "(3.0, -1.0)"


def evaluations(*runs):
    """How often each point was evaluated, as the calls' own output says."""
    lines = (line for run in runs for line in run.logs().splitlines())
    return Counter(line.partition("evaluating ")[2] for line in lines if "evaluating " in line)
