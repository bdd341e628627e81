"""URL inputs and `publish`: which outcomes are reused, and which workers get such tasks."""

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import World, task

SOURCE, TARGET = "s3://data/in", "s3://data/out"
READS = {"inputs": {"in": SOURCE}}
PUBLISHES = {"outputs": {"out": "out"}, "publish": {"out": TARGET}}


@pytest.fixture
def world():
    world = World(worker_image="worker:1")
    world.objects[SOURCE] = 1
    Checkers(world)
    return world


def run(world, *graph, **spec):
    """The Dispatch, and the names of the tasks whose code ran."""
    before = len(world.attempts)
    world.finish(dispatch := world.apply(list(graph), **spec))
    return dispatch, {each.task for each in world.attempts[before:] if not each.reused}


@pytest.mark.parametrize("more", [{}, {"forEach": {"range": 3}}])
def test_a_retry_runs_a_task_and_its_followers_again_only_if_the_object_has_changed(world, more):
    graph = [task("read", fields=READS | more), task("follow", after=["read"]), task("other")]
    first, _ = run(world, *graph)
    second, ran = run(world, *graph, retryOf=first.ref.name)
    assert (ran, second.status.tasks.reused) == (set(), 3)
    world.objects[SOURCE] = 2
    third, ran = run(world, *graph, retryOf=second.ref.name)
    assert ran == {"read", "follow"}
    assert "an object at one of its input URLs has changed" in third.node("read").reuse[0]


def test_a_gang_with_a_url_runs_again_with_its_followers(world):
    graph = [task("read", fields=READS | {"gang": {"size": 2}}), task("follow", after=["read"])]
    first, _ = run(world, *graph)
    world.objects[SOURCE] = 2
    assert run(world, *graph, retryOf=first.ref.name)[1] == {"read", "follow"}


def test_a_cached_outcome_is_replaced_when_the_object_changes(world):
    read = task("read", fields=READS | {"cache": True})
    ran = []
    for world.objects[SOURCE] in (1, 1, 2, 2):
        ran.append(bool(run(world, read)[1]))
    assert ran == [True, False, True, False]


def test_another_url_is_another_input_even_at_the_same_version(world):
    world.objects["s3://data/other"] = 1
    first, _ = run(world, task("read", fields=READS | {"cache": True}))
    other = task("read", fields={"inputs": {"in": "s3://data/other"}, "cache": True})
    assert run(world, other, retryOf=first.ref.name)[1] == {"read"}


@pytest.mark.parametrize("cache", [False, True])
def test_a_reused_outcome_is_published_again(world, cache):
    write = task("write", fields=PUBLISHES | {"cache": cache})
    first, _ = run(world, write)
    published = world.objects.pop(TARGET)
    assert run(world, write, **({} if cache else {"retryOf": first.ref.name}))[1] == set()
    assert world.objects[TARGET] == published


@pytest.mark.parametrize("cache", [False, True])
def test_the_result_of_a_child_workflow_that_reads_a_url_is_never_reused_unchecked(world, cache):
    inner = {"$literal": {"tasks": [task("read", fields=READS)]}}
    outer = {"$literal": {"tasks": [task("middle", child=inner)]}}
    parent = task("parent", child=outer, fields={"cache": cache})
    first, _ = run(world, parent)
    world.objects[SOURCE] = 2
    assert "read" in run(world, parent, **({} if cache else {"retryOf": first.ref.name}))[1]


def test_a_reuse_survives_a_restart_of_the_operator(world):
    read = task("read", 5, fields=READS | {"cache": True})
    first, _ = run(world, read)
    second = world.apply([read])
    world.run_until(lambda: len(world.attempts) == 2)
    world.start_operator()
    world.finish(second)
    assert (second.status.result, second.node("read").reused_from) == (first.status.result, first.ref.name)
    assert len(world.attempts) == 2


@pytest.mark.parametrize("fields", [READS, PUBLISHES, READS | {"isolation": "pod"}])
def test_a_pool_whose_workers_are_too_old_says_so(world, fields):
    world.protocol = 1
    dispatch, ran = run(world, task("old"), task("new", fields=fields))
    assert ran == {"old"}
    assert "those of WorkerPool 'default' speak 1; upgrade" in dispatch.status.message


@pytest.mark.parametrize(
    ("graph", "spec"),
    [
        ([task("reads-the-instant")], {"scheduledTime": "2026-03-01T00:00:00+00:00"}),
        ([{"name": "child", "template": "load"}], {}),
        ([{"name": "flow", "call": "towline.authoring.deployments:start"}], {}),
    ],
)
def test_nor_do_such_workers_get_a_scheduled_run_or_start_a_template(world, graph, spec):
    world.protocol = 1
    world.template("load", {"tasks": [task("a")]})
    dispatch, ran = run(world, *graph, **spec)
    assert ran == set()
    assert "those of WorkerPool 'default' speak 1; upgrade" in dispatch.status.message


def test_after_an_upgrade_such_tasks_wait_for_the_new_workers(world):
    world.protocol = 1
    world.warm(2)
    busy = world.apply([task("long", 60)])
    world.run_until(lambda: world.attempts)
    world.protocol, world.config["worker_image"] = 2, "worker:2"
    world.start_operator()
    dispatch, _ = run(world, task("new", 1, fields=READS | {"forEach": {"range": 20}}))
    world.finish(busy)
    assert (dispatch.status.phase, busy.status.phase) == ("Succeeded", "Succeeded")


def test_on_a_cluster_a_local_target_fails_before_its_parents_have_run(world):
    write = task("write", after=["slow"], fields=PUBLISHES | {"publish": {"out": "file:/tmp/out"}})
    dispatch = world.apply([task("slow", 1000), write], failFast=True)
    world.finish(dispatch, limit=60)
    assert "file: works only in a local run" in dispatch.status.message
