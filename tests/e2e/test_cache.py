"""The cache on the cluster: who may list and clear it, and what a new worker image does to it."""

import json

from tests.e2e.kubectl import resource, wait_until
from tests.integration.campaign import documents, task

SOURCE = """
import uuid

def draw(**names):
    return "".join(names) + uuid.uuid4().hex
"""
TASK = task("draw", "draw", kwargs={"a": 0, "z": 0}, keywordOrder=["z", "a"], cache=True)


def test_the_cache_is_refreshed_listed_and_cleared_by_those_who_may(
    kubectl, kubeconfig, towline, succeed, tmp_path
):
    kubectl.pool(maxWorkers=1)
    file = tmp_path / "draw.json"
    file.write_text(documents(resource("Dispatch", "draw", {"source": SOURCE, "tasks": [TASK]})))

    def draw(*options):
        return json.loads(succeed("submit", file, "--watch", *options))

    def listed():
        return [each["task"] for each in json.loads(succeed("cache", "list", "-o", "json"))]

    first = draw()
    assert first.startswith("za") and draw("--no-cache") != first and draw() == first
    assert "cache hit" in succeed("explain", "@latest", "draw")
    assert first != draw("--refresh", "draw") == draw()

    for user in ("reader", "stranger"):
        kubectl("create", "serviceaccount", user)
    reader = f"{kubectl.namespace}:reader"
    kubectl("create", "rolebinding", "reader", "--clusterrole=towline-view", f"--serviceaccount={reader}")
    as_reader = kubectl.acting_as(f"system:serviceaccount:{reader}")
    wait_until(lambda: as_reader.run("get", "dispatches").returncode == 0, "the role")
    own = kubeconfig.read_text()
    config = json.loads(own)
    tokens = {user: kubectl("create", "token", user).strip() for user in ("reader", "stranger")}
    for user, may_list in (("reader", True), ("stranger", False)):
        config["users"][0]["user"] = {"token": tokens[user]}
        kubeconfig.write_text(json.dumps(config))
        assert (towline("cache", "list").returncode == 0) is may_list
        assert towline("cache", "clear").returncode == 2
    kubeconfig.write_text(own)

    kubectl("delete", "dispatches", "--all")
    assert listed() == ["draw"]
    assert succeed("cache", "clear") == "1 cache entry removed\n"
    assert listed() == [] and kubectl.items("dispatches") == []


def test_a_new_worker_image_replaces_the_workers_and_misses_the_cache(kubectl, operator, chart_values):
    def draw(name):
        kubectl.dispatch(name, source=SOURCE, tasks=[TASK])
        return kubectl.finished(name)["result"]

    kubectl.pool(minWorkers=1, maxWorkers=1)
    first, old = draw("first"), set(kubectl.workers())
    assert draw("second") == first
    # No such image is needed: the old workers must go, and the task must wait for a new one.
    with chart_values({"workerImage": {"tag": "another"}}):
        wait_until(lambda: not old & set(kubectl.workers()), "the old workers to go")
        kubectl.dispatch("third", source=SOURCE, tasks=[TASK])
        reuse = wait_until(lambda: kubectl.nodes("third").get("draw", {}).get("reuse"), "the miss")
        assert "in its image" in reuse[0]
