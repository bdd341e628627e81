"""Large values, as bytes and as NumPy arrays: their speed, their memory, and what they cost other work."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import specs, versus
from benchmarks.cluster_stage import ClusterStage
from benchmarks.peers import work
from benchmarks.rounds import Figures, check
from benchmarks.stage import Spec, Stage
from tests.e2e.kubectl import wait_until

from towline.resources.fields import parse_time

_MB, _GIB = 1e6, 2**30

_SOURCE = """\
import os

def make(size):
    return os.urandom(size)

def rotate(data):
    return data[1:] + data[:1]

def make_array(count):
    import numpy
    return numpy.arange(count, dtype=float)

def increment(x):
    return x + 1

def total(array):
    return int(array.sum())

def filled(index, keep):
    import numpy
    array = numpy.full(2**23, index)
    return array if keep else len(array)
"""


def _spec(tasks: list[Spec], **fields: Any) -> Spec:
    return {"source": _SOURCE, "tasks": tasks, **fields}


def _chain(make: str, size: int, change: str, read: str) -> Spec:
    tasks = [specs.task(f"t{x}", change, {"$from": f"t{x - 1}"}) for x in range(1, work.LARGE_CHAIN)]
    last = specs.task("last", read, {"$from": tasks[-1]["name"]})
    return _spec([specs.task("t0", make, size), *tasks, last])


def _fan_out(make: str, size: int, read: str) -> Spec:
    readers = [specs.task(f"t{x}", read, {"$from": "data"}) for x in range(work.LARGE_READERS)]
    result = [{"$from": each["name"]} for each in readers]
    return _spec([specs.task("data", make, size), *readers], result=result)


_RUNS: dict[str, tuple[Spec, object]] = {
    "large-chain": (_chain("make", work.LARGE_BYTES, "rotate", "builtins:len"), work.LARGE_BYTES),
    "large-fan-out": (
        _fan_out("make", work.LARGE_BYTES, "builtins:len"),
        [work.LARGE_BYTES] * work.LARGE_READERS,
    ),
    "array-chain": (_chain("make_array", work.ARRAY, "increment", "total"), work.ARRAY_CHAIN_TOTAL),
    "array-fan-out": (_fan_out("make_array", work.ARRAY, "total"), [work.ARRAY_TOTAL] * work.LARGE_READERS),
}


def _warm_up(stage: Stage) -> None:
    """Like the peers, Towline first runs 200 tasks that are not timed, and that import NumPy."""
    with stage.timed(_spec([specs.task(f"t{x}", "make_array", 1) for x in range(200)])):
        pass


def _seconds(stage: Stage, workload: str) -> float:
    spec, answer = _RUNS[workload]
    with stage.pool(workers=2):
        _warm_up(stage)
        with stage.timed(spec) as timed:
            check(timed.result, answer)
    return timed.seconds


def _bare_write() -> float:
    """The mean seconds of a write and fsync of the value, each to a new file beside the local store."""
    data = os.urandom(work.LARGE_BYTES)
    with tempfile.TemporaryDirectory(dir=os.environ["TOWLINE_HOME"]) as directory:
        started = time.perf_counter()
        for number in range(work.LARGE_CHAIN):
            with open(f"{directory}/{number}", "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        return (time.perf_counter() - started) / work.LARGE_CHAIN


def _beside_peers(workload: str, stage: Stage) -> Figures:
    ours = _seconds(stage, workload)
    bare = _bare_write() if "chain" in workload else None
    peers = {peer: versus.peer_seconds(peer, workload)[workload] for peer in versus.PEERS}
    unit, scale = ("ms a hop", 1000 / work.LARGE_CHAIN) if bare else ("ms", 1000)
    figures = {f"{name}, {unit}": scale * each for name, each in ({"Towline": ours} | peers).items()}
    if bare:
        figures["a bare write and fsync, ms"] = 1000 * bare
    if peers:
        figures["times as fast as the best peer"] = min(peers.values()) / ours
    if peers and bare:
        figures["times the limit"] = ours / (min(peers.values()) + bare * work.LARGE_CHAIN)
    return figures


def on_cluster(stage: Stage) -> Figures:
    return {f"{workload}, ms": 1000 * _seconds(stage, workload) for workload in _RUNS}


def memory(stage: Stage) -> Figures:
    """One task makes an array of 1 GiB, and a task on another worker adds it up."""
    count = _GIB // 8
    apart = {"required": {"awayFromTasks": ["make"]}}
    tasks = [
        specs.task("make", "make_array", count),
        specs.task("read", "total", {"$from": "make"}, placement=apart),
    ]
    with stage.fresh_operator(), stage.pool(workers=2):
        _warm_up(stage)
        operator, agent = stage.operator_memory().peak, stage.agent_memory().peak
        with stage.timed(_spec(tasks)) as timed:
            usages = (timed.run.task(name).status.usage for name in ("make", "read"))
            making, reading = ((each and each.peak_memory) or 0 for each in usages)
            check((timed.result, making > _GIB), (count * (count - 1) // 2, True))
            return {
                "the process that makes it, times its size": making / _GIB,
                "the process that reads it, times its size": reading / _GIB,
                "added to an agent's peak, MB": (stage.agent_memory().peak - agent) / _MB,
                "added to the operator's peak, MB": (stage.operator_memory().peak - operator) / _MB,
            }


def beside_transfers(stage: ClusterStage, count: int = 300) -> Figures:
    """A chain's hops while two workers store arrays of 64 MiB, and while they only compute them."""

    def hops(keep: bool | None) -> list[float]:
        if keep is not None:
            maker = {"name": "arrays", "call": "filled", "args": [{"$item": "index"}, keep]}
            load = stage.start(_spec([maker | {"forEach": {"range": 100_000}}], parallelism=2))
            wait_until(lambda: load.status().tasks.running, "the arrays")
        with stage.timed(specs.chain(count)) as timed:  # which removes the load too
            check(timed.result, count)
            starts = sorted(parse_time(task.status.started_at or "") for task in timed.run.tasks())
        return [1000 * (later - earlier) for earlier, later in itertools.pairwise(starts)]

    figures = {}
    with stage.pool(workers=3):
        _warm_up(stage)
        for name, keep in (("alone", None), ("beside computing", False), ("beside transfers", True)):
            found = hops(keep)
            figures |= {f"{name}, ms a hop": statistics.median(found), f"{name}, longest ms": max(found)}
    return figures


LOCAL: dict[str, Callable[[Stage], Figures]] = {
    **{workload: partial(_beside_peers, workload) for workload in _RUNS},
    "large-memory": memory,
}
CLUSTER: dict[str, Callable[[ClusterStage], Figures]] = {
    "large-values": on_cluster,
    "large-memory": memory,
    "beside-transfers": beside_transfers,
}
