"""Measures Towline on the cluster of the current kubeconfig, each figure beside its reference.

`make bench-cluster ARGS="chain --repeats 3"` starts a cluster for it. docs/performance.md has the method.
"""

from collections.abc import Callable
from typing import Any

from benchmarks import balance, rounds
from benchmarks.bench import Bench
from benchmarks.rounds import Figures, check
from tests.e2e.kubectl import fresh_namespace

SOURCE = "def increment(x):\n    return x + 1\n"


def _increment(name: str, x: Any) -> dict[str, Any]:
    return {"name": name, "call": "increment", "args": [x]}


def fan_out(bench: Bench, count: int = 5000) -> Figures:
    pods = bench.pod_per_task(tasks=60, at_once=20)
    creates = bench.api_server(together=2000, in_turn=1)["rate"]
    tasks = [_increment(f"t{x}", x) for x in range(count)]
    with bench.pool(workers=2), bench.timed({"source": SOURCE, "tasks": tasks}) as timed:
        check([task.status.result for task in timed.run.tasks()], [str(x + 1) for x in range(count)])
    rate = count / timed.seconds
    return {
        "Towline, tasks/s": rate,
        "a pod per task, tasks/s": pods,
        "API server, creates/s": creates,
        "times a pod per task": rate / pods,
        "share of the API server's rate": rate / creates,
        "API writes per task": timed.writes / count,
    }


def chain(bench: Bench, count: int = 300) -> Figures:
    write = bench.api_server(together=1, in_turn=count)["write_seconds"]
    tasks = [_increment(f"t{x}", {"$from": f"t{x - 1}"} if x else 0) for x in range(count)]
    with bench.pool(workers=2), bench.timed({"source": SOURCE, "tasks": tasks}) as timed:
        check(timed.result, count)
    hop = timed.seconds / count
    return {
        "Towline, ms per hop": hop * 1000,
        "one API write, ms": write * 1000,
        "API writes' time per hop": hop / write,
        "API writes per task": timed.writes / count,
    }


def map_items(bench: Bench, count: int = 100_000) -> Figures:
    task = _increment("items", {"$item": "value"}) | {"forEach": {"range": count}}
    with bench.pool(workers=2), bench.timed({"source": SOURCE, "tasks": [task]}) as timed:
        check(timed.result, list(range(1, count + 1)))
    return {"Towline, items/s": count / timed.seconds, "API writes per 100 items": 100 * timed.writes / count}


def group(bench: Bench, count: int = 1000) -> Figures:
    loose = [_increment(f"t{x}", x) for x in range(2 * count)]
    staged = [task | {"group": "first"} for task in loose[:count]]
    staged += [task | {"dependsOn": ["first"]} for task in loose[count:]]

    def seconds(tasks: list[dict[str, Any]]) -> float:
        with bench.timed({"source": SOURCE, "tasks": tasks}) as timed:
            check([task.status.result for task in timed.run.tasks()], [str(x + 1) for x in range(2 * count)])
        return timed.seconds

    with bench.pool(workers=2):
        # In this order, neither gains from a machine that warms up or slows down meanwhile.
        first, second, third, fourth = map(seconds, (staged, loose, loose, staged))
    grouped, free = (first + fourth) / 2, (second + third) / 2
    return {"through a group, s": grouped, "with no edges, s": free, "times no edges": grouped / free}


def first_result(bench: Bench) -> Figures:
    bare = bench.bare_pod()
    with (
        bench.pool(workers=1, warm=False),
        bench.timed({"source": SOURCE, "tasks": [_increment("t", 1)]}) as timed,
    ):
        check(timed.result, 2)
    return {"Towline, s": timed.seconds, "a bare pod, s": bare, "times a bare pod": timed.seconds / bare}


WORKLOADS: dict[str, Callable[[Bench], Figures]] = {
    "fan-out": fan_out,
    "chain": chain,
    "map": map_items,
    "group": group,
    "first-result": first_result,
    **balance.WORKLOADS,
}


def main() -> None:
    chosen = rounds.choose(__doc__, WORKLOADS, default=("fan-out", "chain"))
    with fresh_namespace() as kubectl:
        rounds.measure(Bench(kubectl), *chosen)


if __name__ == "__main__":
    main()
