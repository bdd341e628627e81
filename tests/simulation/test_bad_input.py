"""Whatever one Dispatch holds, it ends with a reason, and the one beside it is not harmed."""

import base64
import json

import pytest
from tests.simulation.world import World, task, tasks

from towline import encoded
from towline.graph import pack_tasks


def packed(*graph):
    data = pack_tasks(list(graph))
    payload = {"digest": encoded.digest_of(data), "data": base64.b64encode(data).decode()}
    return {"tasks": [], "packedTasks": payload}


def one(**fields):
    return {"tasks": [task("a", fields=fields)]}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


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
}


@pytest.mark.parametrize(("spec", "words"), CASES.values(), ids=CASES)
def test_bad_input_fails_its_own_dispatch_alone(spec, words):
    world = World()
    bad, good = world.apply(**spec), world.apply(tasks(2))
    world.finish(bad, good, limit=10)
    assert (bad.status.phase, good.status.phase) == ("Failed", "Succeeded")
    assert words in bad.status.message


def test_source_that_is_too_deep_to_analyse_still_runs(world):
    dispatch = world.apply([task("a") | {"call": "f"}], source="def f(): return " + "+".join("1" * 600))
    world.finish(dispatch)
    assert dispatch.status.phase == "Succeeded"
