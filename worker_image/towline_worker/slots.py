"""All the assignments that the worker holds: queued, running, or finished and not yet recorded."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Iterable

from towline import limits, wire
from towline_worker.attempt import Attempt
from towline_worker.link import Link
from towline_worker.settings import Settings

log = logging.getLogger(__name__)


class Slots:
    """Nothing is awaited while the queue changes, so a task starts or is given up, never both."""

    def __init__(self, settings: Settings, link: Link) -> None:
        self._settings = settings
        self._link = link
        self._free_devices = list(settings.devices)
        self._queued: OrderedDict[str, Attempt] = OrderedDict()
        self._started: dict[str, tuple[Attempt, asyncio.Task[None]]] = {}
        self._in_slots: set[Attempt] = set()  # the started ones, less those that only wait for the store
        self._finished: dict[str, wire.Holding] = {}

    def __contains__(self, assignment: str) -> bool:
        return assignment in self._queued or assignment in self._started or assignment in self._finished

    def is_empty(self) -> bool:
        return not (self._queued or self._started or self._finished)

    def attempts(self) -> list[Attempt]:
        return [*(attempt for attempt, _ in self._started.values()), *self._queued.values()]

    def holdings(self) -> list[wire.Holding]:
        return [*self._finished.values(), *map(_holding, self.attempts())]

    def add(self, attempt: Attempt) -> None:
        self._queued[attempt.assign.id] = attempt
        self._fill()

    def revoke(self, ids: list[str]) -> None:
        kept = [each for each in ids if each in self._started or each in self._finished]
        self._release(each for each in ids if each not in self._started and each not in self._finished)
        if kept:
            self._link.send(wire.Kept(kept))

    def cancel(self, ids: list[str]) -> None:
        for each in ids:
            if each in self._started:
                self._started[each][0].cancel()
        self._release(each for each in ids if each in self._queued)

    def release_queue(self) -> None:
        self._release(self._queued)

    def recorded(self, ids: list[str]) -> None:
        for each in ids:
            self._finished.pop(each, None)

    async def stop_all(self, patience: float) -> None:
        """Cancel everything, and wait until the processes have ended."""
        self.cancel([*self._queued, *self._started])
        deadline = time.monotonic() + patience
        while self._in_slots and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _release(self, ids: Iterable[str]) -> None:
        if released := list(ids):
            for each in released:
                self._queued.pop(each, None)
            self._link.send(wire.Released(released))
            self._fill()

    def _fill(self) -> None:
        while self._queued and len(self._in_slots) < self._settings.slots:
            attempt = next(iter(self._queued.values()))
            gpus = 0 if attempt.assign.teardown else attempt.task.gpus
            if len(self._free_devices) < gpus <= len(self._settings.devices):
                return
            if 0 < gpus <= len(self._free_devices):
                attempt.devices = tuple(self._free_devices[:gpus])
                del self._free_devices[:gpus]
            self._start(attempt)

    def _start(self, attempt: Attempt) -> None:
        assignment = attempt.assign.id
        del self._queued[assignment]
        for other in self._in_slots:
            attempt.shared = other.shared = True
        self._in_slots.add(attempt)
        attempt.started = time.time()
        self._link.send(wire.Started(assignment, attempt.started))
        self._started[assignment] = attempt, asyncio.create_task(self._run(attempt))

    def _free(self, attempt: Attempt) -> None:
        if attempt in self._in_slots:
            self._in_slots.remove(attempt)
            if attempt.devices:
                self._free_devices += attempt.devices
                self._free_devices.sort(key=self._settings.devices.index)
            self._fill()

    async def _run(self, attempt: Attempt) -> None:
        holding = _holding(attempt)
        try:
            holding.outcome = await attempt.run(self._free)
        except Exception as error:  # every attempt that started must end in an outcome
            log.exception("The agent failed while it ran %s", holding.id)
            failure = wire.Failure("Crashed", limits.head(f"the worker's agent failed: {error!r}"))
            holding.outcome = wire.Outcome(attempt.started, time.time(), failure=failure)
        del self._started[holding.id]
        self._finished[holding.id] = holding
        self._link.send(wire.Finished(holding.id, holding.outcome))
        self._free(attempt)


def _holding(attempt: Attempt) -> wire.Holding:
    assign = attempt.assign
    is_teardown, started = assign.teardown is not None, attempt.started or None
    return wire.Holding(
        assign.id,
        assign.dispatch,
        assign.node,
        assign.attempt,
        assign.index,
        is_teardown,
        started,
        address=attempt.address,
    )
