"""Uses Towline as a person at a shell does, in a folder and a TOWLINE_HOME of the test's own."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
TOWLINE = [sys.executable, "-P", "-m", "towline"]


def examples():
    """The file argument and the result of each example, as its README lists them."""
    rows = re.findall(r"\| `towline run (\S+)` \| `([^`]+)` \|", (ROOT / "examples/README.md").read_text())
    return {file: json.loads(result) for file, result in rows}


class Shell:
    def __init__(self, directory):
        self.folder, self.home = directory / "folder", directory / "home"
        self.folder.mkdir()
        self.env = os.environ | {
            "TOWLINE_HOME": str(self.home),
            "KUBECONFIG": str(directory / "no-kubeconfig"),
        }
        self.env.pop("KUBERNETES_SERVICE_HOST", None)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def manifest(self, name, **spec):
        dispatch = {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "metadata": {"name": name}}
        return self.write(f"{name}.json", json.dumps(dispatch | {"spec": spec}))

    def run(self, *command, status=0, env=None, **options):
        options = {"cwd": self.folder, "env": self.env | (env or {}), "timeout": 120} | options
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    def towline(self, *arguments, **options):
        return self.run(*TOWLINE, *arguments, **options)

    def statuses(self, run="@latest"):
        """Of each task of a local run, by name."""
        shown = json.loads(self.towline("get", "--local", run, "-o", "json").stdout)
        return {each["name"]: each["status"] for each in shown["tasks"]}

    def python(self, *arguments, **options):
        return self.run(sys.executable, *arguments, **options)

    @contextlib.contextmanager
    def started(self, *arguments):
        """`towline` in the background, in a process group of its own as a shell would put it."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [*TOWLINE, *arguments], cwd=self.folder, env=self.env, process_group=0, **pipes
        ) as job:
            try:
                yield job
            finally:
                job.kill()


def survivors(processes):
    """Those that still run."""
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
