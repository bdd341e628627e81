"""The Dispatches that are measured."""

from typing import Any

from benchmarks.peers import work
from benchmarks.stage import Spec

SOURCE = """\
import time

def increment(x):
    return x + 1

def nap(seconds):
    time.sleep(seconds)
"""


def task(name: str, call: str, argument: Any, **fields: Any) -> Spec:
    return {"name": name, "call": call, "args": [argument], **fields}


def of(tasks: list[Spec], **fields: Any) -> Spec:
    return {"source": SOURCE, "tasks": tasks, **fields}


def increments(count: int) -> list[Spec]:
    return [task(f"t{x}", "increment", x) for x in range(count)]


def fan_out(count: int = work.FAN_OUT) -> Spec:
    return of(increments(count))


def map_items(count: int = work.MAP) -> Spec:
    return of([task("items", "increment", {"$item": "value"}, forEach={"range": count})])


def chain(count: int = work.CHAIN) -> Spec:
    return of([task(f"t{x}", "increment", {"$from": f"t{x - 1}"} if x else 0) for x in range(count)])


def naps(count: int, seconds: float) -> Spec:
    return of([task(f"t{x}", "nap", seconds) for x in range(count)])


def two_stages(width: int, parents: int) -> Spec:
    """Each task of the second stage follows that many of the first."""
    tasks = increments(2 * width)
    for x, each in enumerate(tasks[width:]):
        each["dependsOn"] = [f"t{(x + step) % width}" for step in range(parents)]
    return of(tasks)
