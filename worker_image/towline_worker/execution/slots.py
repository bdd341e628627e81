"""All the assignments that the worker holds: queued, running, or finished and not yet recorded."""

import asyncio
import logging
import sys
import time
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice, takewhile

from towline.protocol import limits, wire
from towline_worker.execution import batch
from towline_worker.execution.activity import Activity
from towline_worker.execution.attempt import Attempt
from towline_worker.execution.batch import Batch
from towline_worker.link import Link
from towline_worker.settings import Settings

log = logging.getLogger(__name__)


class Slots:
    """The worker's queue and slots.

    No method awaits while it changes the queue, so a task is either started or released, never both.
    """

    def __init__(self, settings: Settings, link: Link) -> None:
        self._settings = settings
        self._link = link
        self._free_devices = list(settings.devices)
        self._queued: OrderedDict[str, Attempt] = OrderedDict()
        self._started: dict[str, tuple[Attempt, asyncio.Task[None]]] = {}
        self._batches: set[Batch] = set()
        self._batched: set[str] = set()  # ids of assignments in batches, started or not
        self._batch_size = 2  # twice the number of tasks that the previous batch finished
        self._in_slots: set[Activity] = set()  # batches and attempts that occupy a slot; uploads do not
        self._finished: dict[str, wire.Holding] = {}

    def __contains__(self, assignment: str) -> bool:
        return (
            assignment in self._queued
            or assignment in self._batched
            or assignment in self._started
            or assignment in self._finished
        )

    def is_empty(self) -> bool:
        return not (self._queued or self._batched or self._started or self._finished)

    def attempts(self) -> list[Attempt]:
        batched = (attempt for each in self._batches for attempt in each.attempts)
        return [*(attempt for attempt, _ in self._started.values()), *batched, *self._queued.values()]

    def running(self) -> list[Attempt]:
        """Those that have started. A slow task leaves its batch within milliseconds, so none is missed."""
        return [attempt for attempt, _ in self._started.values()]

    def holdings(self) -> list[wire.Holding]:
        self._stop_batches()
        return [*self._finished.values(), *map(_holding, self.attempts())]

    def add(self, attempt: Attempt) -> None:
        self._queued[attempt.assign.id] = attempt
        self._start_queued()

    def revoke(self, ids: list[str]) -> None:
        """Handle a steal: release the assignments that have not started, and report the others as kept."""
        self._stop_batches()
        kept = [each for each in ids if each in self._started or each in self._finished]
        self._release(each for each in ids if each not in self._started and each not in self._finished)
        if kept:
            self._link.send(wire.Kept(kept))

    def cancel(self, ids: list[str]) -> None:
        self._stop_batches()
        for each in ids:
            if each in self._started:
                self._started[each][0].cancel()
        self._release(each for each in ids if each in self._queued)

    def release_queue(self) -> None:
        self._stop_batches()
        self._release(self._queued)

    def recorded(self, ids: list[str]) -> None:
        """Forget outcomes that the operator has recorded."""
        for each in ids:
            self._finished.pop(each, None)

    async def stop_all(self, timeout: float) -> None:
        """Cancel everything, and wait until the processes have ended."""
        self.cancel([*self._queued, *self._batched, *self._started])
        deadline = time.monotonic() + timeout
        while self._in_slots and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _release(self, ids: Iterable[str]) -> None:
        """Return queued assignments to the operator."""
        if released := list(ids):
            for each in released:
                self._queued.pop(each, None)
            self._link.send(wire.Released(released))
        self._start_queued()

    def _start_queued(self) -> None:
        while self._queued and len(self._in_slots) < self._settings.slots:
            attempt = next(iter(self._queued.values()))
            if len(self._queued) > self._settings.slots and self._start_batch(attempt):
                continue
            gpus = 0 if attempt.assign.teardown else attempt.task.gpus
            if len(self._free_devices) < gpus <= len(self._settings.devices):
                return
            if 0 < gpus <= len(self._free_devices):
                attempt.devices = tuple(self._free_devices[:gpus])
                del self._free_devices[:gpus]
            self._start(attempt)

    def _start(self, attempt: Attempt) -> None:
        del self._queued[attempt.assign.id]
        self._occupy(attempt)
        attempt.started = time.time()
        if attempt.assign.brief:
            asyncio.get_running_loop().call_later(batch.POLL_SECONDS, self._report_started, attempt.assign.id)
        else:
            self._link.send(wire.Started(attempt.assign.id, attempt.started))
        self._track(attempt)

    def _report_started(self, assignment: str) -> None:
        if assignment in self._started:
            self._link.send(wire.Started(assignment, self._started[assignment][0].started))

    def _occupy(self, activity: Activity) -> None:
        for other in self._in_slots:
            activity.shared = other.shared = True
        self._in_slots.add(activity)

    def _track(self, attempt: Attempt) -> None:
        self._started[attempt.assign.id] = attempt, asyncio.create_task(self._run(attempt))

    def _start_batch(self, first: Attempt) -> bool:
        """Start `first` in a batch with the attempts queued behind it, if they can share one."""
        if sys.platform != "linux":  # only on Linux can a runner tell whether its output has been read
            return False
        share = islice(
            self._queued.values(), min(self._batch_size, len(self._queued) // self._settings.slots)
        )
        attempts = list(takewhile(first.can_share_a_batch, share))
        if len(attempts) < 2 or not (started := Batch(first.components, attempts, self)).start():
            return False
        for attempt in attempts:
            self._batched.add(self._queued.pop(attempt.assign.id).assign.id)
        self._batches.add(started)
        self._occupy(started)
        return True

    def _stop_batches(self) -> None:
        """Stop all batches, which settles for each of their assignments whether it has started."""
        for each in list(self._batches):
            each.stop()

    def stopped(self, ended: Batch, running: Attempt | None, unstarted: list[Attempt]) -> None:
        self._batches.remove(ended)
        self._batch_size = min(max(2, 2 * ended.results), batch.MAX_SIZE)
        for attempt in reversed(unstarted):
            self._batched.remove(attempt.assign.id)
            self._queued[attempt.assign.id] = attempt
            self._queued.move_to_end(attempt.assign.id, last=False)
        if running:
            self._batched.remove(running.assign.id)
            self._in_slots ^= {ended, running}
            self._track(running)
            self._report_started(running.assign.id)
        asyncio.get_running_loop().call_soon(self._start_queued)  # another slot may be free

    def free_slot(self, activity: Activity) -> None:
        if activity in self._in_slots:
            self._in_slots.remove(activity)
            if activity.devices:
                self._free_devices += activity.devices
                self._free_devices.sort(key=self._settings.devices.index)
            self._start_queued()

    async def _run(self, attempt: Attempt) -> None:
        try:
            outcome = await attempt.run(self.free_slot)
        except Exception as error:  # every attempt that started must end in an outcome
            log.exception("The agent failed while it ran %s", attempt.assign.id)
            failure = wire.Failure("Crashed", limits.head(f"the worker's agent failed: {error!r}"))
            outcome = wire.Outcome(attempt.started, time.time(), failure=failure)
        del self._started[attempt.assign.id]
        self.finished(attempt, outcome)
        self.free_slot(attempt)

    def finished(self, attempt: Attempt, outcome: wire.Outcome) -> None:
        """Report an outcome, and keep it until the operator has recorded it."""
        holding = self._finished[attempt.assign.id] = _holding(attempt)
        holding.outcome = outcome
        self._batched.discard(holding.id)
        self._link.send(wire.Finished(holding.id, outcome))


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
