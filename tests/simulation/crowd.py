"""The real core with very many workers, on virtual time, for what its work costs. Nothing goes wrong here.

Each message and each answer to a write is a step of its own, which is the dearest way to drive the core.
"""

import heapq
import itertools
import random
import time
from collections import Counter, deque

from tests.simulation.world import EPOCH

from towline.protocol import wire
from towline_operator.core.model import commands, events
from towline_operator.core.model.config import Config
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.core.scheduler import Scheduler

NETWORK, WRITE = 0.0005, 0.005


class Crowd:
    """One pool of workers, all up. Each runs a task at a time, which takes about `seconds` and returns 1."""

    def __init__(self, workers, seconds=0.1, **pool):
        self.core, self.now = Scheduler(Config(1)), EPOCH
        self.counts, self.core_seconds, self.statuses = Counter(), 0.0, []
        self._seconds, self._random = seconds, random.Random(0)
        self._agenda, self._order, self._queues = [], itertools.count(), {}
        self._nodes = {}  # by assignment
        self._brief, self._slots = set(), pool.get("slots", 1)
        self._tell(
            events.PoolSeen(Key("sim", "default"), {"minWorkers": workers, "maxWorkers": workers} | pool)
        )
        self._tell(events.Recovered())
        self._run_until(
            lambda: sum(each.availability.ready for each in self.core.state.workers.values()) == workers
        )

    def run(self, *specs):
        """Afterwards, `counts` and `core_seconds` are those of these Dispatches."""
        self.counts, self.core_seconds, self.statuses = Counter(), 0.0, []
        for spec in specs:
            uid = f"uid-{next(self._order)}"
            self._tell(events.DispatchSeen(DispatchRef("sim", uid, uid), spec))
        self._run_until(lambda: len(self.statuses) == len(specs))
        assert {status.phase for status in self.statuses} == {"Succeeded"}

    def step(self, happened):
        began = time.process_time()
        done = self.core.step(self.now, happened)
        self.core_seconds += time.process_time() - began
        return done

    def seconds_of(self, node):
        return self._seconds * self._random.uniform(0.5, 1.5)

    def write_seconds(self):
        return WRITE

    def _after(self, seconds, action, *args):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, args))

    def _run_until(self, condition):
        while not condition():
            if self._agenda and self._agenda[0][0] < self.core.next_step:
                self.now, _, action, args = heapq.heappop(self._agenda)
                action(*args)
            else:
                self.now = max(self.now, self.core.next_step)
                self._tell()

    def _tell(self, *happened):
        self.counts["events"] += len(happened)
        for command in self.step(happened):
            self.counts[type(command).__name__] += 1
            self._carry_out(command)

    def _carry_out(self, command):
        match command:
            case commands.Send():
                self.counts["messages"] += len(command.messages)
                self._after(NETWORK, self._hear, command.worker, command.messages)
            case commands.WriteNode():
                written = events.NodeWritten(command.dispatch.uid, command.node_id, "1")
                self._after(self.write_seconds(), self._tell, written)
            case commands.WriteDispatch():
                self._after(WRITE, self._written, command)
            case commands.LoadDispatch():
                self._after(WRITE, self._tell, events.DispatchLoaded(command.dispatch.uid))
            case commands.CompileGraph():
                self._after(WRITE, self._tell, events.GraphCompiled(command.uid, command.compile()))
            case commands.CreateWorker():
                self._queues[command.worker] = deque()
                self._say(command.worker, wire.Hello(wire.PROTOCOL, slots=self._slots))

    def _written(self, write):
        self._tell(events.DispatchWritten(write.dispatch.uid))
        if write.status.phase.terminal:
            self.statuses.append(write.status)

    def _say(self, worker, *messages):
        if messages:
            self.counts["messages"] += len(messages)
            self._after(NETWORK, self._tell, events.WorkerSaid(worker, list(messages)))

    def _hear(self, worker, messages):
        queue = self._queues[worker]  # the first is running
        for message in messages:
            if isinstance(message, wire.Assign):
                queue.append(message.id)
                self._nodes[message.id] = message.node
                self._brief |= {message.id} if message.brief else set()
                if len(queue) == 1:
                    self._say(worker, *self._start(worker))
            elif isinstance(message, wire.Revoke):
                released = [each for each in message.ids if each in queue and each != queue[0]]
                for each in released:
                    queue.remove(each)
                kept = [each for each in message.ids if each not in released]
                self._say(worker, wire.Released(released), wire.Kept(kept))

    def _start(self, worker):
        if not self._queues[worker]:
            return []
        running = self._queues[worker][0]
        self._after(self.seconds_of(self._nodes.pop(running)), self._finish, worker, self.now)
        return [] if running in self._brief else [wire.Started(running, self.now)]

    def _finish(self, worker, started):
        finished = wire.Finished(self._queues[worker].popleft(), wire.Outcome(started, self.now, result="1"))
        self._say(worker, finished, *self._start(worker))


class Replay(Crowd):
    """Tasks take their `expectedDuration`, and the API server writes `rate` Nodes a second, in turn."""

    def __init__(self, workers, rate):
        self._rate, self._busy_until = rate, 0.0
        super().__init__(workers)

    def makespan(self, tasks):
        self._tasks, began = tasks, self.now
        self.run({"tasks": tasks})
        return self.now - began

    def seconds_of(self, node):
        return float(self._tasks[node]["expectedDuration"].removesuffix("s"))

    def write_seconds(self):
        self._busy_until = max(self._busy_until, self.now) + 1 / self._rate
        return self._busy_until - self.now
