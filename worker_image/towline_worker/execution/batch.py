"""Short tasks that a process runs one after another, with no round trip to the agent between them.

A batch continues only while its tasks return small results quickly. Output, a failure, a request to the
agent, a slow task, a steal or a cancellation stops it. Tasks that have not started then return to the
worker's queue, and the running one becomes an ordinary attempt.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Protocol

import msgspec

from towline.protocol import wire
from towline_worker.execution.activity import Activity, ActivityFailed, Components
from towline_worker.execution.attempt import Attempt
from towline_worker.processes.process import Process

MAX_SIZE = 128
POLL_SECONDS = 0.005  # a task that is still running at two successive polls ends the batch
_LONGEST_SECONDS = 0.1


class BatchListener(Protocol):
    def finished(self, attempt: Attempt, outcome: wire.Outcome) -> None: ...

    def stopped(self, batch: "Batch", running: Attempt | None, unstarted: list[Attempt]) -> None:
        """The batch has stopped. If an attempt is `running`, it inherits the batch's slot."""

    def free_slot(self, activity: Activity) -> None: ...


class Batch(Activity):
    def __init__(self, components: Components, attempts: list[Attempt], listener: BatchListener) -> None:
        super().__init__(components, attempts[0].owner)
        self.attempts = deque(attempts)  # those with no result yet
        self.environment = attempts[0].environment
        self.results = 0
        self._listener = listener
        self._began = self._latest = time.time()  # each task is taken to start when the previous one ends

    def start(self) -> bool:
        """Send the batch to a process that is already set up for this Dispatch. False if none is idle."""
        with suppress(ActivityFailed):
            process = self.acquire_process()
            if process.served is self.owner:
                self._send(process)
                return True
            self.release_process(reusable=True)
        return False

    def _send(self, process: Process) -> None:
        known, orders = process.task, []
        for attempt in self.attempts:
            orders.append(attempt.own_order(known))
            known = attempt.task
        process.batch_socket.issue_tokens(len(orders))
        process.client, process.on_event = None, self.stop
        self._reply = process.ask({"batch": orders})
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        before = self.results
        self._collect()
        if self.results > before and time.time() - self._began < _LONGEST_SECONDS:
            self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        else:
            self.stop()

    def _collect(self) -> None:
        assert self.process
        try:
            results = self.process.batch_socket.collect()
        except msgspec.DecodeError:
            self.process.kill()
            return
        for called, ended, result in results[: len(self.attempts)]:
            attempt, started = self.attempts.popleft(), self._latest
            attempt.started, self._latest, self.process.task = started, max(started, ended), attempt.task
            outcome = wire.Outcome(started, self._latest, result, fetch_seconds=max(0.0, called - started))
            self._listener.finished(attempt, outcome)
            self.results += 1

    def stop(self) -> None:
        """End the batch, and return its unfinished attempts to the listener.

        The runner writes each result before it takes the next token, so at most one started task lacks a
        result.
        """
        process = self.process
        assert process
        self._timer.cancel()
        process.on_event = None
        unused = min(process.batch_socket.revoke_tokens(), len(self.attempts))
        unstarted = [self.attempts.pop() for _ in range(unused)][::-1]
        self._collect()
        while len(self.attempts) > 1:  # a task has corrupted the socket, so these may have run
            process.kill()
            failure = wire.Failure("Crashed", "its process sent a report that cannot be read")
            outcome = wire.Outcome(self._latest, self._latest, failure=failure)
            self._listener.finished(self.attempts.popleft(), outcome)
        running = self.attempts.pop() if self.attempts else None
        if running:
            running.take_over(self, self._reply, self._latest)
        else:
            self._reply.add_done_callback(self._end)
        self._listener.stopped(self, running, unstarted)

    def _end(self, _: object) -> None:
        self.release_process(reusable=self._reply.result() is not None)
        self._listener.free_slot(self)
