"""Adds throttles to random graphs, and checks each start against them, from what the workers really do."""

import json
import random
from collections import defaultdict

PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_CHOICES = [
    {"concurrency": 2},
    {"rate": "10/s"},
    {"key": "database", "concurrency": 1},
    {"key": "database", "concurrency": 3},
    {"key": "api", "rate": "3/s"},
    {"key": "api", "rate": "3/s", "concurrency": 2},
]


def add_to(graph):
    """It has a generator of its own, so that a seed's other choices do not depend on these."""
    rng = random.Random("throttles" + json.dumps(graph))
    share = rng.choice([0, 0.2, 0.7])
    for task in graph:
        if "call" in task and not task.keys() & {"gang", "runOn", "service"} and rng.random() < share:
            task["throttle"] = rng.choice(_CHOICES)
    return graph


class ThrottleChecker:
    def __init__(self):
        self._attempts = defaultdict(list)  # each with its task's throttle

    def started(self, attempt, throttle):
        """A worker that was given up while cut off goes on with what it held, and nobody can count that."""
        if throttle is None or attempt.worker.lost:
            return
        attempts = self._attempts[throttle.key or (attempt.dispatch, attempt.node)]
        attempts.append((attempt, throttle))
        running = [its for each, its in attempts if each.ended is None and not each.worker.lost]
        for its in running:
            assert len(running) <= (its.concurrency or len(running)), "a throttle's concurrency was exceeded"
        if throttle.rate:
            count, unit = throttle.rate.split("/")
            since = attempt.started - PERIODS[unit] + 1e-5
            recent = sum(each.started > since and its.rate == throttle.rate for each, its in attempts)
            assert recent <= int(count), "a throttle's rate was exceeded"
