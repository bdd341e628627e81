"""Tasks with an image of their own, and pools with requirements."""

import base64

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import World, task

from towline.data import encoded
from towline.graph.packing import pack_tasks

TOOL = {"image": "tools/sam:1"}


def test_a_task_with_an_image_gets_a_pod_of_that_image_without_the_pools_setup(world):
    world.pool(requirements=["numpy"], setup=[{"call": "sim:load"}])
    dispatch = world.apply([task("tool", 10, fields=TOOL), task("plain", after=["tool"])])
    world.run_until(lambda: world.attempts)
    world.start_operator()
    world.finish(dispatch)
    tool, plain = (each.worker for each in world.attempts)
    assert (tool.create.image, tool.create.dedicated, tool.setups_run) == ("tools/sam:1", True, [])
    assert (plain.create.image, plain.setups_run) == (None, [("", "process")])


def test_other_requirements_replace_the_workers(world):
    (first,) = world.warm(1, requirements=["numpy"])
    world.pool(requirements=["scipy"])
    world.finish(world.apply([task("a")]))
    (attempt,) = world.attempts
    assert attempt.worker is not first and attempt.worker.prepared == {"": None}


def test_a_lost_attempt_is_torn_down_in_its_own_image(world):
    dispatch = world.apply([task("job", 5, fields=TOOL | {"executor": {"use": "slurm"}})])
    world.run_until(lambda: world.attempts)
    world.kill(world.attempts[0].worker)
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
    seen = [(bool(each.teardown), each.worker.create.image) for each in world.attempts]
    assert seen == [(False, "tools/sam:1"), (True, "tools/sam:1"), (False, "tools/sam:1")]


def inline(world):
    return world.apply([task("t", fields=TOOL)])


def by_default(world):
    return world.apply([task("t")], defaults=TOOL)


def packed(world):
    data = pack_tasks([task("t", fields=TOOL)])
    payload = {"digest": encoded.digest_of(data), "data": base64.b64encode(data).decode()}
    return world.apply([], packedTasks=payload)


def in_a_child(world):
    return world.apply([task("parent", child={"$literal": {"tasks": [task("t", fields=TOOL)]}})])


def added(world):
    dispatch = world.apply([], open=True)
    world.apply_node(dispatch, task("t", fields=TOOL))
    world.run_for(1)
    world.patch(dispatch, open=False)
    return dispatch


@pytest.mark.parametrize("way", [inline, by_default, packed, in_a_child, added])
@pytest.mark.parametrize(
    ("approved_pools", "pool", "allowed"),
    [
        (False, {}, True),
        (False, {"taskImages": []}, False),
        (True, {}, False),
        (True, {"taskImages": ["tools/sam", "other/*"]}, False),
        (True, {"taskImages": ["tools/*"]}, True),
    ],
)
def test_the_pool_decides_on_an_image_however_the_task_arrives(way, approved_pools, pool, allowed):
    world = World(approved_pools=approved_pools)
    Checkers(world)
    world.pool(**pool)
    world.finish(dispatch := way(world))
    assert any(pod.create.image for pod in world.created) == allowed
    if allowed:
        assert dispatch.status.phase == "Succeeded"
    else:
        assert "does not list the image 'tools/sam:1' in spec.taskImages" in dispatch.status.message


def test_a_refused_image_fails_before_the_tasks_parents_have_run(world):
    world.pool(taskImages=[])
    dispatch = world.apply([task("long", 1000), task("t", after=["long"], fields=TOOL)], failFast=True)
    world.finish(dispatch, limit=30)
    assert "spec.taskImages" in dispatch.status.message


def test_an_image_that_cannot_be_pulled_is_reported_until_the_pending_timeout(world):
    world.warm(1, pendingTimeout="60s")
    world.pod_problem = "ImagePullBackOff: no such image"
    dispatch = inline(world)
    world.run_for(10)
    assert "no such image" in dispatch.status.message
    world.finish(dispatch, limit=70)
    assert dispatch.node("t").error.reason == "PendingTimeout"


@pytest.mark.parametrize("cache", [False, True])
def test_a_result_is_reused_only_with_the_same_image(world, cache):
    def runs(image):
        before, earlier = len(world.attempts), list(world.dispatches.values())
        retry = {"retryOf": earlier[-1].ref.name} if earlier and not cache else {}
        world.finish(world.apply([task("t", fields={"image": image, "cache": cache})], **retry))
        world.run_for(2)
        return len(world.attempts) > before

    assert [runs(image) for image in ("a:1", "a:1", "a:2", None)] == [True, False, True, True]


def test_a_cached_result_is_not_used_with_other_requirements(world):
    for requirement in ("numpy==1", "numpy==1", "numpy==2"):
        world.pool(requirements=[requirement])
        world.finish(world.apply([task("t", fields={"cache": True})]))
        world.run_for(2)
    assert [each.worker.create.spec.requirements for each in world.attempts] == [["numpy==1"], ["numpy==2"]]
