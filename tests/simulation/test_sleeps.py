"""Tasks with `sleep`."""

import pytest
from tests.simulation.world import task


def sleep(name, duration, *after, **fields):
    return {"name": name, "sleep": duration, "dependsOn": list(after), **fields}


def is_running(dispatch, name):
    return dispatch.node(name) and dispatch.node(name).phase == "Running"


def test_a_pool_scales_to_zero_during_a_sleep_whose_end_survives_a_restart(world):
    world.pool(idleTimeout="2s")
    dispatch = world.apply([task("a"), sleep("pause", "100s", "a"), task("b", uses=["pause"])])
    world.run_until(lambda: is_running(dispatch, "pause"))
    started = dispatch.node("pause").started_at
    assert "its sleep lasts until" in dispatch.node("pause").message
    world.run_for(40)
    assert not world.pods
    world.stop_operator()
    world.run_for(10)
    world.start_operator()
    world.run_for(10)
    assert "the end of its sleep: 40 s more" in str(world.explain(dispatch, "pause"))
    assert not world.pods
    world.finish(dispatch)
    status = dispatch.node("pause")
    assert (dispatch.status.phase, status.started_at, status.message) == ("Succeeded", started, None)
    assert 100 <= status.finished_at - started < 100.5
    assert world.attempts_of("b")[0].started > status.finished_at


def test_a_sleep_starts_no_worker_and_ignores_the_defaults_for_attempts(world):
    world.pool(pendingTimeout="5s")
    defaults = {"timeout": "1s", "resources": {"gpu": 8}, "cache": True, "image": "busybox"}
    dispatch = world.apply([sleep("a", "20s"), sleep("b", 0, "a")], defaults=defaults, open=True)
    world.apply_node(dispatch, sleep("added", "1s", "b"))
    world.after(2, lambda: world.patch(dispatch, open=False))
    world.run_until(lambda: dispatch.finished or world.pods)
    assert (dispatch.status.phase, dispatch.status.tasks.succeeded, world.pods) == ("Succeeded", 3, {})


@pytest.mark.parametrize("whole_run", [False, True])
def test_a_sleep_can_be_cancelled(world, whole_run):
    dispatch = world.apply([sleep("pause", "1h"), task("b", after=["pause"])])
    world.run_until(lambda: is_running(dispatch, "pause"))
    if whole_run:
        world.patch(dispatch, cancel=True)
    else:
        world.edit_node(dispatch, "pause", cancel=True)
    world.finish(dispatch, limit=5)
    assert (dispatch.node("pause").phase, world.attempts) == ("Cancelled", [])


def test_a_suspended_run_starts_no_sleep(world):
    dispatch = world.apply([sleep("a", "5s"), sleep("b", "5s", "a")])
    world.run_for(1)
    world.patch(dispatch, suspend=True)
    world.run_for(20)
    assert (dispatch.node("a").phase, dispatch.node("b").phase) == ("Succeeded", "Pending")
    resumed = world.now
    world.patch(dispatch, suspend=False)
    world.finish(dispatch)
    assert dispatch.node("b").finished_at >= resumed + 5


def test_a_retry_repeats_only_a_sleep_whose_duration_has_changed(world):
    first = world.apply([sleep("same", "5s"), sleep("other", "5s"), task("bad", fails=9)])
    world.finish(first)
    second = world.apply([sleep("same", "5s"), sleep("other", "6s"), task("bad")], retryOf=first.ref.name)
    world.finish(second)
    assert [second.node(name).reused_from for name in ("same", "other")] == [first.ref.name, None]


def test_a_sleep_is_a_span_to_which_the_next_task_links(world):
    world.finish(world.apply([sleep("pause", "5s"), task("b", after=["pause"])]))
    spans = {each.name: each for each in world.spans}
    assert spans["pause"].ended - spans["pause"].started == pytest.approx(5, abs=0.2)
    assert spans["b"].links == (spans["pause"].key,)
