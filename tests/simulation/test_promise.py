"""One recorded outcome for each task, and no second start except as a retry or after a lost worker."""

import json
from itertools import pairwise

import pytest
from tests.simulation.world import task, tasks

from towline.protocol import wire
from towline_operator.core.model import events
from towline_operator.engine import segments

FOREVER = 1e6


def test_a_short_task_costs_one_write_and_a_long_one_at_most_four(world):
    world.warm(1)
    short = world.apply(tasks(300))
    world.finish(short)
    assert short.node_writes == 300
    long = world.apply(
        [task(f"t{n}", 30, after=[f"t{n - 1}"] * (n > 0)) for n in range(4)] + tasks(4, 30, "u")
    )
    world.finish(long)
    assert long.node_writes <= 4 * 8


@pytest.mark.slow
def test_short_items_share_writes(world):
    world.warm(2)
    dispatch = world.apply([task("map", 0.0005, fields={"forEach": {"range": 10_000}})])
    world.finish(dispatch)
    assert dispatch.node_writes <= 100


def test_no_timer_lies_between_a_task_and_the_next(world):
    world.warm(1)
    world.finish(world.apply([task(f"t{n}", 0, after=[f"t{n - 1}"] * (n > 0)) for n in range(50)]))
    hop = (world.attempts[-1].started - world.attempts[0].started) / 49
    assert hop == pytest.approx(world.weather.write + 2 * world.weather.network, rel=0.01)


@pytest.mark.slow
def test_an_outcome_that_a_task_waits_for_is_written_ahead_of_a_backlog(world):
    world.warm(2)
    world.weather.write = 0.5
    world.finish(world.apply([*tasks(1000), task("first", 1), task("second", after=["first"])]))
    assert world.attempts_of("second")[0].started - world.attempts_of("first")[0].ended < 1.5


def test_a_failure_skips_descendants_and_lets_other_branches_go_on(world):
    graph = [
        task("bad", fails=9),
        task("child", after=["bad"]),
        task("leaf", uses=["child"]),
        task("other", 9),
    ]
    dispatch = world.apply(graph)
    world.finish(dispatch)
    assert [dispatch.node(each["name"]).phase for each in graph] == [
        "Failed",
        "Skipped",
        "Skipped",
        "Succeeded",
    ]
    assert dispatch.status.message == "task 'bad' failed: Exception in attempt 1"


def test_the_backoff_doubles_up_to_its_cap(world):
    world.warm(1)
    world.finish(
        world.apply([task("flaky", 0, fails=4, fields={"retries": {"onError": 4, "maxBackoff": "5s"}})])
    )
    starts = [each.started for each in world.attempts]
    assert [round(later - earlier) for earlier, later in pairwise(starts)] == [
        1,
        2,
        4,
        5,
    ]


@pytest.mark.parametrize("moment", [0.003, 0.05, 0.5, 3.1, 6])
def test_a_restart_at_any_moment_loses_no_result_and_repeats_no_start(world, moment):
    world.warm(3)
    items = task("map", [0.01, 0.3], after=["t0"], fields={"forEach": {"range": 60}})
    dispatch = world.apply([*tasks(20, 0.4), items])
    world.run_for(moment)
    world.stop_operator()
    world.run_for(100)
    world.start_operator()
    world.finish(dispatch)
    assert len(world.attempts) == 80
    assert json.loads(dispatch.node("map").result) == [
        each.id for each in sorted(world.attempts_of("map"), key=lambda each: each.index)
    ]


@pytest.mark.parametrize(
    ("retries", "fails"), [({"onLoss": 0}, 0), ({"onError": 1}, 1)], ids=["at most once", "in a retry"]
)
def test_a_task_whose_node_is_deleted_while_no_operator_runs_does_not_start_again(world, retries, fails):
    world.warm(1)
    dispatch = world.apply([task("long", 20, fails=fails, fields={"retries": retries})])
    world.run_until(lambda: len(world.attempts) == fails + 1)
    world.stop_operator()
    world.run_for(1)
    dispatch.nodes.clear()
    world.start_operator()
    world.finish(dispatch)
    assert (len(world.attempts), dispatch.node("long").phase) == (fails + 1, "Succeeded")


def test_a_lost_worker_costs_only_what_it_had_started(world):
    first, _ = world.warm(2, prefetch=3)
    dispatch = world.apply(tasks(8, 5))
    world.run_for(1)
    victim = first.running[0].task.name
    world.kill(first)
    world.finish(dispatch)
    assert len(world.attempts) == 9
    assert {each["name"] for each in dispatch.spec["tasks"] if dispatch.node(each["name"]).losses} == {victim}


def test_a_silent_worker_is_lost_after_thirty_seconds_in_which_it_could_have_connected(world):
    pod, _ = world.warm(2)
    world.apply(tasks(1, FOREVER))
    world.run_for(1)
    world.kill(pod, report=False)
    world.tell(events.Accepting(False))
    world.run_for(100)
    world.tell(events.Accepting(True))
    world.run_for(29)
    assert len(world.attempts) == 1
    world.run_for(2)
    assert len(world.attempts) == 2


@pytest.mark.parametrize("operator_is_down", [False, True])
def test_an_at_most_once_task_fails_rather_than_run_again(world, operator_is_down):
    (pod,) = world.warm(1)
    dispatch = world.apply([task("charge", 5, fields={"retries": {"onLoss": 0}})])
    world.run_until(lambda: world.attempts)
    if operator_is_down:
        world.stop_operator()
    world.kill(pod)
    if operator_is_down:
        world.start_operator()
    world.finish(dispatch)
    assert (dispatch.status.error.reason, len(world.attempts)) == ("WorkerLost", 1)


@pytest.mark.parametrize("on_loss", [0, 5])
def test_a_lost_attempt_is_torn_down_elsewhere_before_anything_else(world, on_loss):
    world.warm(2)
    dispatch = world.apply(
        [task("job", 5, fields={"executor": {"use": "slurm"}, "retries": {"onLoss": on_loss}})]
    )
    world.run_until(lambda: world.attempts)
    world.stop_operator()
    world.kill(world.attempts[0].worker)
    world.start_operator()
    world.finish(dispatch)
    lost, teardown, *retry = world.attempts
    assert teardown.teardown == wire.Teardown(lost.id, 1, lost.worker.name, lost.worker.host)
    assert [each.started >= teardown.ended for each in retry] == [True] * bool(on_loss)


def test_writes_that_fail_hold_the_run_up_with_a_reason_and_lose_nothing(world):
    world.warm(1)
    dispatch = world.apply([task("a", 1), task("b", after=["a"])])
    world.run_for(0.5)
    world.weather.write_fails = 1
    world.run_for(60)
    assert "cannot be recorded yet: injected" in world.explain(dispatch, "a")
    world.weather.write_fails = 0
    world.finish(dispatch)
    assert [each.task for each in world.attempts] == ["a", "b"]


def test_a_node_that_is_deleted_by_hand_is_written_again(world):
    world.warm(1)
    dispatch = world.apply(tasks(1, 10))
    world.run_until(lambda: dispatch.nodes)
    dispatch.nodes.clear()
    world.finish(dispatch)
    assert dispatch.node("t0").phase == "Succeeded"


def test_each_attempt_has_one_span_and_a_lost_one_an_error(world):
    world.warm(2)
    dispatch = world.apply([task("flaky", 1, fails=1, fields={"retries": {"onError": 1}})])
    world.run_until(lambda: len(world.attempts) == 2)
    world.run_for(0.1)
    world.kill(world.attempts[1].worker)
    world.finish(dispatch)
    world.run_for(1)
    assert [span.key for span in world.spans] == [each.id for each in world.attempts] + [""]
    assert [span.attributes.get("error.type") for span in world.spans] == [
        "Exception",
        "WorkerLost",
        None,
        None,
    ]


@pytest.mark.parametrize("result", ["{", "NaN", '{"$stored":1}', "[" * 3000, json.dumps("x" * 5000), None])
def test_a_result_that_cannot_be_read_fails_that_task_alone(world, result):
    (pod,) = world.warm(1, slots=2)
    bad, good = world.apply(tasks(1, FOREVER)), world.apply(tasks(1, 1))
    world.run_for(0.5)
    outcome = pod.running[0].outcome = wire.Outcome(float("nan"), 1e300, result=result)
    pod.say(wire.Finished(world.attempts[0].id, outcome))
    world.finish(bad, good)
    assert (bad.status.error.reason, good.status.phase) == ("BadResult", "Succeeded")


def test_a_wide_foreach_resumes_from_bare_results_with_nothing_repeated(world, monkeypatch):
    monkeypatch.setattr(segments, "WHOLE_RECORDS", 5)
    world.warm(2)
    dispatch = world.apply([task("wide", 0.02, fields={"forEach": {"range": 200}})])
    world.run_until(lambda: len(world.attempts) > 150)
    world.start_operator()
    world.finish(dispatch)
    assert len(world.attempts) == 200
    produced = sorted(world.attempts, key=lambda attempt: attempt.index)
    assert dispatch.status.result == f"[{','.join(attempt.result for attempt in produced)}]"
