"""The MPI example across pods. Its image takes too long to build for every run of these tests."""

import json
import os
import subprocess

import pytest
from tests.e2e.conftest import ROOT
from tests.e2e.faults import TESTCLUSTER

IMAGE = "localhost/towline-test-mpi:e2e"


@pytest.mark.skipif(not os.environ.get("TEST_MPI"), reason="set TEST_MPI=1 to build an image with Open MPI")
@pytest.mark.timeout(900)
def test_one_mpi_job_spans_three_pods(kubectl, operator, succeed):
    build = ["buildah", "build", "--quiet", "--isolation=chroot", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"]
    build += ["--tag", IMAGE, f"--build-arg=WORKER_IMAGE={operator.worker_image()}", ROOT / "examples/mpi"]
    subprocess.run(build, check=True)
    subprocess.run([TESTCLUSTER, "load", IMAGE], check=True)
    kubectl.pool(maxWorkers=3, template={"spec": {"containers": [{"name": "worker", "image": IMAGE}]}})
    result = succeed("submit", "--watch", "examples/mpi/pi.py:pi")
    assert json.loads(result) == {"pi": 3.14159265, "ranks": 3, "workers": 3}
    assert len(kubectl.workers()) == 3
