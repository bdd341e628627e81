"""Chooses the Python that runner processes use."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from towline import limits, runtime

PYTHON_VARIABLE = "TOWLINE_PYTHON"

_OLDEST = (3, 11)
_NAMES = ("python", "python3", "python3.13", "python3.12", "python3.11")
_PROBE_SECONDS = 60.0

# Any Python must be able to parse this.
_PROBE = f"""
import sys
if sys.version_info < {_OLDEST}:
    sys.exit("it is Python %d.%d" % sys.version_info[:2])
sys.path[0] = sys.argv[1]
import towline_worker.runner.serving
"""


@dataclass(frozen=True, slots=True)
class Python:
    program: tuple[str, ...]
    runner: tuple[str, ...]  # the arguments with which it runs the runner
    environment: dict[str, str]
    problem: str | None = None  # why it is not the image's, and so must run nothing but commands

    def inside(self, venv: Path) -> Self:
        """With a virtual environment activated, for commands too."""
        path = f"{venv}/bin{os.pathsep}{self.environment.get('PATH', os.defpath)}"
        environment = self.environment | {"PATH": path, "VIRTUAL_ENV": str(venv)}
        return replace(self, program=(f"{venv}/bin/python",), environment=environment)


def choose(root: Path | None, environment: dict[str, str]) -> Python:
    """The agent's own, unless that is the one of the runtime at `root`: tasks are to get their image's."""
    if root is None:
        return Python((sys.executable,), ("-m", "towline_worker.runner"), environment)
    runner = str(root / runtime.RUNNER)
    named = environment.get(PYTHON_VARIABLE)
    found = (shutil.which(name, path=environment.get("PATH")) for name in ([named] if named else _NAMES))
    faults: list[str] = []
    for program in filter(None, found):
        if (fault := _fault(program, runner, environment)) is None:
            return Python((os.path.abspath(program),), (runner,), environment)
        faults.append(f"{program} will not do: {fault}")
    lack = f"{PYTHON_VARIABLE} names {named!r}, which it lacks" if named else "it has none on its PATH"
    problem = (
        f"Python code needs an image with Python {_OLDEST[0]}.{_OLDEST[1]} or later, and "
        f"{faults[0] if faults else lack}; use another image, name a Python in {PYTHON_VARIABLE}, "
        "or run a command"
    )
    return Python(tuple(runtime.python(str(root))), (runner,), environment, problem)


def _fault(program: str, runner: str, environment: dict[str, str]) -> str | None:
    try:
        done = subprocess.run(
            [program, "-c", _PROBE, runner],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except OSError as error:
        return f"it cannot start ({error.strerror})"
    except subprocess.TimeoutExpired:
        return f"it does not start within {_PROBE_SECONDS:g}s"
    if not done.returncode:
        return None
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    return limits.head(lines[-1], 200) if lines else f"it exits with status {done.returncode}"
