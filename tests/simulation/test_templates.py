"""A run keeps the templates with which it was admitted."""

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import Weather, World, task, tasks


def version(number, **spec):
    chain = [task("first", 2, returns=number), task("last", 2, after=["first"], returns=number)]
    return {"tasks": chain, "result": [{"$from": "first"}, {"$from": "last"}]} | spec


def test_a_missing_template_holds_the_run_until_it_is_there(world):
    dispatch = world.apply(None, template="job")
    world.run_for(30)
    assert (dispatch.status.phase, world.attempts) == ("Pending", [])
    assert "waiting for the DispatchTemplate 'job'" in dispatch.status.message
    world.template("job", version(1))
    world.finish(dispatch)
    assert (dispatch.status.result, dispatch.status.message) == ("[1,1]", None)


def test_a_held_run_can_be_cancelled(world):
    dispatch = world.apply(None, template="job")
    world.run_for(1)
    world.patch(dispatch, cancel=True)
    world.finish(dispatch)
    assert dispatch.status.phase == "Cancelled"


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_edits_and_restarts_never_mix_versions(seed):
    world = World(seed, Weather(write=0.05, write_fails=0.2, write_unanswered=0.2))
    Checkers(world)
    world.warm(2)
    world.template("job", version(1))
    world.template(
        "outer", {"tasks": [{"name": "each", "template": "job", "forEach": [1, 2, 3]}], "parallelism": 1}
    )
    runs = [world.apply(None, template="job"), world.apply(None, template="outer")]
    for number in range(2, 8):
        world.run_for(world.random.choice([0.02, 0.1, 0.3, 3]))
        world.stop_operator()
        world.template("job", version(number))
        world.start_operator()
    world.run_until(lambda: all(each.status and each.status.templates for each in runs))
    world.templates.clear()
    world.finish(*runs)
    generation = runs[0].status.templates.generation
    assert runs[0].status.result == f"[{generation},{generation}]"
    assert (
        len({(each.status.templates.generation, each.status.result) for each in world.children(runs[1])}) == 1
    )


def test_a_cycle_fails_the_run_before_any_task_starts(world):
    world.template("a", {"tasks": [task("work"), {"name": "next", "template": "b"}]})
    world.template("b", {"tasks": [{"name": "next", "template": "a"}]})
    world.finish(dispatch := world.apply(None, template="a"))
    assert "templates form a cycle: 'a' runs 'b' runs 'a'" in dispatch.status.message
    assert world.attempts == []


def test_a_templates_settings_hold_through_a_restart_unless_the_run_sets_its_own(world):
    world.warm(4)
    settings = {"concurrencyKey": "one", "parallelism": 1, "ttlAfterFinished": "100s"}
    world.template("job", {"tasks": tasks(2, 5)} | settings)
    first = world.apply(None, template="job")
    world.run_for(1)
    second = world.apply(None, template="job", parallelism=2, ttlAfterFinished="1000s")
    world.stop_operator()
    world.start_operator()
    world.finish(first, second)
    starts = [round((each.started - world.attempts[0].started) / 5) for each in world.attempts]
    assert starts == [0, 1, 2, 2]
    world.stop_operator()
    world.start_operator()
    world.run_for(110)
    assert (first.deleted, second.deleted) == (True, False)


def test_the_pool_of_a_templates_workers_goes_with_the_run(world):
    world.template("job", version(1, workers={"maxWorkers": 1}))
    world.finish(world.apply(None, template="job"))
    assert world.private_pools
    world.run_until(lambda: not world.pools)


def test_each_span_of_a_run_names_its_template(world):
    world.template("job", version(1))
    world.finish(world.apply(None, template="job"))
    assert {dict(each.shared).get("towline.template") for each in world.spans} == {"job"}
