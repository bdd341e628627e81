"""What every peer computes, and the program around it. These files run in the peers' own environment."""

import concurrent.futures
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

FAN_OUT, MAP, CHAIN = 5000, 100_000, 300
FUTURES, ROUND_TRIPS = 20_000, 300
LARGE_BYTES, LARGE_CHAIN, LARGE_READERS = 64 * 2**20, 10, 20
ARRAY = LARGE_BYTES // 8  # floats
ARRAY_TOTAL = ARRAY * (ARRAY - 1) // 2
ARRAY_CHAIN_TOTAL = ARRAY_TOTAL + ARRAY * (LARGE_CHAIN - 1)


class Peer(Protocol):
    """Two workers of one slot each."""

    def submit(self, function: Callable[..., Any], argument: Any) -> Any: ...

    def map(self, function: Callable[..., Any], arguments: range) -> list[Any]: ...

    def gather(self, futures: list[Any]) -> list[Any]: ...

    def as_completed(self, futures: list[Any]) -> Iterator[Any]:
        """The results, as they come."""

    def close(self) -> None: ...


class ExecutorPeer:
    """A `concurrent.futures.Executor`, with as much of `Peer` as `futures` and `round_trips` use."""

    def __init__(self, executor: concurrent.futures.Executor) -> None:
        self.submit, self.close = executor.submit, executor.shutdown

    def gather(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def as_completed(self, futures: list[Any]) -> Iterator[Any]:
        return (future.result() for future in concurrent.futures.as_completed(futures))


def _functions() -> tuple[Callable[..., Any], ...]:
    """Defined in here, so that each peer sends them by value."""

    def increment(x: int) -> int:
        return x + 1

    def make(size: int) -> bytes:
        import os

        return os.urandom(size)

    def rotate(data: bytes) -> bytes:
        return data[1:] + data[:1]

    def length(data: bytes) -> int:
        return len(data)

    def make_array(count: int) -> Any:
        import numpy

        return numpy.arange(count, dtype=float)

    def total(array: Any) -> int:
        return int(array.sum())

    return increment, make, rotate, length, make_array, total


increment, make, rotate, length, make_array, total = _functions()


def fan_out(peer: Peer, count: int = FAN_OUT) -> bool:
    return peer.gather([peer.submit(increment, x) for x in range(count)]) == list(range(1, count + 1))


def map_items(peer: Peer) -> bool:
    return peer.gather(peer.map(increment, range(MAP))) == list(range(1, MAP + 1))


def chain(peer: Peer, count: int = CHAIN) -> bool:
    last = 0
    for _ in range(count):
        last = peer.submit(increment, last)
    return peer.gather([last]) == [count]


def large_chain(peer: Peer) -> bool:
    last = peer.submit(make, LARGE_BYTES)
    for _ in range(LARGE_CHAIN - 1):
        last = peer.submit(rotate, last)
    return peer.gather([peer.submit(length, last)]) == [LARGE_BYTES]


def large_fan_out(peer: Peer) -> bool:
    data = peer.submit(make, LARGE_BYTES)
    sizes = peer.gather([peer.submit(length, data) for _ in range(LARGE_READERS)])
    return sizes == [LARGE_BYTES] * LARGE_READERS


def array_chain(peer: Peer) -> bool:
    last = peer.submit(make_array, ARRAY)
    for _ in range(LARGE_CHAIN - 1):
        last = peer.submit(increment, last)
    return peer.gather([peer.submit(total, last)]) == [ARRAY_CHAIN_TOTAL]


def array_fan_out(peer: Peer) -> bool:
    array = peer.submit(make_array, ARRAY)
    totals = peer.gather([peer.submit(total, array) for _ in range(LARGE_READERS)])
    return totals == [ARRAY_TOTAL] * LARGE_READERS


def futures(
    peer: Peer | ExecutorPeer, count: int = FUTURES, function: Callable[..., Any] = increment
) -> bool:
    results = peer.as_completed([peer.submit(function, x) for x in range(count)])
    return sorted(results) == list(range(1, count + 1))


def round_trips(peer: Peer | ExecutorPeer, function: Callable[..., Any] = increment) -> bool:
    last = 0
    for _ in range(ROUND_TRIPS):
        (last,) = peer.gather([peer.submit(function, last)])
    return last == ROUND_TRIPS


WORKLOADS: dict[str, Callable[[Peer], bool]] = {
    "fan-out": fan_out,
    "map": map_items,
    "chain": chain,
    "futures": futures,
    "round-trips": round_trips,
    "large-chain": large_chain,
    "large-fan-out": large_fan_out,
    "array-chain": array_chain,
    "array-fan-out": array_fan_out,
}


def main(start: Callable[[], Peer]) -> None:
    """Prints, as JSON, the seconds of each workload that is named. `start` is three tasks and no warm-up."""
    peer, seconds = start(), {}
    try:
        if sys.argv[1:] == ["start"]:
            assert chain(peer, 3)
            return
        assert fan_out(peer, 200)
        for name in sys.argv[1:]:
            if name.startswith("array"):  # so that both workers have imported NumPy
                peer.gather([peer.submit(make_array, 1) for _ in range(200)])
            started = time.perf_counter()
            assert WORKLOADS[name](peer), f"wrong answer in {name}"
            seconds[name] = time.perf_counter() - started
    finally:
        print(json.dumps(seconds))
        peer.close()


def time_workflows(fan_out: Callable[[int], object], chain: Callable[[int], object]) -> None:
    """As `main`, for a peer that takes whole workflows."""
    known = {"fan-out": (fan_out, FAN_OUT, list(range(1, FAN_OUT + 1))), "chain": (chain, CHAIN, CHAIN)}
    assert fan_out(200) == list(range(1, 201))
    (name,) = sys.argv[1:]
    (workflow, count, answer), started = known[name], time.perf_counter()
    assert workflow(count) == answer, f"wrong answer in {name}"
    print(json.dumps({name: time.perf_counter() - started}))
