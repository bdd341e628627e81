"""Control flow, services, children, reuse and retention, wherever the order of events matters."""

import json

import pytest
from tests.simulation.checkers import Checkers
from tests.simulation.world import World, task, tasks

from towline.protocol import limits

FOREVER = 1e6


def phases(dispatch):
    return {dispatch.specs[id]["task"]: status.phase for id, (status, _) in dispatch.nodes.items()}


def started(world, dispatch):
    return [(each.task, each.index) for each in world.attempts if each.dispatch == dispatch.ref.uid]


def returning(name, graph, **more):
    return task(name, child={"$literal": {"tasks": graph}}, **more)


# Control flow


def test_a_task_that_its_condition_leaves_out_yields_null_and_its_descendants_run(world):
    skipped = task("maybe", fields={"when": {"$from": "check"}})
    dispatch = world.apply([task("check", returns=False), skipped, task("after", uses=["maybe"])])
    world.finish(dispatch)
    assert (dispatch.status.phase, phases(dispatch)["maybe"]) == ("Succeeded", "Skipped")
    assert world.attempts_of("after")[0].definition.inputs == {"maybe": "null"}


def test_a_condition_that_is_no_boolean_fails_the_task(world):
    dispatch = world.apply([task("check", returns="no"), task("maybe", fields={"when": {"$from": "check"}})])
    world.finish(dispatch)
    assert dispatch.status.error.message == 'when: it needs true or false, and got "no"'


@pytest.mark.parametrize("ending", ["succeeds", "fails", "is cancelled", "times out"])
def test_handlers_run_after_everything_has_stopped_and_see_why(world, ending):
    world.warm(3)
    graph = [task("slow", 10, grace=3), task("work", 1, fails=9 * (ending == "fails"))]
    graph += [task("merge", uses=["slow", "work"]), task("tidy", after=["merge"], fields={"runIf": "always"})]
    graph += [task("alarm", fields={"runIf": "failed"})]
    dispatch = world.apply(graph, **{"timeout": "2s"} if ending == "times out" else {})
    world.run_for(2)
    world.patch(dispatch, cancel=ending == "is cancelled")
    world.finish(dispatch)
    (tidy,), alarms = world.attempts_of("tidy"), world.attempts_of("alarm")
    assert tidy.started >= world.attempts_of("slow")[0].ended
    seen = [[each["reason"] for each in json.loads(alarm.definition.failures)] for alarm in alarms]
    assert (dispatch.status.phase, seen) == {
        "succeeds": ("Succeeded", []),
        "fails": ("Failed", [["Exception"]]),
        "is cancelled": ("Cancelled", [["Cancelled"]]),
        "times out": ("Failed", [["Timeout"]]),
    }[ending]


def test_fail_fast_stops_other_tasks_and_items(world):
    world.warm(4)
    items = task("map", [1, FOREVER], fails=[9, 0], fields={"forEach": {"range": 100}})
    dispatch = world.apply([task("other", FOREVER), items], failFast=True)
    world.finish(dispatch, limit=2)
    assert (dispatch.status.phase, phases(dispatch)) == ("Failed", {"other": "Cancelled", "map": "Failed"})


@pytest.mark.parametrize(("tolerated", "phase"), [(2, "Succeeded"), ("25%", "Succeeded"), ("24%", "Failed")])
def test_tolerated_failures_yield_null_in_their_places(world, tolerated, phase):
    fields = {"forEach": {"range": 8}, "toleratedFailures": tolerated}
    dispatch = world.apply([task("map", fails=[0, 9, 0, 0], returns=1, fields=fields)])
    world.finish(dispatch)
    assert dispatch.status.phase == phase
    assert phase == "Failed" or json.loads(dispatch.status.result) == [1, None, 1, 1] * 2


@pytest.mark.parametrize("restart", [False, True])
def test_each_item_moves_on_at_its_own_pace_and_a_failure_skips_only_its_index(world, restart):
    world.warm(3)
    first = task("a", [50, 1, 1], fails=[0, 9, 0], fields={"forEach": {"range": 3}, "toleratedFailures": 1})
    later = [task(name, 1, fields={"forEach": {"$each": before}}) for before, name in ("ab", "bc")]
    dispatch = world.apply([first, *later])
    world.run_for(1.5)
    if restart:
        world.start_operator()
    world.run_for(10)
    assert [each for each in started(world, dispatch) if each[0] != "a"] == [("b", 2), ("c", 2)]
    world.finish(dispatch)
    assert [value is None for value in json.loads(dispatch.status.result)] == [False, True, False]


def test_items_go_all_the_way_through_before_later_ones_start(world):
    world.warm(1)
    first = task("a", 1, fields={"forEach": {"range": 50}})
    dispatch = world.apply([first, task("b", 1, fields={"forEach": {"$each": "a"}})])
    world.finish(dispatch)
    assert started(world, dispatch).index(("b", 0)) < 5


@pytest.mark.slow
def test_a_group_is_a_barrier_that_costs_no_more_time_than_no_edges(world):
    world.warm(2)
    spans = []
    for after in ([], ["first"]):
        dispatch = world.apply(tasks(300, prefix="a", fields={"group": "first"}) + tasks(300, after=after))
        world.finish(dispatch)
        spans.append(dispatch.status.finished_at - dispatch.status.started_at)
    assert [name[0] for name, _ in started(world, dispatch)] == ["a"] * 300 + ["t"] * 300
    assert spans[1] < 1.2 * spans[0]


# Control


@pytest.mark.slow
def test_a_suspended_dispatch_starts_nothing_not_even_in_its_children_and_frees_its_workers(world):
    world.pool(maxWorkers=2, idleTimeout="5s")
    dispatch = world.apply([*tasks(6, 10), returning("parent", tasks(6, 10, "c"), fields={"priority": 1})])
    world.run_for(5)
    world.patch(dispatch, suspend=True)
    count = len(world.attempts)
    world.run_for(2000)
    assert (dispatch.status.phase, len(world.attempts), world.pods) == ("Suspended", count, {})
    assert world.explain(dispatch, "t5") == "the Dispatch to be resumed"
    world.patch(dispatch, suspend=False)
    world.finish(dispatch)
    assert (dispatch.status.phase, len(world.attempts)) == ("Succeeded", 13)


def test_editing_a_node_cancels_or_reprioritises_that_task_alone(world):
    world.warm(1, prefetch=0)
    dispatch = world.apply([task("stuck", FOREVER), *tasks(3, 1), task("child", after=["stuck"])])
    world.run_until(lambda: len(dispatch.nodes) == 5)
    world.edit_node(dispatch, "t2", priority=5)
    world.edit_node(dispatch, "stuck", cancel=True)
    world.finish(dispatch)
    assert [name for name, _ in started(world, dispatch)] == ["stuck", "t2", "t0", "t1"]
    assert [phases(dispatch)[name] for name in ("stuck", "child")] == ["Cancelled", "Skipped"]


def test_dispatches_with_one_key_run_one_at_a_time_and_in_order_across_a_restart(world):
    world.warm(3)
    runs = []
    for _ in range(3):
        runs.append(world.apply(tasks(1, 10), concurrencyKey="nightly"))
        world.run_for(1)
    world.run_for(2)
    assert runs[2].status.message == f"waiting for {runs[0].ref.name}, which has the same concurrencyKey"
    world.start_operator()
    world.finish(*runs)
    assert [each.dispatch for each in world.attempts] == [run.ref.uid for run in runs]


def test_an_open_dispatch_takes_nodes_in_any_order_until_it_is_closed(world):
    world.apply_node("later", task("last", uses=["middle"], returns=7))
    dispatch = world.apply([task("report", fields={"runIf": "always"})], name="later", open=True)
    world.apply_node(dispatch, task("middle", 5, uses=["first"]))
    world.run_for(3)
    assert "waits for" in dispatch.status.message
    world.apply_node(dispatch, task("first"))
    world.run_for(4)
    world.start_operator()
    world.run_for(60)
    world.apply_node(dispatch, task("first"), name="twin")
    world.run_for(1)
    assert not dispatch.finished
    world.patch(dispatch, open=False)
    world.finish(dispatch)
    world.apply_node(dispatch, task("late"))
    world.run_for(1)
    assert [name for name, _ in started(world, dispatch)] == ["first", "middle", "last", "report"]
    assert dispatch.status.result == "7"
    assert [each.message for each in world.refused.values()] == [
        "its Dispatch has a task 'first' already",
        "its Dispatch has ended",
    ]


def test_a_node_applied_just_before_the_close_is_not_missed_and_one_left_dangling_fails(world):
    dispatch = world.apply([], open=True)
    world.run_for(1)
    world.apply_node(dispatch, task("just in time"))
    world.apply_node(dispatch, task("dangling", after=["nobody"]))
    world.patch(dispatch, open=False)
    world.finish(dispatch)
    assert phases(dispatch) == {"just in time": "Succeeded", "dangling": "Failed"}
    assert "unknown task 'nobody'" in dispatch.status.message


# Services and private pools


def test_dependents_wait_for_a_service_get_its_address_and_outlive_its_crash(world):
    world.warm(1)
    dispatch = world.apply([task("db", fails=1, fields={"service": {}}), *tasks(3, 5, uses=["db"])])
    world.run_until(lambda: world.attempts_of("t0"))
    pod = world.attempts_of("db")[-1].worker
    pod._finish(pod.running[0], "Crashed")
    world.run_for(3)
    world.start_operator()
    world.finish(dispatch)
    assert [each.worker for each in world.attempts_of("db")] == [pod] * 3
    assert {world.attempts_of(f"t{n}")[0].definition.inputs["db"] for n in range(3)} == {f'"{pod.name}:80"'}
    assert (dispatch.status.phase, len(world.attempts)) == ("Succeeded", 6)


def test_after_a_lost_service_later_dependents_get_its_new_address(world):
    world.warm(1)
    dispatch = world.apply(
        [task("db", fields={"service": {}}), task("map", 1, uses=["db"], fields={"forEach": [1, 2]})]
    )
    world.run_until(lambda: world.attempts_of("map"))
    world.kill(world.attempts_of("db")[0].worker)
    world.finish(dispatch)
    addresses = [f'"{each.worker.name}:80"' for each in world.attempts_of("db")]
    assert [each.definition.inputs["db"] for each in world.attempts_of("map")] == addresses


@pytest.mark.parametrize("until", ["dependents", "dispatch"])
def test_a_service_stops_with_its_dependents_or_with_the_dispatch(world, until):
    graph = [task("db", fields={"service": {"until": until}}), task("user", uses=["db"]), task("other", 60)]
    world.finish(world.apply(graph))
    assert (world.attempts_of("db")[0].ended > world.attempts_of("other")[0].ended) == (until == "dispatch")


def test_a_service_that_never_comes_up_fails_and_its_dependents_are_skipped(world):
    dispatch = world.apply([task("db", fails=99, fields={"service": {}}), task("user", uses=["db"])])
    world.finish(dispatch)
    assert phases(dispatch) == {"db": "Failed", "user": "Skipped"}


def test_a_private_pool_replaces_expired_workers_and_goes_with_its_dispatch(world):
    dispatch = world.apply(tasks(10, 4), workers={"minWorkers": 1, "maxWorkers": 1, "maxLifetime": "12s"})
    world.run_until(lambda: dispatch.finished)
    world.start_operator()
    world.run_for(3)
    assert (len(world.attempts), world.pools, world.pods) == (10, {}, {})
    assert len({each.worker for each in world.attempts}) == 4


# Children


def test_a_task_that_returns_a_workflow_holds_no_slot_and_gets_its_result(world):
    world.warm(1)
    inner = returning("middle", [task("leaf", 5, returns=42)])
    dispatch = world.apply([returning("top", [inner])])
    world.run_for(2)
    world.start_operator()
    world.finish(dispatch)
    assert (dispatch.status.result, len(world.attempts)) == ("42", 3)
    assert {each.status.trace_id for each in world.dispatches.values()} == {dispatch.status.trace_id}


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_children_stop_with_their_parent(world, how):
    dispatch = world.apply([returning("top", [returning("middle", tasks(1, FOREVER))])])
    world.run_for(10)
    world.patch(dispatch, cancel=True) if how == "cancel" else world.delete(dispatch)
    world.run_for(2)
    assert world.attempts[-1].failure == "Cancelled"
    assert all(each.deleted or each.status.phase == "Cancelled" for each in world.dispatches.values())


def test_recursion_past_the_limit_fails_with_the_limit(world, monkeypatch):
    monkeypatch.setattr(limits, "DEPTH", 1)
    dispatch = world.apply([returning("top", [returning("middle", tasks(1))])])
    world.finish(dispatch)
    assert (
        "task 'middle' failed: it returned a workflow 1 levels down, which is the limit"
        in dispatch.status.message
    )


# Reuse and retention


def test_a_retry_runs_only_what_did_not_succeed_in_items_and_children_too(world):
    world.warm(4)
    items = task("map", [1, 1, 30], fields={"forEach": {"range": 3}})
    graph = [task("done"), items, task("each", fields={"forEach": {"$each": "map"}})]
    graph += [returning("parent", [task("quick"), task("slow", 30)])]
    first = world.apply(graph)
    world.run_for(5)
    world.patch(first, cancel=True)
    world.finish(first)
    count = len(world.attempts)
    second = world.apply(graph, retryOf=first.ref.name)
    world.finish(second)
    assert second.status.phase == "Succeeded"
    assert sorted((each.task, each.index) for each in world.attempts[count:]) == [
        ("each", 2),
        ("map", 2),
        ("slow", None),
    ]
    assert second.node("done").reused_from == first.ref.name


def test_a_retry_with_corrected_code_reruns_what_that_code_reaches(world):
    source = "LIMIT = 1\ndef helper(): return {}\ndef load(): return LIMIT\ndef fit(): return helper()\n"
    graph = [task("load") | {"call": "load"}, task("fit", uses=["load"]) | {"call": "fit"}]
    graph += [task("publish", after=["fit"]) | {"call": "load"}]
    first = world.apply(graph, source=source.format(1))
    world.finish(first)
    second = world.apply(graph, source="# mended\n" + source.format(2), retryOf=first.ref.name)
    world.finish(second)
    assert [name for name, _ in started(world, second)] == ["fit", "publish"]


def test_a_retry_of_a_dispatch_that_is_missing_or_still_runs_says_so(world):
    running = world.apply(tasks(1, FOREVER))
    retries = [world.apply(tasks(1), retryOf=name) for name in ("nothing", running.ref.name)]
    world.finish(*retries)
    assert [each.status.message.rpartition("which ")[2] for each in retries] == [
        "does not exist",
        "has not finished",
    ]


def test_the_cache_is_keyed_on_inputs_and_image(world):
    def run(items):
        dispatch = world.apply([task("map", fields={"forEach": items, "cache": True})])
        world.finish(dispatch)
        return [index for _, index in started(world, dispatch)]

    assert sorted(run(["a", "b"])) == [0, 1]
    assert sorted(run(["a", "x", "c"])) == [1, 2]
    world.pool(template={"spec": {"containers": [{"image": "other"}]}})
    assert run(["a"]) == [0]


def test_nodes_are_archived_late_or_when_there_are_many_and_still_serve_a_retry():
    world = World(archive_after=3600, finished_nodes=15, ttl_after_finished=7200)
    Checkers(world)
    first, second = world.apply(tasks(10)), world.apply(tasks(10, 1))
    world.finish(first, second)
    world.run_for(5)
    assert (len(first.nodes), len(second.nodes)) == (0, 10)
    retry = world.apply(tasks(10), retryOf=first.ref.name, archiveAfter="0s", ttlAfterFinished="60s")
    world.finish(retry)
    assert retry.status.tasks.reused == 10
    world.run_for(3610)
    assert (second.nodes, second.status.archive.pruned, retry.deleted, first.deleted) == (
        {},
        True,
        True,
        False,
    )
    world.run_for(3600)
    assert first.deleted


def test_a_cached_outcome_is_not_used_with_other_setup_an_earlier_expiry_or_for_a_part_that_it_lacks(world):
    def runs(*more, model="a", **fields):
        setup = [{"call": "sim:load", "args": [{"$param": "model"}]}]
        graph = [task("big", bytes=10**6, fields={"cache": True} | fields), *more]
        dispatch = world.apply(graph, setup=setup, parameters={"model": model})
        world.finish(dispatch)
        world.run_for(2)
        return ("big", None) in started(world, dispatch)

    picking = task("pick", fields={"forEach": {"$from": "big", "path": ["ids"]}})
    assert [runs(), runs(), runs(model="b"), runs(cacheTtl="1s"), runs(picking)] == [
        True,
        False,
        True,
        True,
        True,
    ]


def test_tasks_that_must_share_a_place_are_reused_all_or_none(world):
    near = {"placement": {"required": {"withTasks": ["download"]}}}
    first = world.apply([task("download"), task("use", after=["download"], fails=9, fields=near)])
    world.finish(first)
    world.run_for(120)
    second = world.apply(
        [task("download"), task("use", after=["download"], fields=near)], retryOf=first.ref.name
    )
    world.finish(second)
    assert second.status.phase == "Succeeded"
    assert second.node("download").worker == second.node("use").worker


def test_a_service_outlasts_a_cancel_for_the_handler_that_uses_it(world):
    tidy = task("tidy", 1, uses=["db"], after=["work"], fields={"runIf": "always"})
    dispatch = world.apply([task("db", fields={"service": {}}), task("work", FOREVER, uses=["db"]), tidy])
    world.run_for(10)
    world.patch(dispatch, cancel=True)
    world.finish(dispatch)
    assert world.attempts_of("db")[0].ended > world.attempts_of("tidy")[0].ended


def test_a_child_needs_no_turn_under_its_parents_key(world):
    child = {"$literal": {"tasks": tasks(1), "concurrencyKey": "key"}}
    dispatch = world.apply([task("parent", child=child)], concurrencyKey="key")
    world.finish(dispatch, limit=10)
    assert dispatch.status.phase == "Succeeded"


def test_a_for_each_over_a_task_that_was_left_out_is_left_out(world):
    dispatch = world.apply(
        [task("list", fields={"when": False}), task("map", fields={"forEach": {"$from": "list"}})]
    )
    world.finish(dispatch)
    assert (dispatch.status.phase, phases(dispatch)["map"]) == ("Succeeded", "Skipped")
