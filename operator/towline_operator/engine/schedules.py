"""The loop around the core's `Timekeeper`. It has its own, so that no run delays a schedule's instant."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from towline_operator.core.model.commands import CancelDispatch, DeleteDispatch, Notice
from towline_operator.core.model.events import DispatchRef
from towline_operator.core.schedules import messages
from towline_operator.core.schedules.timekeeper import Timekeeper
from towline_operator.engine.platform import Forbidden, Rejected, Unavailable
from towline_operator.engine.retries import retry_forever

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 0.5  # a timer notices neither that the clock is set nor that the machine has slept


class ScheduleRecords(Protocol):
    """Where schedules and their runs are kept. Each request tries once, and raises `Unavailable`."""

    async def create_run(self, create: messages.CreateRun) -> None:
        """Create the run unless it exists, and report it before returning. May raise `Rejected`."""

    async def write_schedule(self, write: messages.WriteSchedule) -> None: ...

    def release_run(self, uid: str) -> None: ...

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None: ...

    async def delete_dispatch(self, dispatch: DispatchRef) -> None: ...


class ScheduleLoop:
    def __init__(self) -> None:
        self.core = Timekeeper()
        self._inbox: list[messages.Event] = []
        self._wake = asyncio.Event()

    def submit(self, event: messages.Event) -> None:
        self._inbox.append(event)
        self._wake.set()

    async def run(self, records: ScheduleRecords, notify: Callable[[Notice], None]) -> None:
        """Run until cancelled. All that exists must have been submitted."""
        self.submit(messages.Listed())
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                pending, self._inbox = self._inbox, []
                for command in self.core.step(time.time(), pending):
                    match command:
                        case messages.CreateRun():
                            tasks.create_task(self._answer(command, records.create_run(command)))
                        case messages.WriteSchedule():
                            tasks.create_task(self._answer(command, records.write_schedule(command)))
                        case messages.ReleaseRun():
                            records.release_run(command.uid)
                        case CancelDispatch():
                            tasks.create_task(
                                retry_forever(partial(records.cancel_dispatch, command.dispatch))
                            )
                        case DeleteDispatch():
                            tasks.create_task(
                                retry_forever(partial(records.delete_dispatch, command.dispatch))
                            )
                        case Notice():
                            notify(command)
                await self._sleep()

    async def _sleep(self) -> None:
        due = self.core.next_step
        seconds = _LONGEST_SLEEP if due is None else min(max(0.001, due - time.time()), _LONGEST_SLEEP)
        timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    async def _answer(
        self, command: messages.CreateRun | messages.WriteSchedule, request: Awaitable[None]
    ) -> None:
        schedule = command.schedule
        answer = messages.Answered(schedule)
        try:
            await request
        except Rejected as error:
            answer = messages.Answered(schedule, "invalid", str(error))
        except Forbidden as error:
            answer = messages.Answered(schedule, "forbidden", str(error))
        except Unavailable as error:
            answer = messages.Answered(schedule, "unavailable", str(error))
        if answer.failure and isinstance(command, messages.WriteSchedule):  # the core tells of a refused run
            log.warning("Schedule %s/%s: %s", schedule.namespace, schedule.name, answer.reason)
        self.submit(answer)
