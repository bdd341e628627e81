"""`towline schedule serve`: starts the runs of this machine's schedules, each with an engine of its own."""

import asyncio
import fcntl
import math
import signal
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from towline.client import engine
from towline.client.backend import Snapshot
from towline.client.local import LocalBackend
from towline.errors import InvalidWorkflow, NotFound, TowlineError
from towline.local.home import Home
from towline.local.resources import ResourceTable
from towline.manifest.submission import Submission
from towline.resources.fields import format_time
from towline.store import layout
from towline.text import one_line, say
from towline_operator.core.model.commands import Notice
from towline_operator.core.model.events import DispatchDeleted, DispatchRef, Key, ScheduleRef
from towline_operator.core.schedules import messages
from towline_operator.core.schedules.timekeeper import Timekeeper
from towline_operator.engine.platform import Forbidden, Rejected, Unavailable
from towline_operator.engine.retries import retry_forever
from towline_operator.engine.schedules import ScheduleLoop

T = TypeVar("T")

_KIND = "DispatchSchedule"
_POLL_SECONDS = 0.2
_POLL_SHARE = 0.05  # of the time, at most
_LONGEST_PAUSE = 2.0
_PRESTART_SECONDS = 5


class LocalSchedules:
    """Implements `ScheduleRecords`, and reports schedules and their runs by polling."""

    def __init__(self, home: Home, report: Callable[[messages.Event], None]) -> None:
        self._backend, self._table, self._report = LocalBackend(), ResourceTable(home.path), report
        self._generations: dict[ScheduleRef, int] = {}
        self._templates: dict[Key, messages.TemplateSeen] = {}
        self._runs: dict[str, bool] = {}  # by UID: whether it was reported as finished
        self._own: dict[str, Snapshot] = {}  # the runs whose engines this process has started, by UID
        self._has_engine = False  # that waits for a run
        self._reading = asyncio.Lock()  # or a listing from before a create could report that run as deleted

    async def _call(self, function: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(function)
        except InvalidWorkflow as error:
            raise Rejected(str(error)) from None
        except NotFound as error:  # a template, which may yet be deployed
            raise Forbidden(str(error)) from None
        except (TowlineError, sqlite3.Error, OSError) as error:
            raise Unavailable(str(error)) from None

    async def follow(self) -> None:
        while True:
            began = time.monotonic()
            await retry_forever(self.poll)
            pause = min(max(_POLL_SECONDS, (time.monotonic() - began) / _POLL_SHARE), _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def prestart_engines(self, core: Timekeeper) -> None:
        """Have an engine load its modules before an instant, since that can take a second."""
        while True:
            await asyncio.sleep(1)
            if not self._has_engine and (core.next_step or math.inf) < time.time() + _PRESTART_SECONDS:
                async with self._reading:
                    await asyncio.to_thread(engine.prestart)
                    self._has_engine = True

    async def poll(self) -> None:
        await self._poll_templates()
        await self._poll_schedules()
        await self._poll_runs()

    async def _poll_templates(self) -> None:
        found = await self._call(lambda: self._table.all("DispatchTemplate"))
        seen = (messages.TemplateSeen.of(layout.LOCAL_NAMESPACE, each) for each in found)
        before, self._templates = self._templates, {each.key: each for each in seen}
        for key in before.keys() - self._templates.keys():
            self._report(messages.TemplateDeleted(key))
        for key, each in self._templates.items():
            if before.get(key) != each:
                self._report(each)

    async def _poll_runs(self) -> None:
        async with self._reading:
            runs = await self._call(self._backend.dispatches)
            gone = self._runs.keys() - {run.uid for run in runs}
            for run in runs:
                self._observe(run)
            ended = self._own.keys() - {run.uid for run in runs if not run.status.phase.terminal}
        for uid in gone:
            del self._runs[uid]
            self._report(DispatchDeleted(uid))
        await self._release(ended)

    async def _poll_schedules(self) -> None:
        schedules = await self._call(lambda: self._table.all(_KIND))
        seen = [messages.ScheduleSeen.of(layout.LOCAL_NAMESPACE, each) for each in schedules]
        before, self._generations = self._generations, {each.schedule: each.generation or 0 for each in seen}
        for ref in before.keys() - self._generations.keys():
            self._report(messages.ScheduleDeleted(ref))
        for each in seen:
            if before.get(each.schedule) != each.generation:
                self._report(each)

    def _observe(self, dispatch: Snapshot) -> None:
        if self._runs.get(dispatch.uid) != dispatch.status.phase.terminal and (
            run := messages.RunSeen.of(layout.LOCAL_NAMESPACE, dispatch.metadata, dispatch.status.to_json())
        ):
            self._runs[dispatch.uid] = bool(run.finished)
            self._report(run)

    async def _release(self, uids: set[str]) -> None:
        await asyncio.gather(*(asyncio.to_thread(self._backend.release, self._own.pop(uid)) for uid in uids))

    async def close(self) -> None:
        """Cancel the runs that this process has started, and wait for them."""
        await self._release(set(self._own))

    async def create_run(self, create: messages.CreateRun) -> None:
        async with self._reading:
            run = await self._call(lambda: self._backend.create(Submission(create.manifest, keeps_name=True)))
            self._own[run.uid], self._has_engine = run, False
            self._observe(run)

    async def write_schedule(self, write: messages.WriteSchedule) -> None:
        _, name, uid = write.schedule
        await self._call(lambda: self._table.write_status(_KIND, name, uid, write.status.to_json()))

    def release_run(self, uid: str) -> None:
        """Does nothing: a local run's engine starts with it."""

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None:
        await self._act_on(dispatch, lambda run: self._backend.patch(run, {"cancel": True}))

    async def delete_dispatch(self, dispatch: DispatchRef) -> None:
        await self._act_on(dispatch, self._backend.delete)

    async def _act_on(self, dispatch: DispatchRef, action: Callable[[Snapshot], None]) -> None:
        def act() -> None:
            with suppress(NotFound):
                if (run := self._backend.find(dispatch.name)).uid == dispatch.uid:
                    action(run)

        await self._call(act)


def _print(notice: Notice) -> None:
    say(f"{format_time(time.time())[:19]}Z {notice.subject.name}: {one_line(notice.message)}")


async def _serve(home: Home) -> None:
    schedules = ScheduleLoop()
    records = LocalSchedules(home, schedules.submit)
    serving, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert serving

    def stop() -> None:
        say("stopping, and cancelling the runs that are under way")
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # their engines finish the cancelling without this process
        serving.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop)
    try:
        await retry_forever(records.poll)
        say(f"serving the schedules in {home.path}, until Ctrl-C")
        await asyncio.gather(
            schedules.run(records, _print), records.follow(), records.prestart_engines(schedules.core)
        )
    finally:
        await records.close()


def main() -> int:
    try:
        home = Home()
        lock = (home.path / "schedules.lock").open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say("error: another `towline schedule serve` is running for this TOWLINE_HOME")
        return 2
    except (TowlineError, sqlite3.Error, OSError) as error:
        say(f"error: local schedules cannot be served: {error}")
        return 2
    with lock, suppress(asyncio.CancelledError):
        asyncio.run(_serve(home))
    return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
