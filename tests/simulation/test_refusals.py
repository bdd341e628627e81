"""What the API server refuses shows in the status, and a failure that passes leaves no trace."""

import pytest
from tests.simulation.world import task, tasks

PARENT = task("parent", child={"$literal": {"tasks": tasks(1)}})
QUOTA = "exceeded quota: objects"


def test_a_forbidden_child_shows_in_the_status_until_it_is_allowed(world):
    world.warm(1)
    world.forbids = QUOTA
    dispatch = world.apply([PARENT])
    world.run_for(3)
    assert dispatch.status.message == f"the child Dispatch of task 'parent' cannot be created: {QUOTA}"
    world.forbids = None
    world.finish(dispatch, limit=3)
    assert (dispatch.status.phase, dispatch.status.message) == ("Succeeded", None)


def test_a_run_whose_child_is_forbidden_can_be_cancelled(world):
    world.warm(1)
    world.forbids = QUOTA
    dispatch = world.apply([PARENT])
    world.run_for(3)
    world.patch(dispatch, cancel=True)
    world.finish(dispatch, limit=3)
    world.forbids = None
    world.run_for(10)
    assert dispatch.status.phase == "Cancelled" and not world.children(dispatch)


@pytest.mark.parametrize("spec", [{}, {"workers": {"maxWorkers": 1}}], ids=["default", "private"])
def test_a_refused_pool_shows_in_the_status_and_in_the_error(world, spec):
    world.forbids = QUOTA
    dispatch = world.apply(tasks(1), **spec)
    world.run_for(3)
    assert f"the operator cannot create it: {QUOTA}" in dispatch.status.message
    world.finish(dispatch, limit=40)
    assert QUOTA in dispatch.status.error.message


def test_a_pool_that_exists_at_last_is_healthy(world):
    world.forbids = QUOTA
    dispatch = world.apply(tasks(1))
    world.run_for(3)
    world.pool()
    world.finish(dispatch)
    assert world.pool_statuses["default"].message is None


def test_a_setup_that_fails_for_a_while_runs_again_on_the_same_worker(world):
    world.warm(1)
    dispatch = world.apply(tasks(1, 5), setup=[{"call": "sim:flaky"}])
    world.run_for(4)
    assert (dispatch.status.phase, dispatch.status.message) == ("Running", None)
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded" and len(world.created) == 1


def test_a_setup_that_has_used_up_its_tries_runs_again_for_a_later_task(world):
    (pod,) = world.warm(1)
    dispatch = world.apply(tasks(1), setup=[{"call": "sim:broken"}], open=True)
    world.run_for(10)
    assert dispatch.node("t0").error.reason == "SetupFailed" and len(pod.setups_run) == 3
    world.apply_node(dispatch, task("later"))
    world.run_for(10)
    assert len(pod.setups_run) == 4
