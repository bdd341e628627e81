"""Items that failed are counted, and a `runIf` task hears of each."""

import json

import pytest
from tests.simulation.world import task

from towline.cli.progress import counts
from towline.protocol import limits


def restarted_between(world, graph, restart):
    dispatch = world.apply([*graph, task("slow", 30), task("alarm", fields={"runIf": "always"})])
    world.run_for(20)
    if restart:
        world.start_operator()
    world.finish(dispatch)
    return dispatch.status, json.loads(world.attempts_of("alarm")[0].definition.failures)


@pytest.mark.parametrize("restart", [False, True])
def test_tolerated_failures_show_in_the_status(world, restart):
    world.warm(3)
    first = task("map", fails=[0, 9, 0, 0], fields={"forEach": {"range": 8}, "toleratedFailures": 2})
    status, _ = restarted_between(world, [first, task("next", fields={"forEach": {"$each": "map"}})], restart)
    assert (status.phase, status.message) == ("Succeeded", "2 of 16 items failed, which was tolerated")
    assert counts(status) == "4/4 tasks, 12/16 items (2 failed, 2 skipped)"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("count", [12, 400])
def test_a_handler_hears_of_each_item_that_failed(world, restart, count):
    world.warm(3)
    graph = [task("map", fails=[0, 9, 0, 0], fields={"forEach": {"range": count}, "toleratedFailures": 1})]
    _, failures = restarted_between(world, graph, restart)
    indexes = [each["index"] for each in failures]
    assert len(set(indexes)) == len(indexes) == min(count // 4, limits.FAILURES_SHOWN)
    assert indexes == sorted(indexes) and {index % 4 for index in indexes} == {1}
