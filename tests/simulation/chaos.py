"""One seeded history: random graphs under random faults; then the faults stop, and all must finish.

python -m tests.simulation.chaos FIRST LAST   runs a range of seeds
"""

import sys

from tests.simulation.checkers import Checkers
from tests.simulation.world import Weather, World, task

STORM_SECONDS = 12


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
        fields["isolation"] = "pod"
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
    ):
        if rng.random() < chance:
            fields[name] = rng.choice(values)
    return fields


def random_dispatch(world):
    rng, graph = world.random, []
    for number in range(rng.randint(1, 12)):
        earlier = [each["name"] for each in graph]
        parents = rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 1, 1, 3])))
        seconds = [rng.choice([0.001, 0.01, 0.1, 0.1, 2.5]) for _ in range(rng.choice([1, 4]))]
        behaviour = {"fails": rng.choice([0] * 12 + [1, 2]), "counts": rng.choice([0] * 9 + [2])}
        graph.append(task(f"t{number}", seconds, uses=parents, fields=_fields(rng, earlier), **behaviour))
    spec = {"parallelism": rng.randint(2, 4)} if rng.random() < 0.2 else {}
    if rng.random() < 0.15:
        spec["setup"] = [{"call": "sim:setup", "per": rng.choice(["process", "host"])}]
    world.apply(graph, **spec)


def _fault(world):
    rng = world.random
    pod = rng.choice(list(world.pods.values())) if world.pods else None
    dispatch = rng.choice(list(world.dispatches.values())) if world.dispatches else None
    match rng.choice(["restart"] * 4 + ["cut"] * 4 + ["kill", "kill", "dark", "evict", "partition", "user"]):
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
                    lambda: world.pool(maxWorkers=rng.randint(2, 5)),
                    lambda: world.pool(template={"metadata": {"labels": {"v": str(rng.random())}}}),
                ]
            )()


def run_seed(seed):
    world = World(seed, Weather(pod_start=0.5, jitter=20, write_fails=0.05, write_unanswered=0.05))
    rng, checkers = world.random, Checkers(world)
    for name in ("default", "other"):
        setup = [{"call": "sim:setup", "per": "host"}] if rng.random() < 0.2 else []
        shape = {
            "slots": rng.choice([1, 1, 3]),
            "minWorkers": rng.choice([0, 0, 1]),
            "maxWorkers": rng.randint(2, 5),
        }
        world.pool(name, idleTimeout="2s", capacity={"cpu": 4, "licence": 1}, setup=setup, **shape)
    for _ in range(rng.randint(1, 4)):
        world.after(rng.random() * STORM_SECONDS / 2, random_dispatch, world)
    for _ in range(rng.choice([0, 3, 10, 25])):
        world.after(rng.random() * STORM_SECONDS, _fault, world)
    for _ in range(STORM_SECONDS + 3):
        world.run_for(1)
        checkers.no_slot_idles_without_a_reason()

    world.weather = Weather(pod_start=0.5)
    for _ in range(600):
        if all(each.finished or each.deleted for each in world.dispatches.values()):
            break
        world.run_for(1)
        checkers.no_slot_idles_without_a_reason()
    else:
        raise AssertionError("a Dispatch never finished")
    world.run_for(45)
    checkers.outcomes_are_real()
    checkers.counters_never_repeat()
    checkers.nothing_leaks()
    return world


if __name__ == "__main__":
    failed = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            run_seed(seed)
        except Exception as error:
            failed += 1
            print(f"seed {seed}: {error!r}", flush=True)
    sys.exit(1 if failed else 0)
