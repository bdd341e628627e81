"""The longest hop of a chain, while a large graph is submitted beside it and runs to its end."""

import json
import statistics
from typing import Any

from benchmarks import specs
from benchmarks.rounds import Figures, check
from benchmarks.stage import Stage
from tests.e2e.kubectl import wait_until

from towline.client.run import Run

_HOPS = 9000
_SOURCE = """\
import time

def hop(before):
    waited = time.time() - before[0] if before else 0.0
    time.sleep(0.01)
    return [time.time(), waited]
"""


def _hops_made(run: Run[Any]) -> int:
    return run.status().tasks.succeeded


def longest_hop(stage: Stage, tasks: int) -> Figures:
    chain = [specs.task(f"t{x}", "hop", {"$from": f"t{x - 1}"} if x else None) for x in range(_HOPS)]
    figures: Figures = {}

    def beside(run: Run[Any]) -> None:
        wait_until(lambda: _hops_made(run) > 10, "the chain to start")
        first = _hops_made(run)
        with stage.timed(specs.fan_out(tasks)) as large:
            check(large.run.status().tasks.succeeded, tasks)
            enough = _hops_made(run) + 300  # the operator has yet to free the graph
            wait_until(lambda: _hops_made(run) > enough, "the chain to outlast the graph")
            run.cancel()
            run.wait()
            results = {each.name: each.status.result for each in run.tasks()}
            hops = [1000 * json.loads(results[f"t{x}"] or "")[1] for x in range(first, enough)]
            figures["longest hop, ms"], figures["median hop, ms"] = max(hops), statistics.median(hops)
            figures[f"{tasks:,} tasks, s"] = large.seconds

    with stage.pool(workers=2), stage.timed({"source": _SOURCE, "tasks": chain}, beside):
        return figures
