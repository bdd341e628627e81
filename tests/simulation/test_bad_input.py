"""Whatever one Dispatch holds, it ends with a reason, and the one beside it is not harmed."""

import json

import pytest
from tests.simulation import fuzzing
from tests.simulation.fuzzing import nested, packed
from tests.simulation.world import World, task, tasks

from towline.data import encoded
from towline.protocol import limits, wire
from towline_operator.core.pools import workers


def one(**fields):
    return {"tasks": [task("a", fields=fields)]}


def picks(count):
    return [{"$from": "a", "path": [number]} for number in range(count)]


LARGE = "x" * limits.MIB
STORED = json.dumps({"$stored": {"digest": "a" * 64, "size": "1", "format": "json"}})
LABELLED = {"placement": {"required": {"labels": {"x": "y"}}}}
CASES = {
    "a tiny quantity": (one(resources={"memory": 1e-300}), "from 1m to 1000P"),
    "a huge quantity": (one(resources={"cpu": "9" * 400}), "from 1m to 1000P"),
    "a huge duration": (one(retries={"backoff": "9999999d"}), "at most 100 years"),
    "a huge number": (packed(task("a", fields={"timeout": 10**400})), "at most 100 years"),
    "a forged marker": (one(args=[{"$value": STORED}]), "no valid size"),
    "a deep template": (one() | {"workers": {"template": nested(300)}}, "nested more than 64"),
    "a deep literal": (one(forEach=[{"$literal": nested(500)}]), "nested more than 64"),
    "a huge position": (
        packed(task("a"), task("b", fields={"when": {"$from": "a", "path": [10**20]}})),
        "read",
    ),
    "half a character": (packed(task("a", fields={"env": {"\ud800": "x"}})), "cannot be read"),
    "a list for a map": (
        one(**LABELLED) | {"workers": {"template": {"spec": {"nodeSelector": ["x"]}}}},
        "invalid",
    ),
    "a digest that is a path": (one(args=[{"$value": STORED.replace("aaa", "../")}]), "no valid digest"),
    "a number for a graph": (one() | {"packedTasks": 7}, "packedTasks"),
    "a spec that leaves no room for a status": (one(args=["<" * 250_000]), "the limit is 1,408 KiB"),
    "defaults that multiply": (
        {"tasks": tasks(300), "defaults": {"env": {"A": LARGE}}},
        "given to every task: it unpacks to more than the limit of 256 MiB",
    ),
    "a parameter that multiplies": (
        one() | {"parameters": {"p": LARGE}, "result": [{"$param": "p"}] * 10_000},
        "over the limit of 16 MiB",
    ),
    "items that multiply": (
        {"tasks": tasks(100, fields={"forEach": {"range": limits.ITEMS}}), "failFast": True},
        "over the limit of 20,000,000",
    ),
    "parts that overfill a Node": (
        {"tasks": [task("a", returns="x" * 4000, fields={"forEach": {"range": 70}})], "result": picks(70)},
        "over the limit of 256 KiB",
    ),
    "a word that YAML took for a boolean": (
        one(args=[{"$param": "n"}]) | {"parameters": {"false": 3}},
        'YAML reads the unquoted key n as "false"',
    ),
    "a name that YAML took for a boolean": (one(args=[{"$from": True}]), "unquoted y, yes or on as true"),
}


@pytest.mark.parametrize(("spec", "words"), CASES.values(), ids=CASES)
def test_bad_input_fails_its_own_dispatch_alone(spec, words):
    world = World()
    bad, good = world.apply(**spec), world.apply(tasks(2))
    world.finish(bad, good, limit=10)
    assert (bad.status.phase, good.status.phase) == ("Failed", "Succeeded")
    assert words in bad.status.message


def test_inputs_past_the_limit_fail_the_task_that_would_take_them(world, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_BYTES", limits.MIB)
    dispatch = world.apply([task("fits", fields={"args": ["x" * 1000]}), task("a", fields={"args": [LARGE]})])
    world.finish(dispatch)
    assert dispatch.status.error.task == "a"
    assert "over the limit of 1 MiB" in dispatch.status.message


def test_source_that_is_too_deep_to_analyse_still_runs(world):
    dispatch = world.apply([task("a") | {"call": "f"}], source="def f(): return " + "+".join("1" * 600))
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"args": [{"x": 1, "true": 2}]},
            'args has the key "true" (YAML reads an unquoted y, yes or on as true)',
        ),
        ({"env": {"false": "1"}}, 'env has the key "false"'),
        ({"call": None, "kwargs": {}, "command": ["echo", False]}, "command has the word false"),
        ({"args": [True, {"$literal": {"true": 1}}], "stealable": False}, None),
    ],
)
def test_what_yaml_may_have_changed_is_named_in_an_event(world, fields, words):
    dispatch = world.apply(**one(**fields))
    world.finish(dispatch)
    said = [notice.message for notice in world.notices if notice.reason == "CheckYaml"]
    assert dispatch.status.phase == "Succeeded"
    assert [words in each for each in said] == [True] * bool(words)


def test_an_applied_node_that_leaves_no_room_for_a_status_is_refused(world):
    dispatch = world.apply([], open=True)
    world.apply_node(dispatch, task("a", fields={"args": [LARGE]}), name="large")
    world.run_until(lambda: world.refused)
    assert "the limit is 512 KiB" in world.refused["large"].message


def test_the_longest_failure_fits_beside_the_largest_spec():
    world = World()
    (pod,) = world.warm(1)
    dispatch = world.apply([task("<" * 253, 60, fields={"retries": {"onError": 12, "backoff": "0s"}})])
    text, value = "<" * limits.MIB, json.dumps("<" * (limits.INLINE_VALUE_BYTES - 2))
    for _ in range(13):
        world.run_until(lambda: pod.running)
        (held,) = pod.running
        held.outcome = wire.Outcome(1.0, 2.0, failure=wire.Failure(text, text, text, value, value))
        pod.say(wire.Finished(held.assign.id, held.outcome))
    world.finish(dispatch)
    assert dispatch.status.error.exception == value
    assert limits.SPEC_BYTES + limits.stored_size(dispatch.status.to_json()) < fuzzing.ETCD_BYTES
    beside = limits.NODE_SPEC_BYTES + limits.PARTS_BYTES
    assert beside + limits.stored_size(dispatch.node("<" * 253).to_json()) < fuzzing.ETCD_BYTES


@pytest.mark.parametrize(
    "value",
    ['{"$pickle":5}', '{"\\u0024stored":{}}', "[" * 900 + "]" * 900, "1e999", '"é"'],
    ids=lambda value: value[:12],
)
def test_a_result_that_cannot_be_worked_with_fails_its_task(value):
    world = World()
    (pod,) = world.warm(1)
    pod._result = lambda _: value
    dispatch = world.apply(tasks(1))
    world.finish(dispatch)
    assert dispatch.status.error.reason == "BadResult"


@pytest.mark.parametrize(
    "lie", [{"id": "1" * 100}, {"id": ""}, {"attempt": 2**64 - 1}], ids=["long", "empty", "attempt"]
)
def test_a_holding_that_no_operator_made_is_not_adopted(lie):
    world = World()
    (pod,) = world.warm(1)
    dispatch = world.apply(tasks(1, 0.1))
    world.run_until(lambda: dispatch.status and pod.running)
    world.start_operator()
    pod.held.clear()
    holding = {"id": "1-1", "dispatch": dispatch.ref.uid, "node": 0, "attempt": 1} | lie
    holdings = [wire.Holding(**holding, outcome=wire.Outcome(1.0, 2.0, encoded.dumps("forged")))]
    pod.hello = lambda: wire.Hello(wire.PROTOCOL, 1, holdings=holdings)
    world.finish(dispatch)
    assert json.loads(dispatch.status.result) == world.attempts[-1].id


def test_a_result_beside_a_returned_workflow_does_not_reach_the_node():
    world = World()
    (pod,) = world.warm(1)
    dispatch = world.apply(tasks(1, 60))
    world.run_until(lambda: pod.running)
    outcome = wire.Outcome(1.0, 2.0, result=LARGE, child=encoded.dumps(one()))
    pod.running[0].outcome = outcome
    pod.say(wire.Finished(world.attempts[0].id, outcome))
    world.finish(dispatch)
    assert dispatch.status.error.reason == "BadResult"


def test_a_worker_cannot_fail_a_setup_that_a_dispatch_does_not_have(world):
    (pod,) = world.warm(1)
    dispatch = world.apply([task("a", 1), task("b", after=["a"])])
    world.run_until(lambda: pod.running)
    pod.say(wire.Prepared(dispatch.ref.uid, "it never ran"))
    world.finish(dispatch, limit=10)
    assert dispatch.status.phase == "Succeeded"


def test_the_spec_that_the_fuzzer_spoils_succeeds(world):
    dispatch = world.apply(**fuzzing.rich_spec("default"))
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded", dispatch.status.message


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("run", [fuzzing.run_spec, fuzzing.run_worker], ids=["spec", "worker"])
@pytest.mark.slow
def test_nonsense_never_harms_the_dispatch_beside_it(run, seed):
    run(seed)


def test_the_fuzzer_notices_a_missing_check(monkeypatch):
    monkeypatch.setattr(workers, "_valid_time", lambda _, reported: reported)
    with pytest.raises((ValueError, OverflowError)):
        for seed in range(40):
            fuzzing.run_worker(seed)


@pytest.mark.slow
def test_a_thousand_dispatches_are_live_at_once_and_outlast_the_operator(world):
    world.warm(10, slots=10)
    dispatches = [world.apply([task("a", 0.5), task("b", 0.5, uses=["a"])]) for _ in range(1000)]
    world.run_for(2)
    assert len(world.operator.core.state.runs) == 1000
    world.start_operator()
    while not all(each.finished for each in dispatches):
        world.finish(next(each for each in reversed(dispatches) if not each.finished), limit=60)
    assert {each.status.phase for each in dispatches} == {"Succeeded"}
    assert len(world.attempts) == 2000
