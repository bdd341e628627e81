"""The runner's end of its connection to the agent."""

import json
import os
import select
import socket
import threading
from pathlib import Path
from typing import Any

from towline import context
from towline.data import values
from towline_worker.runner import files, last_bytes
from towline_worker.runner.protocol import Answer, Done, Order, Report

_PREFETCHES = 100_000


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._lines = self._socket.makefile("rb")
        self._lock = threading.Lock()  # a task's threads may ask at the same time
        self._questions = 0
        self.working = False
        self.forked = False
        os.register_at_fork(after_in_child=self._leave)

    def _leave(self) -> None:
        """Close the socket in a forked child, which must neither use it nor keep it open."""
        if not self.forked:
            self.forked = True
            os.close(self._socket.detach())

    def next_order(self) -> Order | None:
        """The next order, or None once the agent has closed the socket."""
        if last_bytes.kept and not self._has_data(last_bytes.IDLE_SECONDS):
            last_bytes.kept.clear()
        while line := self._lines.readline():
            order: Order = json.loads(line)
            if "question" not in order:
                self.working = True
                if last_bytes.kept:
                    last_bytes.drop_unless_needed(order, line)
                return order
        return None

    def _has_data(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def finish(self, done: Done) -> None:
        with self._lock:
            self.working = False
            self._send({"done": done})

    def fetch(self, digest: str) -> Path:
        return Path(self._ask({"fetch": digest}, values.BadValue))

    def prefetch(self, digests: list[str]) -> None:
        with self._lock:
            self._send({"prefetch": digests})

    def count(self, name: str, scope: context.Scope) -> int:
        return int(self._ask({"count": (name, scope)}, context.CounterError))

    def _ask(self, report: Report, error: type[Exception]) -> Any:
        if self.forked:
            raise error("a forked process cannot reach the worker; ask in the task, and pass the value on")
        with self._lock:
            if not self.working:
                raise error("the task that started this thread has ended")
            self._questions += 1
            report["question"] = self._questions
            self._send(report)
            while line := self._lines.readline():
                answer: Answer = json.loads(line)
                if answer["question"] != self._questions:
                    continue  # a late answer to a request that was interrupted
                if "error" in answer:
                    raise error(answer["error"])
                return answer["value"]
        raise error("the worker is shutting down")

    def _send(self, report: Report) -> None:
        self._socket.sendall(f"{json.dumps(report)}\n".encode())


class Objects(values.Prefetcher):
    """Fetches stored objects through the agent."""

    def __init__(self, channel: Channel, *, maps: bool = False) -> None:
        """Only what lasts for one attempt may be mapped, since the agent watches the files only that long."""
        self._channel, self.maps = channel, maps

    def __call__(self, digest: str) -> Path:
        return self._channel.fetch(digest)

    def unpickle(self, digest: str) -> Any:
        value = last_bytes.kept.get(digest) or super().unpickle(digest)
        last_bytes.keep(digest, value)
        return value

    def expect(self, digests: list[str]) -> None:
        self._channel.prefetch(digests[:_PREFETCHES])

    def stage(self, body: dict[str, Any]) -> Path:
        files.stage_argument(body, os.getcwd(), self)
        return super().stage(body)
