"""Seeded nonsense, in a Dispatch's spec or from a worker, beside a good Dispatch that must finish.

python -m tests.simulation.fuzzing FIRST LAST   runs a range of seeds
"""

import base64
import copy
import json
import math
import sys
import traceback
import types
import typing

import msgspec
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from tests.simulation.world import Weather, World, task

from towline.data import encoded
from towline.graph import pack_tasks
from towline.protocol import limits, references, wire
from towline_operator.engine import sdk_spans

ETCD_BYTES = 1536 * limits.KIB
_LONG = "<é" * 150_000
_DIGEST = "a" * 64


def packed(*graph):
    data = pack_tasks(list(graph))
    payload = {"digest": encoded.digest_of(data), "data": base64.b64encode(data).decode()}
    return {"tasks": [], "packedTasks": payload}


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def _stored(**body):
    return json.dumps({"$stored": {"digest": _DIGEST, "size": 1, "format": "json"} | body})


VALUES = [
    *("", "null", "1", "[1,2]", '{"a":[true]}', "NaN", "1e999", "{", "9" * 4000, json.dumps("<" * 4000)),
    *('{"$pickle":5}', '{"$literal":5}', '[{"$stored":[]}]', '{"\\u0024stored":{}}', '{"tasks":5}'),
    *('{"packedTasks":7}', '{"parallelism":"x","open":false}', '{"retryOf":[1],"open":false}'),
    *(_stored(), _stored(length=10**18), _stored(length=2), _stored(digest="../x"), _stored(digest=[])),
    *("[" * depth + "]" * depth for depth in (70, 400, 900, 2000)),
]
JUNK = [
    *(None, True, False, 0, -1, 1, 2, 1000, 2**31, 2**63, 10**30, 0.5, -1e308, 1e308, [], {}, [[]], [None]),
    *(
        "",
        "a",
        "each",
        "serve",
        "x/../y",
        "\0",
        "\ud800",
        "100%",
        "0s",
        "1000P",
        "x" * 253,
        _LONG,
        nested(60),
    ),
    *({"$from": "a", "path": [0, -1]}, {"$from": "each", "path": [0, "a"]}, {"$each": "each"}, {"range": 2}),
    *({"$param": "p", "path": [9]}, {"$item": "value"}, {"$concat": [{"$from": "a"}]}, {"$literal": [1]}),
    *({"$value": value} for value in VALUES),
]


def rich_spec(pool):
    """It has every feature, and succeeds as it stands."""

    def with_fields(name, behaviour=None, **fields):
        return task(name, 0.2, fields=fields, **behaviour or {})

    rule = {"withTasks": ["a"], "labels": {"zone": "east"}, "hosts": ["host-a"], "scope": "host"}
    return {
        "parameters": {"p": [1, 2], "yes": True},
        "source": "def f(): pass",
        "defaults": {"pool": pool, "env": {"A": {"$param": "p"}}, "retries": {"onError": 1, "backoff": "1s"}},
        "setup": [{"call": "sim:setup", "args": [{"$param": "p"}], "per": "host"}],
        "workers": {"slots": 2, "requirements": ["x"], "template": {"spec": {"containers": [{"name": "w"}]}}},
        "parallelism": 3,
        "timeout": "1h",
        "concurrencyKey": "its own",
        "ttlAfterFinished": "1h",
        "traceparent": f"00-{'1' * 32}-{'2' * 16}-01",
        "result": {"r": {"$from": "each", "path": [0, 0]}, "s": {"$concat": [{"$from": "a"}, "x"]}},
        "tasks": [
            with_fields("a", {"returns": [1, 2], "counts": 1}, outputs={"o": "o"}, group="g", cache=True),
            with_fields(
                "each", {"returns": [3]}, forEach={"$from": "a"}, toleratedFailures="50%", cache=True
            ),
            with_fields("next", forEach={"$each": "each"}, outputs={"o": "o"}, priority=1, timeout="1m"),
            with_fields("serve", service={"port": 80, "readiness": {"httpPath": "/", "timeout": "1m"}}),
            with_fields("use", args=[{"$from": "serve"}], inputs={"i": {"$from": "a", "file": "o"}}),
            with_fields("gang", gang={"size": 2}, resources={"cpu": 1}, expectedDuration="1s"),
            with_fields("all", runOn="everyWorker", when={"$param": "yes"}, dependsOn=["g"]),
            with_fields("placed", placement={"preferred": rule}, executor={"use": "x", "options": {"k": 1}}),
            with_fields("parent", {"child": {"$literal": {"tasks": [task("c")]}}}),
            with_fields("last", runIf="always", image="busybox", resources={"memory": "1Gi"}),
        ],
    }


def _places(tree):
    """The simulated worker reads `kwargs`, so those stay as they are."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if key != "kwargs":
            yield tree, key
            if isinstance(value, dict | list):
                yield from _places(value)


def spoilt_spec(rng):
    spec = rich_spec("default")
    holder, key = rng.choice(list(_places(spec)))
    alike = [each for each in JUNK if type(each) is type(holder[key])]
    junk = copy.deepcopy(rng.choice(alike if rng.random() < 0.7 else JUNK))
    how = rng.random()
    if how < 0.1 and isinstance(holder, dict):
        holder[rng.choice(["", "\ud800", _LONG, "true", *sorted(references.KEYS)])] = holder.pop(key)
    elif how < 0.25 and isinstance(holder, dict):
        holder[rng.choice(["forEach", "when", "result", "packedTasks", "retryOf", "workers", "open"])] = junk
    else:
        holder[key] = junk
    if rng.random() < 0.3 and isinstance(spec.get("tasks"), list):
        spec |= packed(*spec["tasks"])
    return {"tasks": []} | spec


def _nonsense(rng, kind, words):
    """A value of a type of the wire protocol."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _nonsense(rng, rng.choice(arguments), words)
    if origin is typing.Literal:
        return rng.choice(arguments)
    if origin is list:
        return [_nonsense(rng, arguments[0], words) for _ in range(rng.randrange(3))]
    if origin is dict:
        return {rng.choice(words): _nonsense(rng, arguments[1], words) for _ in range(rng.randrange(3))}
    if issubclass(kind, msgspec.Struct):
        fields = [each for each in msgspec.structs.fields(kind) if each.required or rng.random() < 0.3]
        return kind(**{each.name: _nonsense(rng, each.type, words) for each in fields})
    choices = {
        type(None): [None],
        bool: [True, False],
        int: [0, 1, 1, 2, 3, -1, -(2**63), 2**63 - 1, 2**64 - 1],
        float: [0.0, -1.0, 1e-300, 1.0, 1.8e9, 9e10, 1e308, math.inf, math.nan],
        str: rng.choice([words, words, VALUES]),
    }
    return rng.choice(choices[kind])


def _spoil(rng, message, words):
    """Changes one field, at any depth."""
    if fields := msgspec.structs.fields(message):
        field = rng.choice(fields)
        value = getattr(message, field.name)
        inner = rng.choice(value) if value and isinstance(value, list) else value
        if isinstance(inner, msgspec.Struct) and rng.random() < 0.8:
            _spoil(rng, inner, words)
        elif field.name != "protocol":  # the gateway checks that one
            setattr(message, field.name, _nonsense(rng, field.type, words))


def _go_mad(world, pod):
    rng, say = world.random, pod.say

    def babble(message):
        uids = list(world.dispatches)
        others = [id for other in world.pods.values() for id in other.held]
        words = [
            "",
            "o",
            "memory",
            "cpu",
            "[0]",
            "OutOfMemory",
            "WorkerLost",
            _LONG,
            *uids,
            *pod.held,
            *others,
        ]
        message = copy.deepcopy(message)
        if rng.random() < (0.9 if isinstance(message, wire.Hello) and message.holdings else 0.3):
            _spoil(rng, message, words)
        say(message)
        if rng.random() < 0.2:
            extra = _nonsense(rng, wire.FromWorker, words)
            if isinstance(extra, wire.Finished | wire.Started | wire.Ready | wire.Stalled) and pod.held:
                extra.id = rng.choice(list(pod.held))
            say(extra)

    hear = pod.hear

    def hear_anything(messages):
        try:
            hear(messages)
        except (AssertionError, LookupError, ValueError, TypeError):  # what it said has confused it too
            world.kill(pod)

    pod.say, pod.hear, pod.lies = babble, hear_anything, True


class _Statuses:
    """Whatever is written fits into etcd, and into the integers of the API server."""

    def started(self, attempt):
        pass

    def dispatch_written(self, dispatch):
        pass

    def node_written(self, dispatch, node_id, status):
        assert limits.stored_size(status.to_json()) + limits.NODE_SPEC_BYTES < ETCD_BYTES
        assert 0 < status.attempt < 2**63


def _world(seed):
    world = World(seed, Weather(pod_start=0.2))
    world.observers.append(_Statuses())
    world.pool(maxWorkers=4, slots=2)
    return world


def _apply_good(world):
    items = task("items", 0.3, fields={"forEach": {"range": 6}}, returns=1)
    return world.apply([items, task("total", 0.5, uses=["items"], returns=6)], name="good")


def _conclude(world, good, bad):
    world.finish(good, limit=120)
    assert (good.status.phase, good.status.result) == ("Succeeded", "6"), good.status.message
    assert sum(each.dispatch == good.ref.uid for each in world.attempts) == 7, "a task ran twice"
    world.patch(bad, cancel=True)
    world.finish(bad, limit=2000)
    assert limits.stored_size(bad.status.to_json()) + limits.SPEC_BYTES < ETCD_BYTES
    resource = sdk_spans.default_resource()
    encode_spans([each for span in world.spans for each in sdk_spans.convert(span, resource)])
    return bad


def run_spec(seed):
    world = _world(seed)
    bad, good = world.apply(**spoilt_spec(world.random)), _apply_good(world)
    world.after(world.random.random() * 3, world.start_operator)
    world.run_for(3)
    return _conclude(world, good, bad)


def run_worker(seed):
    """The workers of one pool talk nonsense for a while, and are then replaced."""
    world = _world(seed)
    world.pool("other", maxWorkers=2, slots=2)
    bad, good = world.apply(**rich_spec("other")), _apply_good(world)
    for _ in range(2):
        world.after(world.random.random() * 3, world.start_operator)
    for _ in range(40):
        for pod in world.pods.values():
            if pod.create.pool == "other" and not pod.lies:
                _go_mad(world, pod)
        world.run_for(0.1)
    for pod in [each for each in world.pods.values() if each.create.pool == "other"]:
        world.kill(pod)
    return _conclude(world, good, bad)


if __name__ == "__main__":
    failed = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        for run in (run_spec, run_worker):
            try:
                run(seed)
            except Exception as error:
                failed += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                print(f"{run.__name__}({seed}): {frame.name}:{frame.lineno}: {error!r:.200}", flush=True)
    sys.exit(1 if failed else 0)
