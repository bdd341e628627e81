"""The images of the last release, built from its own Dockerfiles while other tests wait for the cluster."""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests import released
from tests.e2e.faults import control

TAG = released.COMMIT[:12]
_IMAGES = {
    "image": ("localhost/towline-operator", "Dockerfile"),
    "workerImage": ("localhost/towline-worker", "worker_image/Dockerfile"),
}


def _build():
    options = ["--quiet", "--isolation=chroot", "--layers", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"]
    options += ["--build-arg=BASE_IMAGE=localhost/python-base"]
    for name, dockerfile in _IMAGES.values():
        command = ["nice", "buildah", "build", *options, f"--tag={name}:{TAG}", "-f", dockerfile, "."]
        done = subprocess.run(command, cwd=released.source(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@functools.cache
def start_building():
    return ThreadPoolExecutor(1).submit(_build)


def load():
    """Put them on the cluster's hosts, and give the chart's values for them."""
    start_building().result()
    control("load", *(f"{name}:{TAG}" for name, _ in _IMAGES.values()))
    return {value: {"repository": name, "tag": TAG} for value, (name, _) in _IMAGES.items()}
