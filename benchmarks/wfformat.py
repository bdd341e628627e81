"""Converts a recorded workflow in WfFormat 1.5 to a Dispatch that replays it as scaled sleeps.

    python -m benchmarks.wfformat montage.json.gz --seconds 30 --slots 16 | kubectl create -f -

The recorded commands are never run.
"""

import argparse
import collections
import gzip
import heapq
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towline.protocol import names

INSTANCES = Path(os.environ.get("WFINSTANCES", Path(__file__).parents[2] / "shared" / "wfinstances"))

SOURCE = """\
import time

def replay(seconds):
    started = time.time()
    time.sleep(seconds)
    return [started, time.time()]
"""


@dataclass(frozen=True)
class TracedTask:
    name: str
    parents: list[str]
    seconds: float


def read(path: Path) -> list[TracedTask]:
    data = path.read_bytes()
    workflow = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)["workflow"]
    runtimes = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
    return [
        TracedTask(task["id"], task["parents"], runtimes[task["id"]])
        for task in workflow["specification"]["tasks"]
    ]


def ideal_makespan(steps: list[TracedTask], slots: int, hop: float = 0.0) -> float:
    """Of a greedy first-in-first-out schedule, with `hop` seconds between a task and its successors."""
    children = collections.defaultdict(list)
    for step in steps:
        for parent in step.parents:
            children[parent].append(step)
    waiting = {step.name: len(step.parents) for step in steps}
    ready = collections.deque(step for step in steps if not step.parents)
    events: list[tuple[float, bool, str]] = []  # a task ends and frees its slot, then releases its children
    now = makespan = 0.0
    while ready or events:
        while ready and slots:
            step, slots = ready.popleft(), slots - 1
            makespan = max(makespan, now + step.seconds)
            heapq.heappush(events, (now + step.seconds, False, step.name))
        now, released, name = heapq.heappop(events)
        if not released:
            slots += 1
            heapq.heappush(events, (now + hop, True, name))
            continue
        for child in children[name]:
            waiting[child.name] -= 1
            if not waiting[child.name]:
                ready.append(child)
    return makespan


def scaled(steps: list[TracedTask], seconds: float, slots: int) -> list[TracedTask]:
    """The same graph, with runtimes that ideally take `seconds` on `slots` slots."""
    factor = seconds / (ideal_makespan(steps, slots) or 1)
    return [TracedTask(step.name, step.parents, round(step.seconds * factor, 4)) for step in steps]


def dispatch(name: str, steps: list[TracedTask]) -> dict[str, Any]:
    tasks = [
        {
            "name": step.name,
            "call": "replay",
            "args": [step.seconds],
            "expectedDuration": f"{step.seconds:.4f}s",
            **({"dependsOn": step.parents} if step.parents else {}),
        }
        for step in steps
    ]
    spec = {"source": SOURCE, "tasks": tasks}
    return {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": {"name": name}, "spec": spec}


def out_of_order(steps: list[TracedTask], results: list[Any]) -> list[str]:
    """The steps that started before a parent had ended, judged from the encoded result of each."""
    times = {step.name: json.loads(result) for step, result in zip(steps, results, strict=True)}
    return [step.name for step in steps if any(times[step.name][0] < times[p][1] for p in step.parents)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="a WfFormat instance, plain or gzipped")
    parser.add_argument("--seconds", type=float, default=30, help="how long an ideal run takes (default: 30)")
    parser.add_argument("--slots", type=int, default=16, help="on how many slots (default: 16)")
    options = parser.parse_args()
    if options.seconds <= 0 or options.slots < 1:
        parser.error("--seconds and --slots must be positive")
    try:
        steps = scaled(read(options.file), options.seconds, options.slots)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{options.file} cannot be read as WfFormat 1.5: {error!r}")
    json.dump(dispatch(names.slug(options.file.name.partition(".")[0], 63), steps), sys.stdout)


if __name__ == "__main__":
    main()
