"""A large graph is built over many steps, between which anything may happen to its Dispatch."""

import gc
import weakref

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.leaks import assert_core_is_empty
from tests.simulation.world import World, task, tasks

from towline_operator.core.model import slices

MOMENTS = [0.005 * step for step in range(0, 40, 3)]  # from before it is compiled until it is released


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(slices, "SIZE", 2)
    monkeypatch.setattr(slices, "COMPILED_TASKS", 5)
    world = World()
    Checkers(world)
    world.warm(2)
    return world


def test_a_small_run_ends_while_a_large_one_is_still_being_built(world):
    large = world.apply(tasks(400))
    world.run_for(0.2)
    small = world.apply([task("a"), task("b", uses=["a"])])
    world.finish(small)
    assert {each.task for each in world.attempts} == {"a", "b"}
    world.finish(large)
    assert large.status.tasks.succeeded == 400


def test_the_task_with_the_highest_priority_is_released_first(world):
    world.finish(world.apply([*tasks(40, 1), task("urgent", 1, fields={"priority": 5})]))
    assert "urgent" in [each.task for each in world.attempts[:2]]


def test_a_large_spec_with_a_mistake_fails_with_its_cause(world):
    dispatch = world.apply([*tasks(10), task("last", after=["missing"])])
    world.finish(dispatch)
    assert (dispatch.status.phase, dispatch.status.error.reason) == ("Failed", "Invalid")
    assert "unknown task 'missing'" in dispatch.status.message


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("act", ["cancel", "delete", "close", "restart"])
@pytest.mark.slow
def test_what_happens_meanwhile_is_not_lost(world, act, moment):
    throttled = {"throttle": {"key": "k", "concurrency": 1}}
    dispatch = world.apply([*tasks(15, 1), task("last", after=["t0"], fields=throttled)], open=True)
    world.run_for(moment)
    if act == "delete":
        world.delete(dispatch)
    else:
        world.patch(dispatch, **({"cancel": True} if act == "cancel" else {"open": False}))
        if act == "restart":
            world.stop_operator()
            world.start_operator()
        world.finish(dispatch)
        assert dispatch.status.phase == ("Cancelled" if act == "cancel" else "Succeeded")
        assert act == "cancel" or len(world.attempts) == 16
    world.run_for(45)
    assert_core_is_empty(world)


def test_no_task_starts_while_a_large_run_is_being_cancelled(world):
    cleanup = task("cleanup", after=["t0"], fields={"runIf": "always"})
    dispatch = world.apply([*tasks(400, 0.01), cleanup])
    world.run_until(lambda: len(world.attempts) == 200)
    run = world.operator.core.state.runs[dispatch.ref.uid]
    world.patch(dispatch, cancel=True)
    world.run_until(lambda: run.control.halted)
    assert sum(not (node.progress.outcome or node.progress.stopping) for node in run.tasks) > 100
    stopped = {node.task.name for node in run.tasks if node.progress.outcome or node.progress.stopping}
    world.finish(dispatch)
    assert dispatch.status.phase == "Cancelled"
    assert {each.task for each in world.attempts} - stopped == {"cleanup"}


def test_the_tasks_of_a_finished_run_are_freed_without_the_garbage_collector(world):
    dispatch = world.apply(tasks(50, 0.1))
    world.run_until(lambda: world.attempts)
    kept = [weakref.ref(node.task) for node in world.operator.core.state.runs[dispatch.ref.uid].tasks]
    gc.disable()
    try:
        world.finish(dispatch)
        world.run_for(5)
        assert sum(each() is not None for each in kept) <= 2  # a worker may remember its last job
    finally:
        gc.enable()


def test_no_task_starts_while_a_large_run_is_being_deleted(world):
    dispatch = world.apply(tasks(400, 0.01))
    world.run_until(lambda: len(world.attempts) == 200)
    state = world.operator.core.state
    run = state.runs[dispatch.ref.uid]
    world.delete(dispatch)
    world.run_until(lambda: run.control.deleted)
    assert sum(not (node.progress.outcome or node.progress.stopping) for node in run.tasks) > 100
    stopped = {node.task.name for node in run.tasks if node.progress.outcome or node.progress.stopping}
    world.run_for(45)
    assert {each.task for each in world.attempts} <= stopped
    assert_core_is_empty(world)


def test_nothing_that_follows_a_failure_starts_while_it_is_being_skipped(world):
    broken = task("broken", fails=9)
    middle = [task(f"m{n}", after=["broken"], fields={"group": "middle"}) for n in range(200)]
    cleanup = task("cleanup", after=["middle"], fields={"runIf": "always"})
    dispatch = world.apply([broken, *middle, task("last", after=["middle"]), cleanup])
    world.run_until(lambda: world.attempts)
    run = world.operator.core.state.runs[dispatch.ref.uid]
    world.run_until(lambda: run.tasks[0].flow.recorded)
    assert sum(not node.progress.outcome for node in run.tasks) > 100
    world.finish(dispatch)
    assert [each.task for each in world.attempts] == ["broken", "cleanup"]
    assert (dispatch.status.phase, dispatch.status.tasks.skipped) == ("Failed", 201)


@pytest.mark.parametrize("seconds", [0.004 * step for step in range(1, 9)])
def test_a_task_that_fails_before_its_release_frees_none_of_its_children(monkeypatch, seconds):
    monkeypatch.setattr(slices, "SIZE", 2)
    world = World()
    world.warm(2, capacity={"cpu": 4})
    siblings = [task(f"s{n}", after=["root"], fields={"priority": 1}) for n in range(12)]
    unplaceable = task("large", after=["root"], fields={"resources": {"cpu": 64}})
    children = [task(f"c{n}", after=["large"]) for n in range(30)]
    dispatch = world.apply([task("root", seconds), *siblings, unplaceable, *children])
    world.finish(dispatch)
    assert (dispatch.status.tasks.succeeded, dispatch.status.tasks.skipped) == (13, 30)
