"""Chooses the Python that runner processes use."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from towline.protocol import limits, runtime

PYTHON_VARIABLE = "TOWLINE_PYTHON"

_OLDEST = (3, 11)
_NAMES = ("python", "python3", "python3.13", "python3.12", "python3.11")
_PROBE_SECONDS = 60.0

# This script must be valid syntax in every Python version, so that it can report an old one.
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
    runner: tuple[str, ...]  # the interpreter's arguments that start the runner
    environment: dict[str, str]
    problem: str | None = None  # why the image has no usable Python; if set, only commands can run

    def inside(self, venv: Path) -> Self:
        """This Python with a virtual environment activated, which commands see too."""
        path = f"{venv}/bin{os.pathsep}{self.environment.get('PATH', os.defpath)}"
        environment = self.environment | {"PATH": path, "VIRTUAL_ENV": str(venv)}
        return replace(self, program=(f"{venv}/bin/python",), environment=environment)


def choose(root: Path | None, environment: dict[str, str]) -> Python:
    """The agent's own Python or, if the agent runs from the runtime at `root`, the image's Python."""
    if root is None:
        return Python((sys.executable,), ("-m", "towline_worker.runner"), environment)
    runner = str(root / runtime.RUNNER)
    named = environment.get(PYTHON_VARIABLE)
    found = (shutil.which(name, path=environment.get("PATH")) for name in ([named] if named else _NAMES))
    reasons: list[str] = []
    for program in filter(None, found):
        if (reason := _why_unusable(program, runner, environment)) is None:
            return Python((os.path.abspath(program),), (runner,), environment)
        reasons.append(f"{program} will not do: {reason}")
    lack = f"{PYTHON_VARIABLE} names {named!r}, which it lacks" if named else "it has none on its PATH"
    problem = (
        f"Python code needs an image with Python {_OLDEST[0]}.{_OLDEST[1]} or later, and "
        f"{reasons[0] if reasons else lack}; use another image, name a Python in {PYTHON_VARIABLE}, "
        "or run a command"
    )
    return Python(tuple(runtime.python(str(root))), (runner,), environment, problem)


def _why_unusable(program: str, runner: str, environment: dict[str, str]) -> str | None:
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
