"""Decides which runner process serves which task, and keeps some ready."""

import asyncio
import logging
from collections import deque
from pathlib import Path

from towline_worker.image.pythons import Python
from towline_worker.processes.children import Children
from towline_worker.processes.owners import Scope
from towline_worker.processes.process import Key, Process
from towline_worker.runner.workspace import remove_directory, spare_directory

log = logging.getLogger(__name__)

_MOST_PER_SLOT = 8


class Processes:
    def __init__(self, children: Children, slots: int, work: Path) -> None:
        self._work = work
        self._children = children
        self._slots = slots
        self._blank: list[Process] = []  # no user code has run in these
        self._idle: list[Process] = []  # least recently used first
        self._busy: set[Process] = set()
        self._unwanted: set[Process] = set()  # idle, and their Dispatch is over
        # One more than there are slots, so that two Dispatches can take turns on one slot.
        self._limit = slots + 1
        self._evicted: deque[tuple[Key, str]] = deque(maxlen=_MOST_PER_SLOT * slots)
        self._closed = False
        self._start_ahead()

    async def wait_until_up(self) -> None:
        """A worker that connected any sooner would take tasks away from workers that could start them."""
        if pings := [process.ask({"ping": True}) for process in self._blank]:
            await asyncio.wait(pings)

    @property
    def python(self) -> Python:
        return self._children.python

    def change_python(self, python: Python) -> None:
        self._children.python = python
        for process in [*self._blank, *self._idle]:
            self.retire(process)

    def close(self) -> None:
        """The agent is about to exit: start no more."""
        self._closed = True

    def acquire(
        self, key: Key, devices: tuple[str, ...], environment: str, *, fresh: bool = False
    ) -> Process:
        """A process that has served only `key` and `environment`; if `fresh`, one that has run no task.

        Raises `OSError`.
        """
        if self._closed:
            raise OSError("it is shutting down")
        for process in reversed(self._idle):
            suits = process.key == key or process.key == (key[0], None)
            suits = suits and process.devices == devices and process.environment == environment
            if suits and not (fresh and process.task):
                process.key = key
                self._idle.remove(process)
                self._unwanted.discard(process)
                self._busy.add(process)
                return process
        process = self._blank.pop(0) if self._blank else Process(self._children, self._exited)
        process.key, process.devices, process.environment = key, devices, environment
        self._busy.add(process)
        if environment:  # a process that has only tried out the setup steps holds their memory for nothing
            for unused in [
                each for each in self._idle if each.key in (key, (key[0], None)) and not each.task
            ]:
                self.retire(unused)
        if not fresh:
            self._grow_if_needed(key, environment)
        self._make_room(devices)
        self._start_ahead(spare=fresh or bool(environment))
        return process

    def release(self, process: Process) -> None:
        self._busy.discard(process)
        if process.status is None:
            process.client = None
            self._idle.append(process)

    def retire(self, process: Process) -> None:
        process.client = None
        process.kill()
        self._forget(process)
        self._start_ahead()

    def set_aside(self, process: Process) -> None:
        """The process lives on, for the sake of what it has started, but takes no tasks."""
        process.client = None
        self._forget(process)

    def scope_ended(self, scope: Scope) -> None:
        """Its processes may serve a later Dispatch with the same code, but are the first to go."""
        for process in [each for each in self._idle if each.scope is scope]:
            if scope.process_steps:
                self.retire(process)
            else:
                self._unwanted.add(process)
        if not self._busy and self._unwanted.issuperset(self._idle):
            self._limit = self._slots + 1
            self._evicted.clear()
            self._trim()
        self._start_ahead(spare=True)

    def code_in_use(self) -> set[str]:
        return {process.scope.code.id for process in (*self._idle, *self._busy) if process.scope}

    def _grow_if_needed(self, key: Key, environment: str) -> None:
        """Idle processes hold memory, so more are kept only for environments that are seen to come back."""
        others = (each for each in self._idle if each.key == key and each.environment != environment)
        if (key, environment) in self._evicted and any(others):
            self._limit = min(self._limit + 1, _MOST_PER_SLOT * self._slots)

    def _make_room(self, devices: tuple[str, ...]) -> None:
        # An idle process still holds its memory, on its GPUs too.
        for process in list(self._idle):
            if process in self._unwanted or set(process.devices) & set(devices):
                self.retire(process)
        self._trim()

    def _trim(self) -> None:
        while self._idle and len(self._idle) + len(self._busy) > self._limit:
            self._evicted.append((self._idle[0].key, self._idle[0].environment))
            self.retire(self._idle[0])

    def _start_ahead(self, *, spare: bool = False) -> None:
        wanted = max(self._slots - len(self._busy) - len(self._idle), int(spare))
        try:
            while len(self._blank) < wanted and not self._closed:
                self._blank.append(Process(self._children, self._exited))
        except OSError as error:
            log.warning("A process could not be started ahead of need: %s", error)

    def _exited(self, process: Process) -> None:
        self._forget(process)
        remove_directory(spare_directory(str(self._work), process.pid))

    def _forget(self, process: Process) -> None:
        self._busy.discard(process)
        self._unwanted.discard(process)
        for processes in (self._blank, self._idle):
            if process in processes:
                processes.remove(process)
