"""One assignment, from its start to its outcome."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from towline import wire
from towline_worker.jobs import Facilities, Failed, Job
from towline_worker.logs import Output
from towline_worker.process import Process
from towline_worker.runner.protocol import Done, Order
from towline_worker.runner.workspace import remove_directory
from towline_worker.scopes import Scope
from towline_worker.store import Refused, side_by_side

_EXECUTOR_GRACES = 2  # for `cancel` and `teardown`, before the processes around them are signalled
_CLEAN_UP_GRACES = 12  # for the same in a fresh process


class Attempt(Job):
    def __init__(self, facilities: Facilities, scope: Scope, task: wire.DefineTask, assign: wire.Assign):
        super().__init__(facilities, scope)
        self.task = task
        self.assign = assign
        self.started = 0.0
        self.shared = False  # whether another task has run beside it
        self._output: Output | None = None
        self._reply: asyncio.Future[Done | None] | None = None
        self._stoppable: asyncio.Timeout | None = None
        self._cancelled = False
        self._stalls: str | None = None

    def cancel(self) -> None:
        self._cancelled = True
        if self._stoppable and not self._stoppable.expired():
            self._stoppable.reschedule(0)

    def write(self, output: bytes) -> None:
        self._output = self._output or self.facilities.logs.open(self.task.name, self.assign, self.started)
        self._output.write(output)

    def stalled(self, reason: str | None) -> None:
        if reason != self._stalls:
            self._stalls = reason
            self.facilities.link.send(wire.Stalled(self.assign.id, reason))

    def report_stall_again(self) -> None:
        if self._stalls:
            self.facilities.link.send(wire.Stalled(self.assign.id, self._stalls))

    async def run(self, free_slot: Callable[["Attempt"], None]) -> wire.Outcome:
        """Calls `free_slot` if the attempt has to wait for the store after its process is done."""
        outcome = wire.Outcome(self.started, self.started)
        done: Done = {}
        try:
            done = await self._execute()
        except Failed as failed:
            outcome.failure = self._with_last_lines(failed.failure)
            outcome.shared = self.shared and failed.failure.reason == "OutOfMemory"
        outcome.ended = max(time.time(), self.started)
        outcome.fetch_seconds = max(0.0, done.get("called", self.started) - self.started)
        self.unpin()
        objects = done.get("objects")
        if objects or self._output:
            free_slot(self)
        try:
            if objects:
                await self._upload(objects)
            outcome.result, outcome.parts = done.get("result"), done.get("parts", {})
        except Failed as failed:
            outcome.failure = failed.failure
        if self._output:
            await self.facilities.logs.close(self._output)
        return outcome

    async def _execute(self) -> Done:
        """Whatever happens, the process is given back or dead when this returns."""
        done: Done | None = None
        reusable = stopped = False
        try:
            try:
                async with self._until_stopped(self.task.timeout):
                    process, order = await self._begin()
                    self._reply = process.ask(order)
                    done = await asyncio.shield(self._reply)
            except TimeoutError:
                stopped = True
                raise await self._stop() from None
            finally:
                self._stoppable = None
            reusable = not (done is None or done.get("spent") or self.task.fresh_process)
            return self.check(process, done)
        finally:
            self.give_back(reusable=reusable)
            if self._reply and not self._replied():
                await self._clean_up(cancel=stopped)
            if not reusable:
                self._remove("work")
            if done is None or "failure" in done:
                self._remove("results")

    def _replied(self) -> Done | None:
        return self._reply.result() if self._reply and self._reply.done() else None

    def _until_stopped(self, seconds: float | None) -> asyncio.Timeout:
        """Cancellation and a timeout end a wait in the same way."""
        self._stoppable = asyncio.timeout(0 if self._cancelled else seconds)
        return self._stoppable

    async def _begin(self) -> tuple[Process, Order]:
        if len(self.devices) < self.task.gpus and not self.assign.teardown:
            has = len(self.facilities.settings.devices)
            raise Failed("BadInput", f"the task needs {self.task.gpus} GPUs, and this worker has {has}")
        # If the task takes the whole pod down, the operator must already know which one to blame.
        await self.facilities.link.flushed()
        for scope in (self.facilities.pool, self.scope):
            if scope and scope.setup and not scope.setup.done():
                await asyncio.wait([scope.setup])
        process = self.borrow(fresh=self.task.fresh_process)
        order = await self._order(process)
        if self._cancelled:
            raise TimeoutError
        return process, order

    async def _order(self, process: Process) -> Order:
        await self.set_up(process, self.facilities.pool, self.scope)
        order = await self.begin_order(process, self.scope)
        if process.task is not self.task:
            order["task"] = process.task = self.task
        order["assign"] = self.assign
        order["directory"], order["outbox"] = self._path("work"), self._path("results")
        return order

    async def _stop(self) -> Failed:
        if self._cancelled:
            failed = Failed("Cancelled", "it was cancelled")
        else:
            failed = Failed("Timeout", f"it ran for longer than its timeout of {self.task.timeout:g}s")
        if self.process:
            grace = self.facilities.settings.grace
            await self.process.stop(_EXECUTOR_GRACES * grace if self._has_executor else 0, grace)
        if self.task.invocation.call and (done := self._replied()) and "failure" in done:
            failed.failure.traceback = done["failure"]["traceback"]  # it shows where the task was
        return failed

    @property
    def _has_executor(self) -> bool:
        return self.task.executor not in (None, "default")

    async def _clean_up(self, *, cancel: bool) -> None:
        """The process died in the middle of the executor's lifecycle, so another one ends it."""
        if not self._has_executor or self.assign.teardown:
            return
        try:
            async with asyncio.timeout(_CLEAN_UP_GRACES * max(self.facilities.settings.grace, 1)):
                process = self.borrow(fresh=True)
                order = await self._order(process)
                order["clean_up"] = "cancel" if cancel else "teardown"
                self.check(process, await process.ask(order))
        except (Failed, TimeoutError) as error:
            why = error.failure.message if isinstance(error, Failed) else "it took too long"
            self.write(f"\n[towline: the executor's teardown failed: {why}]\n".encode())
        finally:
            self.give_back(reusable=False)

    async def _upload(self, digests: list[str]) -> None:
        cache = self.facilities.cache
        try:
            async with self._until_stopped(None):
                for digest in digests:
                    cache.adopt(digest, Path(self._path("results"), digest), self._pins)
                await side_by_side(lambda each: cache.upload(self.scope.id, each, self.stalled), digests)
        except TimeoutError:
            raise Failed("Cancelled", "it was cancelled while its result was being stored") from None
        except (Refused, OSError) as error:
            raise Failed("BadResult", f"the result cannot be stored: {error}") from None
        finally:
            self._stoppable = None
            self.unpin()
            self._remove("results")

    def _with_last_lines(self, failure: wire.Failure) -> wire.Failure:
        if failure.traceback is None and self._output and failure.reason != "Cancelled":
            failure.traceback = self._output.last_lines()
        return failure

    def _path(self, kind: str) -> str:
        return f"{self.facilities.directory}/{kind}/{self.assign.id}"

    def _remove(self, kind: str) -> None:
        asyncio.get_running_loop().run_in_executor(None, remove_directory, self._path(kind))
