"""What Towline costs on a cluster, each figure beside its reference."""

import statistics
from collections.abc import Callable

from benchmarks import specs
from benchmarks.cluster_stage import ClusterStage
from benchmarks.rounds import Figures, check
from benchmarks.stage import Spec
from tests.e2e.kubectl import wait_until

from towline.protocol import names
from towline.resources.fields import parse_time


def fan_out(stage: ClusterStage, count: int = 5000) -> Figures:
    pods = stage.pod_per_task(tasks=60, at_once=20)
    creates = stage.api_server(together=2000, in_turn=1)["rate"]
    with stage.pool(workers=2), stage.timed(specs.fan_out(count)) as timed:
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


def chain(stage: ClusterStage, count: int = 300) -> Figures:
    write = stage.api_server(together=1, in_turn=count)["write_seconds"]
    with stage.pool(workers=2), stage.timed(specs.chain(count)) as timed:
        check(timed.result, count)
    hop = timed.seconds / count
    return {
        "Towline, ms per hop": hop * 1000,
        "one API write, ms": write * 1000,
        "API writes' time per hop": hop / write,
        "API writes per task": timed.writes / count,
    }


def map_items(stage: ClusterStage, count: int = 100_000) -> Figures:
    with stage.pool(workers=2), stage.timed(specs.map_items(count)) as timed:
        check(timed.result, list(range(1, count + 1)))
    return {"Towline, items/s": count / timed.seconds, "API writes per 100 items": 100 * timed.writes / count}


def group(stage: ClusterStage, count: int = 1000) -> Figures:
    loose = specs.increments(2 * count)
    staged = [task | {"group": "first"} for task in loose[:count]]
    staged += [task | {"dependsOn": ["first"]} for task in loose[count:]]

    def seconds(tasks: list[Spec]) -> float:
        with stage.timed(specs.of(tasks)) as timed:
            check([task.status.result for task in timed.run.tasks()], [str(x + 1) for x in range(2 * count)])
        return timed.seconds

    with stage.pool(workers=2):
        # In this order, neither gains from a machine that warms up or slows down meanwhile.
        first, second, third, fourth = map(seconds, (staged, loose, loose, staged))
    grouped, free = (first + fourth) / 2, (second + third) / 2
    return {"through a group, s": grouped, "with no edges, s": free, "times no edges": grouped / free}


def first_result(stage: ClusterStage) -> Figures:
    bare = stage.bare_pod()
    with (
        stage.pool(workers=1, warm=False),
        stage.timed(specs.chain(1)) as timed,
    ):
        check(timed.result, 1)
    return {"Towline, s": timed.seconds, "a bare pod, s": bare, "times a bare pod": timed.seconds / bare}


def long_tasks(stage: ClusterStage, count: int = 32) -> Figures:
    with stage.pool(workers=2, slots=4), stage.timed(specs.naps(count, 4)) as timed:
        check(timed.run.status().tasks.succeeded, count)
    return {"API writes per task": timed.writes / count}


def resume(stage: ClusterStage, count: int = 10_000, restarts: int = 5) -> Figures:
    kubectl, operator = stage.kubectl, stage.operator

    def restart() -> float:
        operator.restart()
        began = parse_time(operator.pod()["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])
        term = f"{operator.epoch()}-"

        def starts() -> list[float]:
            ended = [each["status"] for each in kubectl.items("dnode", "-l", f"{names.FINISHED_LABEL}=true")]
            return [parse_time(each["startedAt"]) for each in ended if each["assignment"].startswith(term)]

        return min(wait_until(starts, "a task that the new operator has assigned", interval=5)) - began

    with stage.pool(workers=2):
        run = stage.start(specs.naps(count, 1))
        wait_until(lambda: run.status().tasks.succeeded, "the run to begin")
        with operator.away():
            stage.probe("fill", run.name, run.snapshot.uid, count)
        check(len(kubectl("get", "dnode", "-o", "name", "--chunk-size=2000").splitlines()), count)
        seconds = [restart() for _ in range(restarts)]
        memory = stage.operator_memory()
        with operator.away():
            stage.remove_all()
    return {
        "median of five restarts, s": statistics.median(seconds),
        "slowest, s": max(seconds),
        "the operator's memory, MB": memory.now / 1e6,
    }


WORKLOADS: dict[str, Callable[[ClusterStage], Figures]] = {
    "fan-out": fan_out,
    "chain": chain,
    "map": map_items,
    "group": group,
    "first-result": first_result,
    "long-tasks": long_tasks,
    "resume": resume,
}
