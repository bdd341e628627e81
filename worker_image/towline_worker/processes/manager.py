"""Chooses a runner process for each task, and keeps some started in advance."""

import asyncio
import logging
from collections import deque
from pathlib import Path

from towline_worker.image.pythons import Python
from towline_worker.processes.children import Children
from towline_worker.processes.owners import Owner
from towline_worker.processes.process import Process, ProcessKey
from towline_worker.runner.directories import remove_directory, spare_directory

log = logging.getLogger(__name__)

_MOST_PER_SLOT = 8
_KEPT_SPARES = 2  # a short run ends before a process that was started with it is up


class ProcessManager:
    def __init__(self, children: Children, slots: int, work: Path, *, keep_spare: bool = False) -> None:
        self._keep_spare = keep_spare  # unused processes for the next runs, even while no slot needs one
        self._work = work
        self._children = children
        self._slots = slots
        self._unused: list[Process] = []  # no user code has run in these
        self._idle: list[Process] = []  # least recently used first
        self._busy: set[Process] = set()
        self._stale: set[Process] = set()  # idle processes whose Dispatch has ended
        # One more process than slots, so that two Dispatches can alternate on one slot without restarts.
        self._limit = slots + 1
        self._evicted: deque[tuple[ProcessKey, str]] = deque(maxlen=_MOST_PER_SLOT * slots)
        self._closed = False
        self._start_until(slots + int(keep_spare))

    async def wait_until_up(self) -> None:
        """Wait until the first processes answer.

        A worker that connected sooner would be given tasks that other workers could start at once.
        """
        if pings := [process.ask({"ping": True}) for process in self._unused[: self._slots]]:
            await asyncio.wait(pings)

    @property
    def python(self) -> Python:
        return self._children.python

    def change_python(self, python: Python) -> None:
        self._children.python = python
        for process in [*self._unused, *self._idle]:
            self.retire(process)

    def close(self) -> None:
        """The agent is about to exit: start no more."""
        self._closed = True

    def acquire(
        self, key: ProcessKey, devices: tuple[str, ...], environment: str, *, fresh: bool = False
    ) -> Process:
        """Return a process that has served only `key` and `environment`; if `fresh`, one that has run no
        task.

        Raises `OSError` if none can be started.
        """
        if self._closed:
            raise OSError("it is shutting down")
        for process in reversed(self._idle):
            suits = process.key == key or process.key == (key[0], None)
            suits = suits and process.devices == devices and process.environment == environment
            if suits and not process.killed and not (fresh and process.task):
                process.key = key
                self._idle.remove(process)
                self._stale.discard(process)
                self._busy.add(process)
                return process
        process = self._unused.pop(0) if self._unused else Process(self._children, self._exited)
        process.key, process.devices, process.environment = key, devices, environment
        self._busy.add(process)
        if environment:  # processes that only ran setup steps cannot take this `env`, so free them
            for unused in [
                each for each in self._idle if each.key in (key, (key[0], None)) and not each.task
            ]:
                self.retire(unused)
        if not fresh:
            self._grow_if_needed(key, environment)
        self._make_room(devices)
        self._prestart(spare=fresh or bool(environment))
        return process

    def release(self, process: Process) -> None:
        self._busy.discard(process)
        if process.status is None:
            process.client = None
            self._idle.append(process)

    def retire(self, process: Process) -> None:
        """Kill a process, and start a replacement if one is needed."""
        process.client = None
        process.kill()
        self._forget(process)
        self._prestart()

    def retire_idle(self) -> None:
        for process in list(self._idle):
            self.retire(process)

    def detach(self, process: Process) -> None:
        """Stop giving tasks to a process, but leave it running for the sake of its background processes."""
        process.client = None
        self._forget(process)

    def owner_ended(self, owner: Owner) -> None:
        """Mark the owner's processes as first to be evicted.

        A later Dispatch with the same code may reuse them.
        """
        for process in [each for each in self._idle if each.owner is owner]:
            if owner.process_steps:
                self.retire(process)
            else:
                self._stale.add(process)
        if not self._busy and self._stale.issuperset(self._idle):
            self._limit = self._slots + 1
            self._evicted.clear()
            self._trim()
        self._prestart(spare=True)

    def used(self) -> list[Process]:
        """The processes in which user code has run."""
        return [*self._busy, *self._idle]

    def code_in_use(self) -> set[str]:
        return {process.owner.code.id for process in (*self._idle, *self._busy) if process.owner}

    def _grow_if_needed(self, key: ProcessKey, environment: str) -> None:
        """Raise the limit only when an evicted `env` is needed again, since idle processes hold memory."""
        others = (each for each in self._idle if each.key == key and each.environment != environment)
        if (key, environment) in self._evicted and any(others):
            self._limit = min(self._limit + 1, _MOST_PER_SLOT * self._slots)

    def _make_room(self, devices: tuple[str, ...]) -> None:
        # An idle process still holds memory, including GPU memory.
        for process in list(self._idle):
            if process in self._stale or set(process.devices) & set(devices):
                self.retire(process)
        self._trim()

    def _trim(self) -> None:
        while self._idle and len(self._idle) + len(self._busy) > self._limit:
            self._evicted.append((self._idle[0].key, self._idle[0].environment))
            self.retire(self._idle[0])

    def _prestart(self, *, spare: bool = False) -> None:
        spares = _KEPT_SPARES if self._keep_spare and self._busy else int(spare)
        self._start_until(max(self._slots - len(self._busy) - len(self._idle), spares))

    def _start_until(self, wanted: int) -> None:
        try:
            while len(self._unused) < wanted and not self._closed:
                self._unused.append(Process(self._children, self._exited))
        except OSError as error:
            log.warning("A process could not be started ahead of need: %s", error)

    def _exited(self, process: Process) -> None:
        self._forget(process)
        remove_directory(spare_directory(str(self._work), process.pid))

    def _forget(self, process: Process) -> None:
        self._busy.discard(process)
        self._stale.discard(process)
        for processes in (self._unused, self._idle):
            if process in processes:
                processes.remove(process)
