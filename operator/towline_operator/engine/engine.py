"""The loop around the core: it passes events in and executes the commands. It has no scheduling rules."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from towline.protocol import wire
from towline.resources.dispatch import Access
from towline.store import layout
from towline_operator.core.model import commands, events, faults
from towline_operator.core.model.config import Config
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.core.scheduler import Scheduler
from towline_operator.engine import archiving, cache, children, loading, sweeping, template_loading
from towline_operator.engine.garbage import Collector
from towline_operator.engine.input_digests import DigestMemo
from towline_operator.engine.open_items import Feed
from towline_operator.engine.platform import Forbidden, Records, Rejected, Unavailable, Workers
from towline_operator.engine.pool_requests import PoolRequests
from towline_operator.engine.retries import reporter, retry_forever
from towline_operator.engine.status_writer import StatusWriter
from towline_operator.engine.template_catalog import TemplateCatalog
from towline_operator.engine.tracing import Tracer
from towline_operator.store.base import Store, StoreError

log = logging.getLogger(__name__)

_LOADS_AT_ONCE = 8
_BLAME_SECONDS = 10
_COMPILES_AT_ONCE = 4
_MAY_BUILD = (events.DispatchLoaded, events.DispatchWritten)
_MANY_NODES = 10_000
_COUNT_SECONDS = 1.0
# A write or a message takes several turns of the event loop, and should not wait for a long step in each.
_LONG_STEP_SECONDS, _YIELD_SECONDS = 0.01, 0.001
# After each system call, the event loop waits this long for a thread that is compiling a graph.
_SWITCH_SECONDS = 0.0005


class SteppedDown(Exception):
    """This operator must stop, because another operator has written to an object that this one manages."""


class Sender(Protocol):
    """The sending end of a worker's connection."""

    def send(self, messages: list[wire.Outgoing]) -> None: ...


@dataclass(slots=True)
class TrackedDispatch:
    """A Dispatch that exists, finished or not."""

    ref: DispatchRef
    uploads: frozenset[str]
    cache_token: str | None = None
    uploaded: asyncio.Event = field(default_factory=asyncio.Event)
    loading: asyncio.Task[None] | None = None
    client_token: str | None = None
    client_seen_at: float = 0.0
    feeds: dict[str, Feed] = field(default_factory=dict)  # of its open forEaches, by task

    def feed(self, task: str) -> Feed:
        if task not in self.feeds:
            self.feeds[task] = Feed()
        return self.feeds[task]


def _mark_fault(uid: str, task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        faults.mark(error, uid)


class Engine:
    def __init__(
        self,
        records: Records,
        workers: Workers,
        store: Store,
        *,
        epoch: int,
        access: Callable[[DispatchRef], Access],
        tracer: Tracer | None = None,
        notify: Callable[[commands.Notice], None] = lambda _: None,
        config: Config | None = None,
    ) -> None:
        self.epoch = epoch
        config = config or Config(epoch)
        self.core = Scheduler(tracer.configure(config) if tracer else config)
        self.tracer = tracer
        self.links: dict[Key, Sender] = {}
        self.dispatches: dict[str, TrackedDispatch] = {}
        self.accepting_workers = asyncio.Event()
        self.state_lock = asyncio.Lock()  # hold this to query the core, which may be stepping in a thread
        self.used_cache = False
        self._records, self._store, self._notify = records, store, notify
        self._inbox: list[events.Event] = []
        self._wake = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._recovering: set[str] = set()
        self._memo = DigestMemo()
        self._deleted: list[DispatchRef] = []
        self._load_slots = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._compile_slots, self._compiling = asyncio.Semaphore(_COMPILES_AT_ONCE), 0
        self._collector = Collector()
        self._pools = PoolRequests(records, workers, self._tasks, self.submit)
        self.templates = TemplateCatalog(records, store, access)
        self.writer = StatusWriter(
            records,
            store,
            self._memo,
            live_uids=self.dispatches,
            submit=self.submit,
            access=access,
            log_fields=self._log_fields,
        )
        # A fixed offset, so that an adjustment of the system clock does not move any timer.
        self._clock_offset = time.time() - time.monotonic()

    def submit(self, event: events.Event) -> None:
        """Queue an event for the core's next step."""
        if isinstance(event, events.DispatchSeen) and event.dispatch.uid not in self.dispatches:
            uploads = frozenset(event.spec.get("uploads") or ())
            self.dispatches[event.dispatch.uid] = TrackedDispatch(
                event.dispatch, uploads, event.spec.get("cacheToken")
            )
        elif isinstance(event, events.DispatchDeleted) and (tracked := self.dispatches.pop(event.uid, None)):
            self._stop_loading(tracked)
            self._deleted.append(tracked.ref)
        if isinstance(event, events.DispatchSeen):
            self.dispatches[event.dispatch.uid].client_token = event.spec.get("clientToken")
        self._inbox.append(event)
        self._wake.set()

    async def run(self) -> None:
        """Load the running Dispatches, accept workers, and run until cancelled. Any exception ends it."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            with self._collector:
                async with self._tasks:
                    self._spawn(self.templates.run())
                    await self._loop()
        except ExceptionGroup as group:
            await self._record_fault(group.exceptions[0])
            raise group.exceptions[0] from None

    async def close(self, *, final: bool = False) -> None:
        """Flush the spans.

        With `final`, no engine will resume the unfinished runs, so their spans end too.
        """
        if self.tracer:
            last = (
                [*self.core.step(self._now(), self._inbox), *self.core.abandon(self._now())] if final else []
            )
            for command in last:
                if isinstance(command, commands.EmitSpan):
                    self.tracer.emit(command)
            await self.tracer.close()

    async def sweep(self, live_uids: Callable[[], Awaitable[set[str]]], only: Collection[str] = ()) -> None:
        await sweeping.sweep(self._store, live_uids, only)

    async def _loop(self) -> None:
        loop, counted_at = asyncio.get_running_loop(), self._now()
        while True:
            self._wake.clear()
            pending, self._inbox, began = self._inbox, [], self._now()
            if self.core.is_recovering and any(isinstance(each, _MAY_BUILD) for each in pending):
                issued = await self._step_in_thread(pending)
            else:
                issued = self.core.step(began, pending)
            for command in issued:
                self._execute(command)
            while self._deleted:
                self._spawn(self._delete_data(self._deleted.pop()))
            if not self.accepting_workers.is_set() and not self._recovering:
                self.submit(events.Recovered())
                self.accepting_workers.set()
            now = self._now()
            if now >= counted_at + _COUNT_SECONDS:
                counted_at = now
                self._collector.update(is_large=bool(self._compiling) or self.core.node_count() > _MANY_NODES)
            if now - began > _LONG_STEP_SECONDS:
                await asyncio.sleep(_YIELD_SECONDS)
            pause = self.core.next_step - self._now()
            timer = loop.call_later(max(0.001, pause) if pause > 0 else 0, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    async def _step_in_thread(self, pending: list[events.Event]) -> list[commands.Command]:
        """Step the core in a thread.

        Restoring a graph can take seconds, during which the event loop must still renew the Lease and answer
        probes.
        """
        links = dict(self.links)
        async with self.state_lock:
            step = asyncio.get_running_loop().run_in_executor(None, self.core.step, self._now(), pending)
            try:
                issued = await asyncio.shield(step)
            finally:
                await asyncio.wait([step])
        # Drop messages for workers that reconnected meanwhile: the core has not read their new Hello yet.
        reconnected = {worker for worker, link in self.links.items() if link is not links.get(worker)}
        return [
            each for each in issued if not (isinstance(each, commands.Send) and each.worker in reconnected)
        ]

    async def _record_fault(self, error: Exception) -> None:
        """Before the operator exits, act against the Dispatch or worker whose work has raised."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_BLAME_SECONDS):
                match self.core.blame(error):
                    case commands.WriteDispatch() as write:
                        await self._write_dispatch(write)
                    case commands.DeleteWorker() as delete:
                        await self._pools.delete_worker(delete)

    def _now(self) -> float:
        return self._clock_offset + time.monotonic()

    def _log_fields(self, dispatch: DispatchRef) -> dict[str, str]:
        """The fields of a log line that concerns a Dispatch."""
        trace = {"trace_id": trace_id} if (trace_id := self.core.trace_id(dispatch.uid)) else {}
        return {"namespace": dispatch.namespace, "dispatch": dispatch.name} | trace

    def _spawn(self, work: Coroutine[Any, Any, None], about: DispatchRef | None = None) -> asyncio.Task[None]:
        """If the work raises, the fault counts against the Dispatch that it is `about`."""
        task = self._tasks.create_task(work)
        if about:
            task.add_done_callback(partial(_mark_fault, about.uid))
        return task

    def _execute(self, command: commands.Command) -> None:
        match command:
            case commands.Send():
                if link := self.links.get(command.worker):
                    link.send(command.messages)
            case commands.WriteNode():
                self._spawn(self.writer.write_node(command), command.dispatch)
            case commands.ItemsRecorded() if tracked := self.dispatches.get(command.uid):
                tracked.feed(command.task).add(command)
            case commands.EmitSpan() if self.tracer:
                self.tracer.emit(command)
            case commands.Notice():
                self._notify(command)
            case commands.WriteDispatch():
                self._spawn(self._write_dispatch(command))
            case commands.LoadDispatch() if tracked := self.dispatches.get(command.dispatch.uid):
                if command.resumed:
                    self._recovering.add(command.dispatch.uid)
                tracked.loading = self._spawn(self._load(command, tracked), command.dispatch)
            case commands.CompileGraph():
                self._spawn(self._compile(command))
            case commands.WritePool():
                self._pools.write_pool(command)
            case commands.RequestPool():
                self._spawn(self._pools.provide_pool(command))
            case commands.DeletePool():
                self._spawn(self._pools.delete_pool(command.pool))
            case commands.LookUp():
                self._spawn(self._look_up(command), command.dispatch)
            case commands.CreateChild():
                self._spawn(self._create_child(command), command.parent)
            case commands.CancelDispatch():
                report = reporter(self.submit, command.dispatch, f"cancel {command.dispatch.name}")
                self._spawn(retry_forever(lambda: self._records.cancel_dispatch(command.dispatch), report))
            case commands.DeleteDispatch():
                report = reporter(self.submit, command.dispatch, f"delete {command.dispatch.name}")
                self._spawn(retry_forever(lambda: self._records.delete_dispatch(command.dispatch), report))
            case commands.ListApplied():
                self._spawn(self._list_applied(command), command.dispatch)
            case commands.RefuseNode():
                report = reporter(self.submit, command.dispatch, f"refuse the Node {command.node.name}")
                self._spawn(retry_forever(lambda: self._records.refuse_node(command), report))
            case commands.ArchiveDispatch():
                self._spawn(self._archive(command))
            case commands.CreateWorker():
                self._pools.create_worker(command)
            case commands.DeleteWorker():
                self._spawn(self._pools.delete_worker(command))
            case commands.ProtectWorker():
                self._spawn(self._pools.protect_worker(command))
            case commands.StepDown():
                raise SteppedDown(command.reason)

    async def _load(self, load: commands.LoadDispatch, tracked: TrackedDispatch) -> None:
        uid, report = load.dispatch.uid, reporter(self.submit, load.dispatch, f"load {load.dispatch.name}")

        def stop_blocking_recovery() -> None:  # workers hold nothing of a Dispatch that has not begun
            self._recovering.discard(uid)

        def hold(reason: str) -> None:
            stop_blocking_recovery()
            self.submit(events.DispatchHeld(uid, reason))

        try:
            retried = await retry_forever(
                lambda: loading.find_retried(self._records, self._store, load), report
            )
            await retry_forever(
                lambda: loading.wait_for_uploads(self._store, load, tracked.uploaded, stop_blocking_recovery),
                report,
            )
            async with self._load_slots:
                loaded = await retry_forever(
                    lambda: loading.read(self._records, self._store, load, retried), report
                )
            add = partial(template_loading.add_templates, self._records, self._store, load, retried, loaded)
            await self.templates.once_there(partial(retry_forever, add, report), hold)
        except Rejected as error:
            loaded = events.DispatchLoaded(uid, error=str(error))
        self.submit(loaded)
        self._recovering.discard(uid)
        tracked.loading = None

    async def _compile(self, command: commands.CompileGraph) -> None:
        self._compiling += 1
        self._collector.update(is_large=True)
        async with self._compile_slots:
            result = await asyncio.to_thread(command.compile)
        self._compiling -= 1
        self.submit(events.GraphCompiled(command.uid, result))

    def _stop_loading(self, tracked: TrackedDispatch) -> None:
        self._memo.forget(tracked.ref.uid)
        tracked.feeds.clear()
        if tracked.loading:
            tracked.loading.cancel()
            self._recovering.discard(tracked.ref.uid)

    async def _delete_data(self, dispatch: DispatchRef) -> None:
        await retry_forever(lambda: self._store.delete(layout.prefix(dispatch.namespace, dispatch.uid)))

    async def _write_dispatch(self, write: commands.WriteDispatch) -> None:
        dispatch, phase = write.dispatch, write.status.phase
        is_written = await self.writer.write_dispatch(write)
        if is_written and phase.terminal and (tracked := self.dispatches.get(dispatch.uid)):
            log.info(
                "Dispatch %s/%s: %s",
                dispatch.namespace,
                dispatch.name,
                phase,
                extra=self._log_fields(dispatch),
            )
            self._stop_loading(tracked)

    async def _look_up(self, command: commands.LookUp) -> None:
        self.used_cache |= command.since is not None
        async with self._load_slots:
            finding = await retry_forever(
                lambda: cache.look_up(self._store, command, self._memo),
                reporter(self.submit, command.dispatch, "read the cache"),
            )
        self.submit(events.LookedUp(command.dispatch.uid, command.node_id, command.index, finding))

    async def _create_child(self, create: commands.CreateChild) -> None:
        uid = create.parent.uid
        try:
            if uid in self.dispatches:
                await children.create_child(self._records, self._store, create)
        except Rejected as error:
            self.submit(events.ChildRefused(uid, create.name, str(error)))
        except Forbidden as error:
            self.submit(events.ChildRefused(uid, create.name, str(error), "forbidden"))
        except (StoreError, Unavailable) as error:
            self.submit(events.ChildRefused(uid, create.name, str(error), "unavailable"))

    async def _list_applied(self, command: commands.ListApplied) -> None:
        report = reporter(self.submit, command.dispatch, "list the Nodes that were applied")
        for node in await retry_forever(lambda: self._records.read_applied(command.dispatch), report):
            self.submit(node)
        self.submit(events.AppliedListed(command.dispatch.uid, command.closing))

    async def _archive(self, command: commands.ArchiveDispatch) -> None:
        try:
            await archiving.archive_nodes(
                self._records,
                self._store,
                command,
                reporter(self.submit, command.dispatch, "archive its Nodes"),
            )
        except Rejected as error:
            log.warning("%s is not archived: %s", command.dispatch.name, error)
        except Exception:  # a finished Dispatch cannot be failed, so it would stop each later operator too
            log.exception("%s is not archived", command.dispatch.name)
        self.submit(events.Archived(command.dispatch.uid))
