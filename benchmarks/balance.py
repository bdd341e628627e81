"""How well work is spread over workers. The same workloads run on a cluster and on one machine."""

import heapq
import json
import random
import re
import time
from collections.abc import Callable
from typing import Any

from benchmarks import wfformat
from benchmarks.rounds import Figures, check
from benchmarks.stage import Stage
from tests.e2e.kubectl import wait_until

from towline.client.run import Run

_FOREVER = """\
import time

def forever(task_metadata):
    print(task_metadata["worker"], time.time())
    time.sleep(1e6)
"""
_LATE_SECONDS = 5.0


def late_workers(stage: Stage) -> Figures:
    delays: list[float] = []

    def starts(run: Run[Any], count: int) -> dict[str, float]:
        wait_until(lambda: run.status().tasks.running == count, f"{count} tasks to run")
        wait_until(lambda: len(run.logs().splitlines()) == count, "their output")
        return {worker: float(at) for worker, at in re.findall(r"\| (\S+) (\S+)", run.logs())}

    def add_workers(run: Run[Any]) -> None:
        early = starts(run, 5)
        stage.grow(10)
        started, arrived = starts(run, 10), stage.arrivals()
        delays.extend(started[worker] - arrived[worker] for worker in started.keys() - early.keys())
        run.cancel()

    tasks = [{"name": f"t{number}", "call": "forever"} for number in range(200)]
    with stage.pool(workers=5), stage.timed({"source": _FOREVER, "tasks": tasks}, add_workers):
        check(len(delays), 5)
    return {"slowest of five, ms from connecting to task code": 1000 * max(delays)}


def uneven(stage: Stage) -> Figures:
    chance = random.Random(0)
    steps = [
        wfformat.TracedTask(f"t{n}", [], round(min(0.1 * chance.paretovariate(1.3), 8), 4))
        for n in range(400)
    ]
    spec = wfformat.dispatch("uneven", steps)["spec"]
    for task in spec["tasks"]:
        del task["expectedDuration"]  # nothing is known of them beforehand

    def add_workers(_: Run[Any]) -> None:
        time.sleep(_LATE_SECONDS)
        stage.grow(8)

    with stage.pool(workers=4):
        submitted = time.time()
        with stage.timed(spec, add_workers) as timed:
            spans = [json.loads(task.status.result or "") for task in timed.run.tasks()]
            check(
                [end - start >= step.seconds for step, (start, end) in zip(steps, spans, strict=True)],
                [True] * 400,
            )
            free = sorted(max(0.0, at - submitted) for at in stage.arrivals().values())
    check(len(free), 8)
    for step in steps:
        heapq.heapreplace(free, free[0] + step.seconds)
    return {"times ideal": timed.seconds / max(free)}


def replay(stage: Stage) -> Figures:
    files = sorted(wfformat.INSTANCES.glob("*.json.gz"))
    if not files:
        raise SystemExit(f"there are no recorded workflows in {wfformat.INSTANCES}; set WFINSTANCES")
    write, figures = stage.write_seconds(), {}
    with stage.pool(workers=4, slots=4):
        for file in files:
            steps = wfformat.scaled(wfformat.read(file), seconds=30, slots=16)
            with stage.timed(wfformat.dispatch("replay", steps)["spec"]) as timed:
                check(wfformat.out_of_order(steps, [task.status.result for task in timed.run.tasks()]), [])
            ideal = wfformat.ideal_makespan(steps, slots=16, hop=write)
            figures[f"{file.name.partition('-')[0]}, times ideal"] = timed.seconds / ideal
    return figures


WORKLOADS: dict[str, Callable[[Stage], Figures]] = {
    "late-workers": late_workers,
    "uneven": uneven,
    "replay": replay,
}
