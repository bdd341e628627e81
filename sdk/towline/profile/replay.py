"""Simulates a run with one thing changed, to see how long it would have taken.

Each job takes as long as it really did. It gets a slot of its pool in the order in which the jobs really
started, and a worker that is not there yet is asked for when a job finds no slot.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import chain, repeat

from towline.profile.history import History, HistoryStep
from towline.profile.workers import WorkerUsage, peak

_FREED, _ENDED, _READY, _ARRIVED = range(4)
_Event = tuple[float, int, int, str]  # time, kind, a step's id or a number of slots, and pool


@dataclass(frozen=True)
class Scenario:
    scale: int | None = 1  # multiplies the number of workers; None means no limit
    warm: bool = False  # the pools' workers are there from the start
    no_own_pods: bool = False
    unlimited: bool = False  # without `spec.parallelism`
    saved: Callable[[HistoryStep], float] | None = None  # the seconds by which a job is shorter


@dataclass
class _Pool:
    unstarted: Iterator[WorkerUsage]
    free: int = 0
    starting_slots: int = 0
    queue: list[int] = field(default_factory=list)  # a heap of the jobs' ranks in the real order of starts


class Replay:
    def __init__(self, history: History) -> None:
        self._history = history
        graph = history.reading.graph
        self.parallelism = graph.spec.parallelism if graph else None
        self._followers: list[list[int]] = [[] for _ in history.steps]
        for step in history.steps:
            for before in step.after:
                self._followers[before.id].append(step.id)
        self._pool_workers: dict[str, list[WorkerUsage]] = defaultdict(list)
        for worker in history.workers.values():
            if worker.pool:
                self._pool_workers[worker.pool].append(worker)
        for workers in self._pool_workers.values():  # a worker that replaced another adds no capacity
            del workers[max(1, peak((each.ready, each.gone, 1) for each in workers)) :]
        self.slots = sum(each.slots for workers in self._pool_workers.values() for each in workers)
        self._pinned: dict[str, list[WorkerUsage]] = {}
        self._pools = [self._pool_of(step) for step in history.steps]
        starts = [step.job.attempts[0].start if step.job else step.end for step in history.steps]
        self._lengths = [max(0.0, step.end - starts[step.id]) for step in history.steps]
        self._held = [
            step.job.attempts[-1].freed - starts[step.id] if step.job else 0.0 for step in history.steps
        ]
        self._by_rank = sorted(range(len(starts)), key=starts.__getitem__)
        self._ranks = sorted(range(len(starts)), key=self._by_rank.__getitem__)

    def _pool_of(self, step: HistoryStep) -> str | None:
        if not (step.task and step.job and step.task.pool in self._pool_workers):
            return None
        task, worker = step.task.vertex.task, self._history.workers.get(step.job.attempts[-1].worker or "")
        if task.only_waits or task.throttle:  # more workers would not end its wait, so that is kept
            return None
        if worker and (task.placement.required or task.run_on):  # more workers would be of no use to it
            self._pinned[f"/{worker.name}"] = [worker]
            return f"/{worker.name}"
        return step.task.pool

    def _open(self, scenario: Scenario) -> dict[str, _Pool]:
        pools = {name: _Pool(iter(workers)) for name, workers in self._pinned.items()}
        for name, workers in self._pool_workers.items():
            pools[name] = _Pool(_with_copies(workers, scenario.scale or len(self._history.steps)))
        return pools

    def seconds(self, scenario: Scenario) -> float:
        """How long the run would have taken with this change."""
        steps, pools, lengths = self._history.steps, self._open(scenario), self._lengths
        if saved := scenario.saved:
            lengths = [
                max(0.0, each - saved(step)) if each else 0.0
                for step, each in zip(steps, lengths, strict=True)
            ]
        room = math.inf if scenario.unlimited else self.parallelism or math.inf
        unmet = [len(step.after) for step in steps]
        events: list[_Event] = sorted((step.lag, _READY, step.id, "") for step in steps if not step.after)
        last = 0.0

        def release(number: int, now: float) -> None:
            if name := self._pools[number]:
                heappush(pools[name].queue, self._ranks[number])
            else:
                heappush(
                    events,
                    (now + self._own_pod(steps[number], scenario) + lengths[number], _ENDED, number, ""),
                )

        while events:
            now, event, number, name = heappop(events)
            if event == _ENDED:
                last = now
                if name:
                    pools[name].free += self._held[number] >= lengths[number]
                    room += 1
                for follower in self._followers[number]:
                    unmet[follower] -= 1
                    if not unmet[follower] and steps[follower].lag:
                        heappush(events, (now + steps[follower].lag, _READY, follower, ""))
                    elif not unmet[follower]:
                        release(follower, now)
            elif event == _READY:
                release(number, now)
            else:
                pools[name].free += number
                pools[name].starting_slots -= number * (event == _ARRIVED)
            if events and events[0][0] <= now:
                continue  # handle all events of one moment before assigning slots
            for name, pool in pools.items():
                while pool.queue and pool.free and room:
                    number = self._by_rank[heappop(pool.queue)]
                    pool.free, room = pool.free - 1, room - 1
                    if self._held[number] < lengths[number]:
                        heappush(events, (now + self._held[number], _FREED, 1, name))
                    heappush(events, (now + lengths[number], _ENDED, number, name))
                while len(pool.queue) > pool.starting_slots < room and (worker := next(pool.unstarted, None)):
                    pool.starting_slots += worker.peak
                    arrives = now if scenario.warm else self._arrival(worker, now)
                    heappush(events, (arrives, _ARRIVED, worker.peak, name))
        return last

    def _arrival(self, worker: WorkerUsage, asked: float) -> float:
        """When a worker is ready: its real start-up time after `asked`, or when it really was, if sooner."""
        return max(asked, min(worker.ready - self._history.start, asked + worker.ready - worker.requested))

    def _own_pod(self, step: HistoryStep, scenario: Scenario) -> float:
        """How long a job that takes no slot of a pool waits for its pod."""
        if not (step.task and step.job):
            return 0.0
        worker = self._history.workers.get(step.job.attempts[0].worker or "")
        avoided = worker and scenario.no_own_pods and not step.task.vertex.task.service
        wait = step.job.attempts[0].start - step.queued
        return max(0.0, wait - (worker.ready - worker.requested if worker and avoided else 0.0))


def _with_copies(workers: list[WorkerUsage], copies: int) -> Iterator[WorkerUsage]:
    """The real workers, and then copies of the last, since extra workers would have come no sooner."""
    return chain(workers, repeat(workers[-1], (copies - 1) * len(workers)))
