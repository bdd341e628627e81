"""The chart with an S3-compatible store, served by SeaweedFS beside the test cluster."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from tests.e2e.kubectl import wait_until

pytestmark = pytest.mark.skipif(
    "OPERATOR_IMAGE" in os.environ, reason="the server runs beside the test cluster"
)

INSIDE = [Path(__file__).with_name("testcluster"), "exec"]
ADDRESS = "10.250.0.1"
KEYS = {"AWS_ACCESS_KEY_ID": "towline", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


def weed(command):
    shell = [*INSIDE, "timeout", "20", "weed", "shell", f"-master={ADDRESS}:9333"]
    return subprocess.run(shell, input=command, capture_output=True, text=True).stdout


@pytest.fixture
def bucket(tmp_path, operator):
    """The chart's values for it."""
    server = [
        *INSIDE,
        "weed",
        "server",
        "-s3",
        f"-ip={ADDRESS}",
        f"-dir={tmp_path}",
        "-master.telemetry=false",
    ]
    server += ["-master.volumeSizeLimitMB=64", "-volume.max=32"]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(server, env=os.environ | KEYS, stderr=log, start_new_session=True)
    try:
        wait_until(lambda: "data" in weed("s3.bucket.create -name data\ns3.bucket.list"), "the bucket")
        operator.kubectl.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bucket"}, "stringData": KEYS}
        )
        s3 = {"url": "s3://data/towline", "endpoint": f"http://{ADDRESS}:8333", "credentialsSecret": "bucket"}
        yield {"store": {"s3": s3}}
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        operator.kubectl("delete", "secret", "bucket", "--ignore-not-found")


def test_values_and_logs_go_to_the_bucket_and_leave_it_with_their_dispatch(
    kubectl, towline, bucket, chart_values
):
    source = "def make():\n    print('making')\n    return 'x' * 100_000\n"
    tasks = [
        {"name": "make", "call": "make"},
        {"name": "count", "call": "builtins:len", "args": [{"$from": "make"}], "isolation": "pod"},
    ]
    with chart_values(bucket):
        uid = kubectl.dispatch("stored", source=source, tasks=tasks)["metadata"]["uid"]
        assert kubectl.finished("stored")["result"] == "100000"
        assert towline("logs", "stored", "make").stdout == "making\n"

        digest = json.loads(kubectl.nodes("stored")["make"]["result"])["$stored"]["digest"]
        listing = f"fs.ls /buckets/data/towline/v1/{kubectl.namespace}/{uid}/objects"
        assert digest in weed(listing).split()
        kubectl("delete", "dispatch", "stored")
        wait_until(lambda: digest not in weed(listing).split(), "the data to be freed")
