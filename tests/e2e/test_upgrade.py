"""`helm upgrade` from the last release, built from its own Dockerfiles, while its workers run tasks."""

import json
import os
import subprocess
from collections import Counter

import pytest
from tests import released
from tests.e2e.faults import control, own_cluster
from tests.e2e.kubectl import CHART, wait_until

pytestmark = [own_cluster, pytest.mark.timeout(900)]  # the first run builds two images

TAG = released.COMMIT[:12]
ITEMS = 20


def build(name, dockerfile):
    options = ["--quiet", "--isolation=chroot", "--layers", "--volume=/etc/ssl/certs:/etc/ssl/certs:ro"]
    options += ["--build-arg=BASE_IMAGE=localhost/python-base", f"--tag=localhost/{name}:{TAG}"]
    subprocess.run(["buildah", "build", *options, "-f", dockerfile, "."], cwd=released.source(), check=True)
    control("load", f"localhost/{name}:{TAG}")
    return {"repository": f"localhost/{name}", "tag": TAG}


@pytest.fixture
def upgrade(operator):
    """Installs the release in place of this checkout. Gives the function that upgrades it again."""
    images = {
        "image": build("towline-operator", "Dockerfile"),
        "workerImage": build("towline-worker", "worker_image/Dockerfile"),
    }
    values = json.loads(operator.helm("get", "values", "towline", "-o", "json"))
    try:
        operator.helm("uninstall", "towline", "--wait")
        chart = released.source() / "helm/towline"
        operator.helm("install", "towline", chart, "--wait", "--timeout=3m", values=images)
        operator.wait_until_ready()
        yield lambda: operator.upgrade(values)
    finally:
        options = ["--install", "--reset-values", "--wait", "--timeout=3m"]
        operator.helm("upgrade", "towline", CHART, *options, values=values)
        operator.wait_until_ready()


def test_runs_finish_on_the_releases_workers_and_its_client_still_works(
    upgrade, kubectl, operator, witness, succeed
):
    old_client = {"env": os.environ | released.environment()}
    pinned = {"containers": [{"name": "worker", "image": f"localhost/towline-worker:{TAG}"}]}
    kubectl.pool(maxWorkers=1, slots=2)  # its worker has the chart's image, and so is replaced
    kubectl.pool("pinned", maxWorkers=1, slots=2, template={"spec": pinned})
    tasks = [
        {"name": "large", "call": "operator:mul", "args": ["x", 100_000]},
        *({"name": name, "call": "hold", "dependsOn": ["large"]} for name in ("long1", "long2")),
        {"name": "items", "call": "hold", "forEach": {"range": ITEMS}, "pool": "pinned"},
        {
            "name": "last",
            "call": "builtins:len",
            "args": [{"$from": "large"}],
            "dependsOn": ["long1", "items"],
        },
    ]
    kubectl.dispatch("run", source=witness.source, tasks=tasks, result={"$from": "last"})
    old_workers = {each["worker"] for each in witness.wait_for(4)}
    assert TAG in operator.image()

    upgrade()
    assert TAG not in operator.image()
    wait_until(lambda: kubectl.status("workerpool", "pinned").get("ready"), "the old worker to connect")
    witness.open_gate()

    assert kubectl.finished("run")["result"] == "100000"
    starts = witness.seen("starts")
    jobs = Counter((each["task_name"], each["index"]) for each in starts)
    assert jobs == Counter([("long1", None), ("long2", None), *(("items", n) for n in range(ITEMS))])
    assert {each["worker"] for each in starts} == old_workers
    assert kubectl.nodes("run")["last"]["worker"] not in old_workers

    assert json.loads(succeed("result", "run", "large", **old_client)) == "x" * 100_000
    for example in ("squares.yaml", "word_count/word_count.py:word_count"):
        assert succeed("submit", released.source() / "examples" / example, "--watch", **old_client)
    assert "Succeeded" in succeed("get", "@latest", **old_client)
    succeed("logs", "@latest", **old_client)
