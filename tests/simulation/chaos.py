"""One seeded history: random graphs under random faults; then the faults stop, and all must finish.

python -m tests.simulation.chaos FIRST LAST   runs a range of seeds, and prints a digest of all that happened
"""

import contextlib
import hashlib
import logging
import sys
from unittest import mock

from tests.simulation import control_flow, throttles
from tests.simulation.checkers import Checkers
from tests.simulation.leaks import assert_core_is_empty
from tests.simulation.world import Weather, World, task

from towline_operator.core.model import slices

STORM_SECONDS = 12
SETUPS = ["sim:setup"] * 4 + ["sim:flaky"] * 3 + ["sim:broken"]


def _fields(rng, earlier):
    fields = {
        "retries": {"onError": rng.choice([0, 1, 2]), "onLoss": rng.choice([0, 5, 5, 5]), "backoff": "100ms"}
    }
    kind = rng.random()
    if kind < 0.25:
        fields["forEach"] = {"range": rng.choice([0, 1, 5, 30])}
    elif kind < 0.32:
        fields["gang"] = {"size": 2} | rng.choice([{}, {"spread": "worker"}, {"spread": "host"}])
    elif kind < 0.38:
        fields["runOn"] = rng.choice(["everyWorker", "everyHost"])
    elif kind < 0.43:
        fields |= rng.choice([{"isolation": "pod"}, {"image": "busybox"}])
    relation = {
        rng.choice(["withTasks", "awayFromTasks"]): earlier[-1:],
        "scope": rng.choice(["worker", "host"]),
    }
    for chance, name, values in (
        (0.15, "executor", [{"use": "outside"}]),
        (0.2, "resources", [{"cpu": 1}, {"cpu": 3}, {"custom": {"licence": 1}}]),
        (0.2, "pool", ["other"]),
        (
            0.15,
            "placement",
            [{"required": rule} for rule in ({"hosts": ["host-b"]}, {"labels": {"zone": "east"}})],
        ),
        (0.08, "placement", [{"required": relation}, {"preferred": relation}]),
        (0.2, "priority", [-1, 5]),
        (0.1, "stealable", [False]),
        (0.1, "env", [{"KEY": {"$secret": {"name": "keys", "key": "key"}}}]),
    ):
        if rng.random() < chance:
            fields[name] = rng.choice(values)
    return fields


def _campaign_fields(rng, graph, fields):
    """Control flow, on top of where and how a task runs."""
    mapped = [each["name"] for each in graph if "forEach" in each]
    groups = sorted({each["group"] for each in graph if "group" in each})
    plain = not fields.keys() & {"forEach", "gang", "runOn"}
    if plain and mapped and rng.random() < 0.4:
        fields["forEach"], plain = {"$each": rng.choice(mapped)}, False
    if "forEach" in fields and rng.random() < 0.4:
        fields["toleratedFailures"] = rng.choice([1, "50%"])
    if plain and rng.random() < 0.1:
        return fields | {"service": {"until": rng.choice(["dependents", "dispatch"])}}
    if rng.random() < 0.2:
        fields["outputs"] = {"out": "out"}
    if (producers := [each["name"] for each in graph if "outputs" in each]) and rng.random() < 0.3:
        fields["inputs"] = {"in": {"$from": rng.choice(producers), "file": "out"}}
    if len(graph) < 3 and rng.random() < 0.3:
        fields["group"] = "first"
    elif len(graph) >= 3 and groups and rng.random() < 0.3:
        fields["dependsOn"] = groups
    for chance, name, values in (
        (0.1, "runIf", ["failed", "always"]),
        (0.05, "when", [False]),
        (0.1, "cache", [True]),
    ):
        if rng.random() < chance:
            fields[name] = rng.choice(values)
    if "runIf" in fields:
        fields.pop("group", None)
    return fields


def _graph(rng, size, depth=0):
    graph = []
    for number in range(size):
        earlier = [each["name"] for each in graph]
        parents = rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 1, 3])))
        seconds = [rng.choice([0.001, 0.01, 0.1, 0.1, 2.5]) for _ in range(rng.choice([1, 4]))]
        behaviour = {"fails": rng.choice([0] * 12 + [1, 2, [0, 0, 9]]), "counts": rng.choice([0] * 9 + [2])}
        behaviour["stores"] = rng.choice([None, None, None, "object", "nested"])
        fields = _campaign_fields(rng, graph, _fields(rng, earlier))
        if (
            depth < 2
            and size > 1
            and not fields.keys() & {"gang", "service", "forEach"}
            and rng.random() < 0.08
        ):
            child = {"tasks": _graph(rng, rng.randint(1, 2), depth + 1)}
            if rng.random() < 0.5 and not child["tasks"][0].keys() & {"service", "runIf"}:
                child["result"] = {"first": {"$from": "t0"}, "padding": "x" * 5000}  # too long to be inline
            behaviour["child"] = {"$literal": child}
        graph.append(task(f"t{number}", seconds, uses=parents, fields=fields, **behaviour))
    return throttles.add_to(control_flow.add_to(graph))


def random_dispatch(world):
    rng, spec = world.random, {}
    graph = _graph(rng, rng.randint(1, 12))
    for chance, name, value in (
        (0.2, "parallelism", rng.randint(2, 4)),
        (0.15, "setup", [{"call": rng.choice(SETUPS), "per": rng.choice(["process", "host"])}]),
        (0.1, "failFast", True),
        (0.05, "timeout", "3s"),
        (0.1, "workers", {"maxWorkers": 3, "maxLifetime": "5s", "capacity": {"cpu": 4, "licence": 1}}),
        (0.25, "concurrencyKey", "key"),
        (0.15, "open", True),
        (0.15, "defaults", {"cache": True}),
    ):
        if rng.random() < chance:
            spec[name] = value
    dispatch = world.apply(graph, **spec)
    if "open" in spec:
        for name, parents in (("a", ["t0"]), ("b", ["a"]), ("c", ["a", "b"])):
            world.after(rng.random() * 3, world.apply_node, dispatch, task(name, 0.5, uses=parents))
        world.after(3, lambda: world.patch(dispatch, open=False))
    elif "defaults" in spec:
        world.after(rng.uniform(2, STORM_SECONDS / 2), _run_again, world, dispatch)


def _run_again(world, dispatch):
    """What the second run takes from the cache must not depend on the first one's data."""
    if dispatch.finished and not dispatch.deleted and world.random.random() < 0.5:
        world.delete(dispatch)
    world.apply(**{name: value for name, value in dispatch.spec.items() if name not in ("cancel", "suspend")})


def _lose_cached_object(world):
    if keys := [key for key in world.store.objects if "/cache/" in key]:
        del world.store.objects[world.random.choice(keys)]


def _retry(world, dispatch):
    if dispatch.finished and not dispatch.deleted and not dispatch.spec.keys() & {"parent", "open"}:
        spec = {name: value for name, value in dispatch.spec.items() if name not in ("cancel", "suspend")}
        world.apply(**spec | {"retryOf": dispatch.ref.name})


def _suspend(world, dispatch):
    world.patch(dispatch, suspend=True)
    world.after(2, lambda: world.patch(dispatch, suspend=False))


def _fault(world):
    rng = world.random
    pod = rng.choice(list(world.pods.values())) if world.pods else None
    dispatch = rng.choice(list(world.dispatches.values())) if world.dispatches else None
    match rng.choice(
        ["restart"] * 4
        + ["cut"] * 4
        + ["kill", "kill", "dark", "evict", "partition", "store", "cache"]
        + ["user"] * 3
    ):
        case "store":
            world.store.down_until = world.now + rng.choice([0.1, 1, 8])
        case "cache":
            _lose_cached_object(world)
        case "restart":
            world.stop_operator()
            world.after(rng.choice([0.001, 0.1, 2]), lambda: world.operator or world.start_operator())
        case "cut" if pod and pod.connection:
            pod.connection.cut()
        case "kill" if pod:
            world.kill(pod)
        case "dark" if pod and pod.admitted:
            world.kill(pod, report=False)
        case "evict" if pod:
            world.evict(pod, grace=rng.choice([0.1, 30]))
        case "partition" if pod and pod.connection:
            world.unreachable.add(pod)
            pod.connection.cut()
            world.after(rng.choice([5, 40]), world.unreachable.discard, pod)
        case "user" if dispatch:
            rng.choice(
                [
                    lambda: world.patch(dispatch, cancel=True),
                    lambda: world.delete(dispatch),
                    lambda: _retry(world, dispatch),
                    lambda: _retry(world, dispatch),
                    lambda: _suspend(world, dispatch),
                    lambda: world.edit_node(
                        dispatch, "t0", **rng.choice([{"cancel": True}, {"priority": 3}])
                    ),
                    lambda: world.pool(maxWorkers=rng.randint(2, 5)),
                    lambda: world.pool(template={"metadata": {"labels": {"v": str(rng.random())}}}),
                ]
            )()


def run_seed(seed, submit=random_dispatch):
    """A third of the seeds handle their graphs as if they were large."""
    tiny = mock.patch.multiple(slices, SIZE=1 + seed % 2, COMPILED_TASKS=3)
    with tiny if seed % 3 == 0 else contextlib.nullcontext():
        return _run_seed(seed, submit)


def _run_seed(seed, submit):
    late_tick = 0.0 if seed % 3 == 0 else 0.15
    faults = {"write_fails": 0.05, "write_unanswered": 0.05, "store_fails": 0.02, "store_unanswered": 0.02}
    world = World(
        seed,
        Weather(
            pod_start=0.5, jitter=20, late_tick=late_tick, store=0.02 if seed % 4 == 0 else 0.001, **faults
        ),
    )
    rng, checkers = world.random, Checkers(world)
    for name in ("default", "other"):
        setup = [{"call": "sim:setup", "per": "host"}] if rng.random() < 0.2 else []
        shape = {
            "secrets": ["keys"],
            "slots": rng.choice([1, 1, 3]),
            "minWorkers": rng.choice([0, 0, 1]),
            "maxWorkers": rng.randint(2, 5),
        }
        world.pool(name, idleTimeout="2s", capacity={"cpu": 4, "licence": 1}, setup=setup, **shape)
    for _ in range(rng.randint(1, 4)):
        world.after(rng.random() * STORM_SECONDS / 2, submit, world)
    for _ in range(rng.choice([0, 3, 10, 25])):
        world.after(rng.random() * STORM_SECONDS, _fault, world)
    for _ in range(STORM_SECONDS + 3):
        world.run_for(1)
        checkers.idle_slots.check()
        control_flow.decide_some(world)

    world.weather = Weather(pod_start=0.5, late_tick=0.45)
    calm_since = world.now
    while not all(each.finished or each.deleted for each in world.dispatches.values()):
        # A spread gang that lacks a host waits out `pendingTimeout` for an autoscaler.
        awaits_host = any(pod.create.spread and not pod.host for pod in world.created)
        if awaits_host:  # each retry of each Dispatch above it waits anew
            calm_since = max(calm_since, *(each.created for each in world.dispatches.values()))
        assert world.now - calm_since < (3000 if awaits_host else 600), "a Dispatch never finished"
        world.run_for(1)
        checkers.idle_slots.check()
        control_flow.decide_some(world)
    world.run_for(45)
    checkers.outcomes_are_real()
    checkers.counters_never_repeat()
    checkers.recorded_values_can_be_read()
    checkers.nothing_leaks()
    assert_core_is_empty(world)
    return world


def history(world):
    """What ran where and when, and what is on record. A change that keeps the behaviour keeps this."""
    attempts = [(each.id, each.task, each.worker.name, each.started, each.ended) for each in world.attempts]
    records = [
        [status and status.to_json() for status in (each.status, *(node for node, _ in each.nodes.values()))]
        for each in world.dispatches.values()
    ]
    return repr([attempts, records, world.messages]).encode()


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each injected fault would be logged
    seeds, failed, digest = range(int(sys.argv[1]), int(sys.argv[2]) + 1), 0, hashlib.sha256()
    for seed in seeds:
        try:
            digest.update(history(run_seed(seed)))
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {error!r}", flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed, digest {digest.hexdigest()[:16]}")
    sys.exit(1 if failed else 0)
