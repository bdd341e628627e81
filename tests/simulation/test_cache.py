"""The cache on a cluster, where the chart chooses images and the operator sees no task's files."""

from pathlib import Path

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import World, task

from towline.data import values

CACHED = {"cache": True}


@pytest.fixture
def world():
    world = World(worker_image="worker:1")
    Checkers(world)
    return world


def upgrade(world, image):
    world.config["worker_image"] = image
    world.start_operator()


def run(world, *graph, **spec):
    """The Dispatch, and whether any task had to run."""
    before = len(world.attempts)
    world.finish(dispatch := world.apply(list(graph), **spec))
    assert dispatch.status.phase == "Succeeded"
    return dispatch, len(world.attempts) > before


@pytest.mark.parametrize("own_image", [False, True])
def test_the_charts_image_counts_for_the_workers_and_the_cache_of_a_pool_that_names_none(world, own_image):
    world.warm(1, **({"template": {"spec": {"containers": [{"image": "mine:1"}]}}} if own_image else {}))
    run(world, task("t", fields=CACHED))
    workers = set(world.pods)
    for image, is_new in (("worker:1", False), ("worker:2", not own_image)):
        upgrade(world, image)
        world.run_for(10)
        assert bool(workers & set(world.pods)) is not is_new
        dispatch, has_run = run(world, task("t", fields=CACHED))
        assert has_run is is_new
    assert ("in its image or requirements" in dispatch.node("t").reuse[0]) is not own_image


def test_what_a_worker_of_the_old_image_finishes_is_not_cached_for_the_new_one(world):
    world.warm(1)
    first = world.apply([task("t", 20, fields=CACHED)])
    world.run_for(5)
    upgrade(world, "worker:2")
    world.finish(first)
    assert len(world.attempts) == 1
    assert [run(world, task("t", 20, fields=CACHED))[1] for _ in range(2)] == [True, False]


def test_a_task_that_takes_a_path_is_never_reused_where_its_files_cannot_be_checked(world, tmp_path):
    world.warm(1)
    argument = {"$value": values.encode([Path("/mnt/data")], tmp_path).text}
    reader = task("t", fields=CACHED) | {"args": [argument]}
    first, _ = run(world, reader)
    second, has_run = run(world, reader, retryOf=first.ref.name)
    assert has_run
    assert [each.partition(":")[0] for each in second.node("t").reuse] == [
        f"not reused from {first.ref.name}",
        "not cacheable",
    ]
    assert "/mnt/data" in second.node("t").reuse[1]


def test_a_refresh_reaches_a_groups_tasks_and_those_that_merely_follow_them(world):
    world.warm(1)
    graph = [task("load", fields={"group": "early"}), task("other"), task("publish", after=["early"])]
    first, _ = run(world, *graph)
    run(world, *graph, retryOf=first.ref.name, refresh=["early"])
    assert [each.task for each in world.attempts[3:]] == ["load", "publish"]


def test_a_refreshed_task_that_is_cut_short_leaves_no_old_outcome_for_the_next_run(world):
    world.warm(1)
    run(world, task("t", 5, fields=CACHED))
    refreshing = world.apply([task("t", 5, fields=CACHED)], refresh=["t"])
    world.run_for(2)
    world.patch(refreshing, cancel=True)
    world.finish(refreshing)
    assert run(world, task("t", 5, fields=CACHED))[1]
