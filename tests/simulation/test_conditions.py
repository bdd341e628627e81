"""`when` with comparisons, and `ifSkipped`."""

import pytest
from tests.simulation.test_campaigns import phases
from tests.simulation.world import task

SKIP = {"ifSkipped": "skip"}
VALUES = {"score": 0.95, "label": "good", "count": 1, "yes": True, "list": [1, "a"], "none": None}


def part(name):
    return {"$from": "values", "path": [name]}


def outcome_of(world, *conditions):
    guarded = [task(f"c{number}", fields={"when": each}) for number, each in enumerate(conditions)]
    dispatch = world.apply([task("values", returns=VALUES), *guarded], parameters={"least": 0.9})
    world.finish(dispatch)
    return [dispatch.node(each["name"]) for each in guarded]


def test_conditions_compare_references_and_constants_and_convert_nothing(world):
    unordered = {"lt": [part("none"), 1]}
    true = [
        {"gt": [part("score"), {"$param": "least"}]},
        {"ge": [part("count"), 1]},
        {"le": [part("count"), 1.0]},
        {"lt": ["bad", part("label")]},
        {"eq": [part("count"), 1.0]},
        {"eq": [part("none"), None]},
        {"ne": [part("count"), "1"]},
        {"in": ["a", part("list")]},
        {"all": [part("yes"), {"not": False}]},
        {"any": [part("yes"), unordered]},
    ]
    false = [
        {"gt": [part("count"), 1]},
        {"lt": [part("count"), 1]},
        {"eq": [part("count"), True]},
        {"eq": [part("list"), [True, "a"]]},
        {"in": [part("yes"), [1, "true"]]},
        {"not": part("yes")},
        {"all": [{"ne": [part("none"), None]}, unordered]},
        {"any": []},
    ]
    found = [each.phase for each in outcome_of(world, *true, *false)]
    assert found == ["Succeeded"] * len(true) + ["Skipped"] * len(false)


def test_values_that_cannot_be_compared_fail_the_task_and_are_named(world):
    wrong = [{"gt": [part("label"), 3]}, {"in": ["g", part("label")]}, {"not": part("count")}]
    assert [each.error.message for each in outcome_of(world, *wrong)] == [
        'when: gt needs two numbers or two strings, and got the string "good" and the number 3',
        'when: in needs a list as its second value, and got the string "good"',
        "when: it needs true or false, and got 1",
    ]


@pytest.mark.parametrize("restart", [False, True])
def test_a_false_condition_skips_its_branch_through_groups_and_items_and_the_run_succeeds(world, restart):
    graph = [
        task("build", fields={"when": False, "group": "stage"}),
        task("slow", 5, fields={"group": "stage"}),
        task("map", after=["stage"], fields={"forEach": {"range": 3}}),
        task("each", fields={"forEach": {"$each": "map"}}),
        task("publish", uses=["each"]),
        task("join", uses=["publish"], fields={"ifSkipped": "run"}),
        task("last", after=["join"]),
        task("clean", fields={"runIf": "always"}),
    ]
    dispatch = world.apply(graph, defaults=SKIP)
    if restart:
        world.run_until(lambda: world.attempts_of("slow"))
        world.stop_operator()
        world.start_operator()
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
    assert {each.task for each in world.attempts} == {"slow", "join", "last", "clean"}
    assert {phases(dispatch)[name] for name in ("map", "each", "publish")} == {"Skipped"}
    assert dispatch.node("map").message == "it depends on 'build', which was skipped"


def test_added_tasks_take_conditions_and_the_default_of_if_skipped(world):
    dispatch = world.apply([task("values", returns=VALUES)], open=True, defaults=SKIP)
    world.apply_node(dispatch, task("after", after=["low"]))
    world.apply_node(dispatch, task("low", fields={"when": {"lt": [part("score"), 0.5]}}))
    world.apply_node(dispatch, task("high", fields={"when": {"gt": [part("score"), 0.5]}}))
    world.run_for(5)
    world.patch(dispatch, open=False)
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
    assert [dispatch.node(name).phase for name in ("low", "after", "high")] == [
        "Skipped",
        "Skipped",
        "Succeeded",
    ]
