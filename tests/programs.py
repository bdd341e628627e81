"""Real servers and tools that tests need, and that may not be installed."""

import contextlib
import fcntl
import os
import shutil
import subprocess

import platformdirs
import pytest

CACHE = platformdirs.user_cache_path("towline-tests")


def give_up(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@contextlib.contextmanager
def cache_lock():
    """Tests in several processes may want to install the same thing at once."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache_lock()
def find_program(name, package):
    """On the PATH, or else installed from conda-forge into the user's cache."""
    prefix = CACHE / name
    if found := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        give_up(f"this needs {name}, or micromamba to install it")
    shutil.rmtree(prefix, ignore_errors=True)  # of an installation that was interrupted
    options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
    places = [f"--root-prefix={CACHE / 'mamba'}", f"--prefix={prefix}"]
    subprocess.run(["micromamba", "create", *options, *places, package], check=True)
    return str(prefix / "bin" / name)
