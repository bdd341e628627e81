"""`WorkerPoolExecutor`: its rate, its round trip, and what a million calls cost in memory."""

import multiprocessing
import resource
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import psutil
from benchmarks import versus
from benchmarks.peers import work
from benchmarks.rounds import Figures, check
from benchmarks.stage import Memory, Stage

import towline
from towline.futures import WorkerPoolExecutor

_MB = 1e6


def _seconds(executor: Executor, function: Callable[[int], int] = work.increment) -> dict[str, float]:
    """Like the peers, it first makes 200 calls that are not timed."""
    peer, seconds = work.ExecutorPeer(executor), {}
    with executor:
        check(work.futures(peer, 200, function), True)
        for name, workload in (("futures", work.futures), ("round-trips", work.round_trips)):
            started = time.perf_counter()
            check(workload(peer, function=function), True)
            seconds[name] = time.perf_counter() - started
    return seconds


def _increment(x: int) -> int:
    """`ProcessPoolExecutor` needs a function that it can import."""
    return x + 1


def _figures(seconds: dict[str, dict[str, float]]) -> Figures:
    figures = {f"{name}, calls/s": work.FUTURES / each["futures"] for name, each in seconds.items()}
    for name, each in seconds.items():
        figures[f"{name}, ms a round trip"] = 1000 * each["round-trips"] / work.ROUND_TRIPS
    for name in list(seconds)[1:]:
        figures[f"times the rate of {name}"] = seconds[name]["futures"] / seconds["Towline"]["futures"]
    return figures


def _beside_the_standard_library() -> dict[str, dict[str, float]]:
    ours = _seconds(WorkerPoolExecutor(2, local=True))
    return {"Towline": ours, "ProcessPoolExecutor": _seconds(ProcessPoolExecutor(2), _increment)}


def local(_: Stage) -> Figures:
    peers = {peer: versus.peer_seconds(peer, "futures", "round-trips") for peer in versus.PEERS}
    return _figures(_beside_the_standard_library() | peers)


def local_without_peers(_: Stage) -> Figures:
    return _figures(_beside_the_standard_library())


def on_cluster(stage: Any) -> Figures:
    with stage.pool(workers=2):
        ours = _seconds(WorkerPoolExecutor(2, namespace=stage.kubectl.namespace))
        stage.remove_all()
    return _figures({"Towline": ours, "a local run": _seconds(WorkerPoolExecutor(2, local=True))})


def _peaks(count: int) -> tuple[float, int, int]:
    """The seconds for calls whose futures are dropped, and the peak bytes of the client and the engine."""
    last: deque[Any] = deque(maxlen=1000)
    with WorkerPoolExecutor(2, local=True) as pool:
        (engine,) = (each for each in psutil.Process().children() if pool.run.snapshot.uid in each.cmdline())
        started = time.perf_counter()
        last.extend(pool.submit(work.increment, x) for x in range(count))
        check([each.result() for each in last], list(range(count - 999, count + 1)))
        seconds = time.perf_counter() - started
        with open(f"/proc/{engine.pid}/status") as status:
            peak = Memory.in_status(status.read()).peak
    return seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, peak


def memory(_: Stage, most: int = 1_000_000) -> Figures:
    figures = {}
    for count in (most // 10, most):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, client, engine = fresh.submit(_peaks, count).result()
        figures |= {f"{count:,} calls, s": seconds, f"{count:,} calls, the client's peak MB": client / _MB}
        figures[f"{count:,} calls, the engine's peak MB"] = engine / _MB
    return figures


def added_tasks(_: Stage, most: int = 5000) -> Figures:
    step = towline.task(abs)

    def seconds(count: int) -> float:
        run = towline.workflow(lambda: None, name="open", open=True, local=True, workers=2).submit()
        started = time.perf_counter()
        for number in range(count):
            run.add(step, number)
        taken = time.perf_counter() - started
        run.close()
        check(run.wait().tasks.succeeded, count)
        return taken

    few, many = seconds(most // 10), seconds(most)
    return {f"{most:,} calls of Run.add, s": many, "times the time of a tenth": many / few}


WORKLOADS: dict[str, Callable[[Stage], Figures]] = {
    "futures": local,
    "futures-memory": memory,
    "added-tasks": added_tasks,
}
OTHERS: dict[str, Callable[[Stage], Figures]] = {"futures-without-peers": local_without_peers}
