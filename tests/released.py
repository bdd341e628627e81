"""The last release, installed from this repository's history, for tests of what an upgrade must keep."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from tests.integration.shell import ROOT
from tests.programs import CACHE, cache_lock, give_up

COMMIT = "106e7d2c0e56b9586c38cb5f25b58ee32975c4de"


@functools.cache
def installation() -> Path:
    """A folder with the release's files in `source`, and its installed packages in `packages`."""
    folder = CACHE / f"release-{COMMIT[:12]}-{sys.implementation.cache_tag}"
    with cache_lock():
        if not folder.exists():
            _install(folder)
    return folder


def _install(folder):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", COMMIT], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        give_up(f"this needs git, and the commit {COMMIT} in the repository's history")
    draft = folder.with_suffix(".partial")
    shutil.rmtree(draft, ignore_errors=True)  # of an installation that was interrupted
    (draft / "source").mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", draft / "source"], input=archive.stdout, check=True)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", draft / "packages"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, draft / "source"], check=True)
    draft.rename(folder)


def source() -> Path:
    """The release's files, such as its `examples`."""
    return installation() / "source"


def environment() -> dict[str, str]:
    """With these variables, this Python and the processes that it starts import the release.

    For example: `shell.towline("run", file, env=released.environment())`.
    """
    return {"PYTHONPATH": str(installation() / "packages")}
