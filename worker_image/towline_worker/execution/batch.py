"""Brief tasks that a process runs one after another, with no round trip to the agent between them.

A batch lasts only while nothing happens but plain, quick results. Output, a failure, a question, a task that
goes on, a steal or a cancellation stops it: what has not started returns to the worker's queue, and the task
that is running becomes an ordinary attempt.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Protocol

import msgspec

from towline import wire
from towline_worker.execution.activity import Facilities, Failed, Job
from towline_worker.execution.attempt import Attempt
from towline_worker.processes.process import Process

LARGEST = 128
LOOK_SECONDS = 0.005  # results are collected this often; a task that is seen running twice is not brief
_LONGEST_SECONDS = 0.1


class Holder(Protocol):
    def finished(self, attempt: Attempt, outcome: wire.Outcome) -> None: ...

    def stopped(self, batch: "Batch", running: Attempt | None, unstarted: list[Attempt]) -> None:
        """With one that is `running`, the slot is that one's from now on."""

    def vacate(self, job: Job) -> None: ...


class Batch(Job):
    def __init__(self, facilities: Facilities, attempts: list[Attempt], holder: Holder) -> None:
        super().__init__(facilities, attempts[0].scope)
        self.attempts = deque(attempts)  # those with no result yet
        self.environment = attempts[0].environment
        self.results = 0
        self._holder = holder
        self._began = self._latest = time.time()  # when the last task ended, the next one started

    def start(self) -> bool:
        """False if no process is at hand that has run a task of this Dispatch, and so is set up for it."""
        with suppress(Failed):
            process = self.borrow()
            if process.served is self.scope:
                self._send(process)
                return True
            self.give_back(reusable=True)
        return False

    def _send(self, process: Process) -> None:
        known, orders = process.task, []
        for attempt in self.attempts:
            orders.append(attempt.own_order(known))
            known = attempt.task
        process.turnstile.admit(len(orders))
        process.client, process.on_stirring = None, self.stop
        self._reply = process.ask({"batch": orders})
        self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)

    def _look(self) -> None:
        before = self.results
        self._collect()
        if self.results > before and time.time() - self._began < _LONGEST_SECONDS:
            self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look)
        else:
            self.stop()

    def _collect(self) -> None:
        assert self.process
        try:
            results = self.process.turnstile.collect()
        except msgspec.DecodeError:
            self.process.kill()
            return
        for called, ended, result in results[: len(self.attempts)]:
            attempt, started = self.attempts.popleft(), self._latest
            attempt.started, self._latest, self.process.task = started, max(started, ended), attempt.task
            outcome = wire.Outcome(started, self._latest, result, fetch_seconds=max(0.0, called - started))
            self._holder.finished(attempt, outcome)
            self.results += 1

    def stop(self) -> None:
        """The runner writes a result before it takes the next turn, so at most one task is then left."""
        process = self.process
        assert process
        self._timer.cancel()
        process.on_stirring = None
        unused = min(process.turnstile.take_back(), len(self.attempts))
        unstarted = [self.attempts.pop() for _ in range(unused)][::-1]
        self._collect()
        while len(self.attempts) > 1:  # a task has tampered with the socket, so these may have run
            process.kill()
            failure = wire.Failure("Crashed", "its process sent a report that cannot be read")
            outcome = wire.Outcome(self._latest, self._latest, failure=failure)
            self._holder.finished(self.attempts.popleft(), outcome)
        running = self.attempts.pop() if self.attempts else None
        if running:
            running.take_over(self, self._reply, self._latest)
        else:
            self._reply.add_done_callback(self._end)
        self._holder.stopped(self, running, unstarted)

    def _end(self, _: object) -> None:
        self.give_back(reusable=self._reply.result() is not None)
        self._holder.vacate(self)
