"""The base of attempts, batches, setups and probes: all work that needs a runner process."""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from towline.executors.command import describe_exit
from towline.protocol import limits, wire
from towline_worker.execution.counters import Counters
from towline_worker.link import Link
from towline_worker.processes import environments
from towline_worker.processes.cgroup import Cgroup
from towline_worker.processes.manager import ProcessManager
from towline_worker.processes.owners import Owner
from towline_worker.processes.process import Process
from towline_worker.processes.span_export import SpanExport
from towline_worker.runner.protocol import Done, Order, Report
from towline_worker.settings import Settings
from towline_worker.storage.bundles import BadBundle, Bundles
from towline_worker.storage.cache import Cache, CachedFile
from towline_worker.storage.logs import Logs
from towline_worker.storage.sources import Sources
from towline_worker.storage.store import TransferRejected, transfer_concurrently


@dataclass(slots=True)
class Components:
    """The long-lived parts of the worker, which all activities share."""

    settings: Settings
    directory: Path
    session: aiohttp.ClientSession
    outside_session: aiohttp.ClientSession  # for buckets and users' URLs
    link: Link
    processes: ProcessManager
    cache: Cache
    sources: Sources
    bundles: Bundles
    logs: Logs
    counters: Counters
    cgroup: Cgroup
    spans: SpanExport
    pool: Owner | None = None
    memory_guard: asyncio.Task[None] | None = None


class ActivityFailed(Exception):
    """Carries the failure that is reported to the operator."""

    def __init__(
        self,
        reason: str,
        message: str,
        traceback: str | None = None,
        exception: str | None = None,
        item: str | None = None,
    ):
        self.failure = wire.Failure(reason, limits.head(message), traceback, exception, item=item)


class Activity:
    """Acquires a runner process, runs the setup steps that it lacks, and answers its requests."""

    def __init__(self, components: Components, owner: Owner) -> None:
        self.components = components
        self.owner = owner
        self.devices: tuple[str, ...] = ()
        self.environment = environments.NONE  # the `env` that its process must have
        self.secrets: dict[str, str] = {}  # the values of the Secrets that its `env` names
        self.process: Process | None = None
        self.shared = False  # whether another task ran on the worker at the same time
        self._pins: set[str] = set()
        self._mappable: dict[str, CachedFile] = {}  # the large objects that its process has been given
        self._oom_kills = 0

    def write(self, output: bytes) -> None:
        """Receive output of the process."""
        raise NotImplementedError

    def stalled(self, reason: str | None) -> None:
        """Receive the reason why a transfer is waiting, or None when it has resumed."""
        raise NotImplementedError

    async def answer(self, question: Report) -> Any:
        """Serve the process's request for a counter value or a stored object."""
        if "count" in question:
            assert self.process and self.process.owner
            return await self.components.counters.next(self.process.owner, *question["count"])
        digest, cache = question["fetch"], self.components.cache
        try:
            path = await cache.fetch(self.owner.id, digest, self._pins, self.stalled)
        except TransferRejected as error:
            raise TransferRejected(f"the object {digest[:64]} cannot be fetched: {error}") from None
        if (entry := cache.entry(digest)).size >= limits.MAPPED_BYTES:
            self._mappable.setdefault(digest, entry)
        return str(path)

    async def prefetch(self, digests: list[str]) -> None:
        async def fetch(digest: str) -> None:
            with suppress(TransferRejected):  # the process gets the error when it asks for that object
                await self.components.cache.fetch(self.owner.id, digest, self._pins, lambda _: None)

        await transfer_concurrently(fetch, digests)

    def acquire_process(self, *, fresh: bool = False) -> Process:
        """Get a process that suits this activity; with `fresh`, one that has never run a task."""
        pool = self.components.pool
        # A process that ran only the pool's setup steps can go on to serve any Dispatch.
        key = pool.sharing_key if pool else None, None if self.owner is pool else self.owner.sharing_key
        self._oom_kills = self.components.cgroup.recent_oom_kills()
        try:
            self.process = self.components.processes.acquire(key, self.devices, self.environment, fresh=fresh)
        except OSError as error:
            raise ActivityFailed("Crashed", f"the worker could not start a process: {error}") from None
        self.process.client = self
        return self.process

    def release_process(self, *, reusable: bool) -> None:
        """Return the process for reuse, or kill it."""
        if process := self.process:
            self.process = None
            processes = self.components.processes
            (processes.release if reusable else processes.retire)(process)

    def unpin(self) -> None:
        """Allow the cache to evict the objects that this activity has used."""
        if self._pins:
            self.components.cache.release(self._pins)

    async def set_up(self, process: Process, *owners: Owner | None) -> None:
        """Run the owners' `process` setup steps, unless this process has run them already."""
        for owner in owners:
            if owner and owner.process_steps and owner not in process.set_up_for:
                await self.run_steps(process, owner, owner.process_steps)
                process.set_up_for.append(owner)

    async def run_steps(self, process: Process, owner: Owner, steps: list[wire.Invocation]) -> bool:
        """Run setup steps in `process`, and return whether they left background processes running."""
        done: Done = {}
        for step in steps:
            order = await self.begin_order(process, owner)
            order["directory"], order["steps"] = str(self.setup_directory(owner)), [step]
            try:
                # The reply is shielded, so that a caller that stops this activity can still wait for it.
                done = self.check(process, await asyncio.shield(process.ask(order)))
            except ActivityFailed as failed:
                failure = failed.failure
                failure.reason = failure.reason if failure.reason == "OutOfMemory" else "SetupFailed"
                name = repr(step.call) if step.call else f"command {limits.head(step.command or '', 80)}"
                failure.message = limits.head(f"the setup step {name} failed: {failure.message}")
                raise
        return done.get("has_children", False)

    def setup_directory(self, owner: Owner) -> Path:
        return self.components.directory / "setup" / owner.token

    async def begin_order(self, process: Process, owner: Owner) -> Order:
        """Start an order with the context that the process lacks.

        The caller must send it, because the process is from here on assumed to have that context.
        """
        order: Order = {}
        if process.owner is owner:
            return order
        settings, code = self.components.settings, owner.code
        try:
            directory = await self.components.bundles.directory(owner.id, code, self.stalled)
        except BadBundle as error:
            raise ActivityFailed("CodeError", str(error)) from None
        if settings.devices and process.owner is None:
            order["devices"] = ",".join(process.devices)
        if process.environment and process.owner is None:  # before any setup step can import a module
            order["environment"], order["secrets"] = process.environment, self.secrets
        order["owner"] = {
            "dispatch": owner.id or None,
            "trace": owner.trace,
            "sampled": owner.sampled,
            "tracing": self.components.spans.tracing,
            "name": owner.name,
            "namespace": owner.namespace,
            "scheduled_time": owner.scheduled_time,
            "worker": settings.worker,
            "host": settings.host,
            "local_store": settings.watch_stdin,
            "parameters": owner.parameters,
            "code": {
                "id": code.id,
                "source": code.source,
                "directory": directory,
                "functions": code.functions,
                "problem": self.components.processes.python.problem,
            },
        }
        process.owner, process.served = owner, None
        return order

    def check(self, process: Process, done: Done | None) -> Done:
        """Return a successful reply. Raise `ActivityFailed` for a failure, or for None: the process died."""
        if done is not None and "failure" not in done:
            return done
        killed = done.get("killed") if done else process.status == -signal.SIGKILL and not process.killed
        if process.out_of_memory or (killed and self.components.cgroup.oom_kills() > self._oom_kills):
            if limit := self.components.cgroup.memory_limit():
                why = f"(the worker's limit is {limit / limits.MIB:,.0f} MiB); raise resources.memory"
                why += ", or set resources.memoryGrowth"
            else:
                why = (
                    "on its host; the worker has no memory limit, so raise the memory that its pool requests"
                )
            raise ActivityFailed("OutOfMemory", f"it was killed for lack of memory {why}")
        if done is None:
            raise ActivityFailed("Crashed", f"its process {describe_exit(process.status or 0)}")
        raise ActivityFailed(**done["failure"])
