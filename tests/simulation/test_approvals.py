"""Tasks with `approval`."""

import json

import pytest
from tests.simulation.world import task

from towline.resources.fields import parse_time


def gate(*after, message="Ship it?", approvers=("ann", "leads"), **fields):
    approval = {"message": message, "approvers": list(approvers)}
    return {"name": "gate", "approval": approval, "dependsOn": list(after), **fields}


def asked(world, tasks, **spec):
    dispatch = world.apply(tasks, **spec)
    world.run_until(lambda: dispatch.node("gate") and dispatch.node("gate").approval)
    return dispatch


def test_a_pool_scales_to_zero_while_an_approval_waits_through_a_restart(world):
    world.pool(idleTimeout="2s")
    dispatch = asked(world, [task("a"), gate("a"), task("b", uses=["gate"])])
    request = dispatch.node("gate")
    world.run_for(20)
    world.start_operator()
    world.run_for(20)
    assert (world.pods, dispatch.node("gate")) == ({}, request)
    assert dispatch.status.message == "task 'gate' waits for approval: Ship it?"
    assert world.explain(dispatch, "gate") == "`towline approve` or `towline reject`, from ann or leads"
    decided = world.now
    world.decide(dispatch, "gate", value={"replicas": 3})
    world.finish(dispatch)
    result = json.loads(dispatch.node("gate").result)
    assert parse_time(result.pop("at")) == pytest.approx(decided, abs=0.01)
    assert (dispatch.status.phase, result) == ("Succeeded", {"by": "ann", "value": {"replicas": 3}})
    assert (dispatch.status.message, dispatch.node("gate").message) == (None, "approved by ann")
    spans = {each.name: each for each in world.spans}
    assert spans["b"].links == (spans["gate"].key,)
    assert spans["gate"].ended - spans["gate"].started == pytest.approx(40, abs=0.1)


def test_a_decision_that_is_made_while_no_operator_runs_counts(world):
    dispatch = asked(world, [gate(timeout="10s")])
    world.stop_operator()
    world.decide(dispatch, "gate")
    world.run_for(60)
    world.start_operator()
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"


def test_a_rejection_fails_the_task_with_its_reason_and_is_not_retried(world):
    dispatch = asked(world, [gate(retries={"onError": 3}), task("b", after=["gate"])])
    world.decide(dispatch, "gate", approved=False, reason="not on a Friday")
    world.finish(dispatch)
    error = dispatch.status.error
    assert (error.reason, error.message) == ("Rejected", "rejected by ann: not on a Friday")
    assert (dispatch.node("b").phase, world.attempts) == ("Skipped", [])


def test_the_timeout_counts_from_the_request_through_a_restart(world):
    dispatch = asked(world, [gate(timeout="100s")])
    world.after(50, world.start_operator)
    world.finish(dispatch)
    status = dispatch.node("gate")
    assert (status.error.reason, status.approval.expires_at) == ("Timeout", status.started_at + 100)
    assert 100 <= status.finished_at - status.started_at < 100.5


def test_the_message_can_quote_parameters_and_results(world):
    first = gate(message={"$concat": ["Load ", {"$param": "day"}, "?"]})
    second = {"name": "second", "approval": {"message": {"$from": "gate", "path": ["value", "note"]}}}
    dispatch = asked(world, [first, second], parameters={"day": "Monday"})
    world.decide(dispatch, "gate", value={"note": "Looks fine"})
    world.run_for(1)
    messages = [dispatch.node(name).approval.message for name in ("gate", "second")]
    assert messages == ["Load Monday?", "Looks fine"]


def test_a_value_that_looks_like_a_pickle_stays_data(world):
    value = {"$pickle": {"data": "AAAA"}}
    dispatch = asked(world, [gate()])
    world.decide(dispatch, "gate", value=value)
    world.finish(dispatch)
    assert json.loads(dispatch.node("gate").result)["value"] == {"$literal": value}


def test_a_value_over_the_limit_fails_the_task(world):
    dispatch = asked(world, [gate()])
    world.decide(dispatch, "gate", value="x" * 3000)
    world.finish(dispatch)
    assert "the limit is 2,048" in dispatch.status.error.message


def test_a_decision_on_a_task_that_is_no_approval_is_ignored(world):
    dispatch = world.apply([task("a", 10, fails=1)])
    world.run_until(lambda: dispatch.node("a") and dispatch.node("a").phase == "Running")
    world.edit_node(dispatch, "a", decision={"approved": True, "by": "ann"})
    world.finish(dispatch)
    assert dispatch.status.error.reason == "Exception"


def test_neither_a_retry_nor_the_cache_reuses_an_approval(world):
    tasks = [task("a"), gate("a"), task("b", after=["gate"]), task("bad", after=["b"], fails=9)]
    first = asked(world, tasks, defaults={"cache": True})
    world.decide(first, "gate")
    world.finish(first)
    second = asked(world, [*tasks[:3], task("bad", after=["b"])], retryOf=first.ref.name)
    world.run_for(30)
    assert (second.node("gate").phase, second.node("b").phase) == ("Running", "Waiting")
    world.decide(second, "gate", by="bob")
    world.finish(second)
    assert [bool(second.node(name).reused_from) for name in ("a", "gate", "b")] == [True, False, True]
    assert asked(world, tasks, defaults={"cache": True}).node("gate").phase == "Running"


@pytest.mark.parametrize("fields", [{}, {"forEach": [1]}])
@pytest.mark.parametrize("template", ["gate", "outer"])
@pytest.mark.parametrize("cache", [False, True])
def test_nor_do_they_reuse_a_child_workflow_that_asked_for_one(world, cache, template, fields):
    world.template("gate", {"tasks": [gate()]})
    world.template("outer", {"tasks": [{"name": "inner", "template": "gate"}]})
    tasks = [{"name": "ask", "template": template, "cache": cache} | fields, task("b", after=["ask"])]

    def asking():
        nodes = ((each, each.node("gate")) for each in world.dispatches.values())
        return next((each for each, node in nodes if node and node.phase == "Running"), None)

    def approved_run(**spec):
        dispatch = world.apply(tasks, **spec)
        world.run_until(lambda: asking() or (dispatch.status and dispatch.status.phase.terminal))
        assert asking(), "nobody was asked"
        world.decide(asking(), "gate")
        world.finish(dispatch)
        return dispatch

    first = approved_run()
    second = approved_run(**({} if cache else {"retryOf": first.ref.name}))
    assert second.status.phase == "Succeeded"
    if not cache and not fields:
        assert second.node("b").reused_from == first.ref.name


def test_each_run_above_an_approval_names_it_while_it_waits(world):
    world.template("gate", {"tasks": [gate(), task("after", 100, after=["gate"])]})
    world.template("outer", {"tasks": [{"name": "inner", "template": "gate"}]})
    dispatch = world.apply([{"name": "ask", "template": "outer"}])
    for _ in range(2):
        world.run_for(40)
        (child,) = (each for each in world.dispatches.values() if each.node("gate"))
        assert dispatch.status.message == f"task 'gate' of {child.ref.name} waits for approval: Ship it?"
        world.start_operator()
    world.decide(child, "gate")
    world.run_for(40)
    assert (dispatch.status.phase, dispatch.status.message) == ("Running", None)


def test_a_request_whose_node_is_deleted_is_written_again(world):
    dispatch = asked(world, [gate(timeout="1h")])
    request = dispatch.node("gate").approval
    world.run_for(5)
    world.delete_node(dispatch, "gate")
    world.run_for(1)
    assert dispatch.node("gate").approval == request


def test_a_suspended_run_asks_nobody_and_a_cancelled_one_stops_asking(world):
    dispatch = world.apply([gate()], suspend=True)
    world.run_for(10)
    assert dispatch.node("gate").approval is None
    world.patch(dispatch, suspend=False)
    world.run_until(lambda: dispatch.node("gate").approval)
    world.patch(dispatch, cancel=True)
    world.finish(dispatch, limit=5)
    assert dispatch.node("gate").phase == "Cancelled"


def test_a_decision_made_while_the_operator_is_down_counts_in_a_run_that_was_open(world):
    dispatch = world.apply([task("a"), task("tidy", fields={"runIf": "always"}), gate("tidy")], open=True)
    world.patch(dispatch, open=False)
    world.run_until(lambda: dispatch.node("gate") and dispatch.node("gate").approval)
    world.stop_operator()
    world.decide(dispatch, "gate")
    world.start_operator()
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
