"""`spec.notify`: what is posted and when, and that a run's outcome never depends on it."""

import json
from unittest import mock

import pytest
from tests.simulation import chaos
from tests.simulation.checkers import Checkers
from tests.simulation.world import World, task

ALL = [{"on": ["failed", "succeeded", "approval"], "urlFrom": {"env": "HOOK"}}]
ON_FAILURE = [{"urlFrom": {"env": "HOOK"}}]
GATE = {"name": "gate", "approval": {"message": "Ship <!channel> & go?", "approvers": ["ann"]}}


@pytest.fixture
def world():
    world = World()
    Checkers(world)
    return world


def posted(world):
    delivered = (each for each in world.attempts if each.definition.webhook and each.result)
    return [json.loads(each.definition.webhook.body) for each in delivered]


def run(world, *graph, **spec):
    world.finish(dispatch := world.apply(list(graph), **{"notify": ALL} | spec))
    return dispatch.status


def test_a_success_is_told_once_after_all_other_tasks_and_keeps_its_result(world):
    tidy = task("tidy", 5, fields={"runIf": "always"})
    status = run(world, task("t", returns=7), tidy, notify=ALL + ON_FAILURE)
    assert (status.phase, status.result, status.message) == ("Succeeded", "7", None)
    assert [each["event"] for each in posted(world)] == ["succeeded"]
    assert world.attempts[-1].started > world.attempts_of("tidy")[0].ended


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"tasks": [task("t", fails=1)]}, "Exception"),
        ({"tasks": [task("t", fails=1), task("long", 1000)], "failFast": True}, "Exception"),
        ({"tasks": [task("t", 1000)], "timeout": "10s"}, "Timeout"),
        ({"tasks": [task("t", 1000)], "timeout": "10s", "suspend": True}, "Timeout"),
        ({"tasks": [], "open": True, "timeout": "10s"}, "Timeout"),
        ({"tasks": [task("t")], "setup": [{"call": "sim:broken"}]}, "SetupFailed"),
        ({"tasks": [task("t")], "result": {"$from": "t", "path": ["absent"]}}, "BadResult"),
        ({"tasks": [task("t", after=["absent"])]}, "Invalid"),
        ({"tasks": [task("t", after=["absent"])], "concurrencyKey": "key"}, "Invalid"),
        ({"tasks": [task("t")], "workers": {"maxWorkers": "many"}}, "Invalid"),
        ({"tasks": [task("t")], "retryOf": "absent"}, "CannotLoad"),
    ],
)
def test_each_kind_of_failure_is_told(world, spec, reason):
    status = run(world, *spec["tasks"], **{key: each for key, each in spec.items() if key != "tasks"})
    (post,) = posted(world)
    assert (status.phase, status.error.reason) == ("Failed", reason)
    assert (post["event"], post["reason"], post["message"]) == ("failed", reason, status.error.message)


@pytest.mark.parametrize("fails", [0, 1])
def test_a_notification_that_keeps_failing_changes_nothing_but_the_message(world, fails):
    world.webhook = {"fails": 100}
    status = run(world, task("t", fails=fails), failFast=True, timeout="8s")
    assert len(world.attempts_of("notify-1")) == 5
    assert (status.phase, status.error and status.error.task) == [("Succeeded", None), ("Failed", "t")][fails]
    assert "notify-1 was not sent" in status.message


def test_a_cancelled_run_tells_nobody_and_a_cancel_ends_a_stuck_notification(world):
    world.webhook = {"seconds": 1000}
    early, late = (world.apply([task("t", seconds)], notify=ALL) for seconds in (1000, 1))
    world.run_until(lambda: world.attempts_of("notify-1"))
    for dispatch in (early, late):
        world.patch(dispatch, cancel=True)
    world.finish(early, late, limit=10)
    assert (early.status.phase, late.status.phase) == ("Cancelled", "Succeeded")
    assert len(world.attempts_of("notify-1")) == 1


@pytest.mark.parametrize("in_child", [False, True])
def test_an_approval_is_told_while_it_waits(world, in_child):
    graph = [task("parent", child={"$literal": {"tasks": [GATE]}})] if in_child else [GATE]
    dispatch = world.apply(graph, notify=[*ALL, ALL[0] | {"on": ["approval"], "format": "slack"}])
    world.run_until(lambda: len(posted(world)) == 2)
    asker = world.children(dispatch)[0] if in_child else dispatch
    plain, slack = sorted(posted(world), key=len, reverse=True)
    assert (plain["event"], plain["dispatch"], plain["task"]) == ("approval", asker.ref.name, "gate")
    assert slack["text"].endswith("waits for approval at task gate: Ship &lt;!channel&gt; &amp; go?")
    world.run_for(1)
    world.decide(asker, "gate")
    world.finish(dispatch)
    assert [(each["event"], each["dispatch"]) for each in posted(world)[2:]] == [
        ("succeeded", dispatch.ref.name)
    ]


@pytest.mark.parametrize(
    ("graph", "events"),
    [
        ([task("t", 0.3)], ["succeeded"]),
        ([task("t", 1000)], ["failed"]),
        ([task("t", after=["absent"])], ["failed"]),
        ([GATE | {"timeout": "4s"}], ["approval", "failed"]),
    ],
)
def test_each_event_is_told_once_whenever_the_operator_restarts(graph, events):
    for delay in (0.001, 0.004, 0.008, 0.02, 0.1, 0.305, 0.32, 0.42, 0.5, 0.56, 0.6, 0.7, 1.0, 1.7):
        Checkers(world := World())
        world.warm(2)
        world.webhook = {"fails": 1, "seconds": 0.2}
        dispatch = world.apply(graph, notify=ALL, timeout="500ms" if events == ["failed"] else "9s")
        world.run_for(delay)
        world.start_operator()
        world.finish(dispatch)
        assert sorted(each["event"] for each in posted(world)) == events, delay
        assert dispatch.status.phase.lower() == events[-1]
        assert events == ["succeeded"] or dispatch.status.error


def test_a_service_that_lasts_to_the_end_does_not_wait_for_the_notification(world):
    server = task("server", fields={"service": {"until": "dispatch"}})
    assert run(world, server, task("t", uses=["server"])).phase == "Succeeded"
    assert len(posted(world)) == 1


def test_a_retry_tells_of_its_own_end(world):
    world.finish(first := world.apply([task("t")], notify=ALL))
    run(world, task("t"), retryOf=first.ref.name)
    assert len({each["id"] for each in posted(world)}) == 2


@pytest.mark.parametrize("secrets", [[], ["hooks"]])
def test_a_secret_must_be_listed_by_the_pool(world, secrets):
    world.pool("other", secrets=secrets)
    notify = [{"on": ["succeeded"], "urlFrom": {"secret": "hooks", "key": "url"}}]
    status = run(world, task("t"), notify=notify, defaults={"pool": "other"})
    assert (status.phase, len(posted(world))) == ("Succeeded", len(secrets))
    assert secrets or "does not list the Secret 'hooks'" in status.message


def test_a_released_worker_gets_no_notification(world):
    world.protocol = 1
    assert "speak 1; upgrade" in run(world, task("t")).message


def test_explain_says_what_a_notification_waits_for(world):
    dispatch = world.apply([task("t", 100), GATE | {"dependsOn": ["t"]}], notify=ALL)
    world.run_for(1)
    assert world.explain(dispatch, "notify-1") == "its run to have failed or succeeded"
    assert world.explain(dispatch, "notify-1-gate") == "task 'gate' to ask for approval"


@pytest.mark.parametrize(("after", "event"), [([], "succeeded"), (["absent"], "failed")])
def test_a_run_of_a_template_sends_the_templates_notifications(after, event):
    world = World()
    world.template("load", {"notify": ALL, "tasks": [task("t", after=after)]})
    dispatch = world.apply([], template="load")
    world.finish(dispatch)
    assert [each["event"] for each in posted(world)] == [event]


def submit_with_notify(world):
    """A random Dispatch, which also reads a URL."""
    world.objects["s3://data/in"] = world.random.randrange(2)
    apply = world.apply

    def apply_with_notify(graph, **spec):
        if "call" in (first := graph[0]):
            first["inputs"] = first.get("inputs", {}) | {"object": "s3://data/in"}
        return apply(graph, **spec, notify=[ALL[0] | {"pool": "default"}])

    with mock.patch.object(world, "apply", apply_with_notify):
        chaos.random_dispatch(world)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_under_random_faults_what_is_told_is_the_outcome(seed):
    world = chaos.run_seed(seed, submit_with_notify)
    for uid, dispatch in world.dispatches.items():
        if not (dispatch.deleted or dispatch.spec.get("cancel") or "parent" in dispatch.spec):
            told = {each["event"] for each in posted(world) if each["id"].startswith(f"{uid}/")}
            assert told - {"approval"} == {dispatch.status.phase.lower()}, dispatch.status.message
