"""What attempts and setups have in common: they borrow a process, set it up, and answer its questions."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from towline import limits, wire
from towline.executors.command import describe_exit
from towline_worker.execution.counters import Counters
from towline_worker.link import Link
from towline_worker.processes import environments
from towline_worker.processes.cgroup import Cgroup
from towline_worker.processes.manager import Processes
from towline_worker.processes.owners import Scope
from towline_worker.processes.process import Process
from towline_worker.processes.span_export import Spans
from towline_worker.runner.protocol import Done, Order, Report
from towline_worker.settings import Settings
from towline_worker.storage.bundles import BadBundle, Bundles
from towline_worker.storage.cache import Cache
from towline_worker.storage.logs import Logs
from towline_worker.storage.store import Refused, side_by_side


@dataclass(slots=True)
class Facilities:
    """The parts of the worker that jobs use."""

    settings: Settings
    directory: Path
    session: aiohttp.ClientSession
    link: Link
    processes: Processes
    cache: Cache
    bundles: Bundles
    logs: Logs
    counters: Counters
    cgroup: Cgroup
    spans: Spans
    pool: Scope | None = None


class Failed(Exception):
    def __init__(self, reason: str, message: str, traceback: str | None = None, exception: str | None = None):
        self.failure = wire.Failure(reason, limits.head(message), traceback, exception)


class Job:
    def __init__(self, facilities: Facilities, scope: Scope) -> None:
        self.facilities = facilities
        self.scope = scope
        self.devices: tuple[str, ...] = ()
        self.environment = environments.NONE  # of the process that it borrows
        self.secrets: dict[str, str] = {}  # that its `env` names
        self.process: Process | None = None
        self.shared = False  # whether another task has run beside it
        self._pins: set[str] = set()
        self._oom_kills = 0

    def write(self, output: bytes) -> None:
        raise NotImplementedError

    def stalled(self, reason: str | None) -> None:
        raise NotImplementedError

    async def answer(self, question: Report) -> Any:
        if "count" in question:
            assert self.process and self.process.scope
            return await self.facilities.counters.next(self.process.scope, *question["count"])
        digest = question["fetch"]
        try:
            return str(await self.facilities.cache.fetch(self.scope.id, digest, self._pins, self.stalled))
        except Refused as refusal:
            raise Refused(f"the object {digest[:64]} cannot be fetched: {refusal}") from None

    async def prefetch(self, digests: list[str]) -> None:
        async def fetch(digest: str) -> None:
            with suppress(Refused):  # the process hears of it when it asks for that object
                await self.facilities.cache.fetch(self.scope.id, digest, self._pins, lambda _: None)

        await side_by_side(fetch, digests)

    def borrow(self, *, fresh: bool = False) -> Process:
        pool = self.facilities.pool
        # The processes that try out the pool's steps can go on to serve any Dispatch.
        key = pool.imprint if pool else None, None if self.scope is pool else self.scope.imprint
        self._oom_kills = self.facilities.cgroup.recent_oom_kills()
        try:
            self.process = self.facilities.processes.acquire(key, self.devices, self.environment, fresh=fresh)
        except OSError as error:
            raise Failed("Crashed", f"the worker could not start a process: {error}") from None
        self.process.client = self
        return self.process

    def give_back(self, *, reusable: bool) -> None:
        if process := self.process:
            self.process = None
            processes = self.facilities.processes
            (processes.release if reusable else processes.retire)(process)

    def unpin(self) -> None:
        if self._pins:
            self.facilities.cache.release(self._pins)

    async def set_up(self, process: Process, *scopes: Scope | None) -> None:
        """Run those scopes' `process` steps that the process has yet to run."""
        for scope in scopes:
            if scope and scope.process_steps and scope not in process.set_up_for:
                await self.run_steps(process, scope, scope.process_steps)
                process.set_up_for.append(scope)

    async def run_steps(self, process: Process, scope: Scope, steps: list[wire.Invocation]) -> bool:
        """Returns whether they have left processes running."""
        done: Done = {}
        for step in steps:
            order = await self.begin_order(process, scope)
            order["directory"], order["steps"] = str(self.setup_directory(scope)), [step]
            try:
                # Shielded, so that whoever stops this job can still wait for the reply.
                done = self.check(process, await asyncio.shield(process.ask(order)))
            except Failed as failed:
                failure = failed.failure
                failure.reason = failure.reason if failure.reason == "OutOfMemory" else "SetupFailed"
                name = repr(step.call) if step.call else f"command {limits.head(step.command or '', 80)}"
                failure.message = limits.head(f"the setup step {name} failed: {failure.message}")
                raise
        return done.get("has_children", False)

    def setup_directory(self, scope: Scope) -> Path:
        return self.facilities.directory / "setup" / scope.token

    async def begin_order(self, process: Process, scope: Scope) -> Order:
        """An order that holds what the process does not know yet. It must be sent."""
        order: Order = {}
        if process.scope is scope:
            return order
        settings, code = self.facilities.settings, scope.code
        try:
            directory = await self.facilities.bundles.directory(scope.id, code, self.stalled)
        except BadBundle as error:
            raise Failed("CodeError", str(error)) from None
        if settings.devices and process.scope is None:
            order["devices"] = ",".join(process.devices)
        if process.environment and process.scope is None:  # before any setup step can import a module
            order["environment"], order["secrets"] = process.environment, self.secrets
        order["scope"] = {
            "dispatch": scope.id or None,
            "trace": scope.trace,
            "sampled": scope.sampled,
            "tracing": self.facilities.spans.tracing,
            "name": scope.name,
            "namespace": scope.namespace,
            "worker": settings.worker,
            "host": settings.host,
            "parameters": scope.parameters,
            "code": {
                "id": code.id,
                "source": code.source,
                "directory": directory,
                "functions": code.functions,
                "problem": self.facilities.processes.python.problem,
            },
        }
        process.scope, process.served = scope, None
        return order

    def check(self, process: Process, done: Done | None) -> Done:
        """Raises `Failed` unless the reply is one of success."""
        if done is not None and "failure" not in done:
            return done
        killed = done.get("killed") if done else process.status == -signal.SIGKILL and not process.killed
        if killed and self.facilities.cgroup.oom_kills() > self._oom_kills:
            limit = self.facilities.cgroup.capacity()["memory"] / limits.MIB
            raise Failed(
                "OutOfMemory",
                f"the kernel killed it for lack of memory (the worker has {limit:,.0f} MiB); "
                "raise resources.memory, or set resources.memoryGrowth",
            )
        if done is None:
            raise Failed("Crashed", f"its process {describe_exit(process.status or 0)}")
        raise Failed(**done["failure"])
