"""The loop around the core. It holds no scheduling rule: it only does as told, and reports back."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from towline import encoded, wire
from towline.resources.dispatch import Access
from towline.store import layout
from towline_operator.core import blame, commands, events
from towline_operator.core.config import Config
from towline_operator.core.events import DispatchRef, Key
from towline_operator.core.scheduler import Scheduler
from towline_operator.engine import cache, chores, loading
from towline_operator.engine.chores import persist
from towline_operator.engine.identities import Memo
from towline_operator.engine.platform import Conflict, Forbidden, Records, Rejected, Unavailable, Workers
from towline_operator.engine.tracing import Tracer
from towline_operator.engine.write_metrics import WriteMeter
from towline_operator.store.base import Store, StoreError

log = logging.getLogger(__name__)

_LOADS_AT_ONCE = 8
_BLAME_SECONDS = 10
_MANY_TASKS = 1000
# By default, a large graph is searched for cycles again and again as it is built.
_GC_THRESHOLDS = (20_000, 10, 10)


class Abdicated(Exception):
    """This operator must stop: another has written what it owns."""


class Link(Protocol):
    """A worker's connection."""

    def send(self, messages: list[wire.ToWorker]) -> None: ...


@dataclass(slots=True)
class Known:
    """A Dispatch that exists, finished or not."""

    ref: DispatchRef
    uploads: frozenset[str]
    large: bool = False
    cache_token: str | None = None
    uploaded: asyncio.Event = field(default_factory=asyncio.Event)
    loading: asyncio.Task[None] | None = None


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
        self.writes = {"Node": WriteMeter(), "Dispatch": WriteMeter()}
        self.links: dict[Key, Link] = {}
        self.dispatches: dict[str, Known] = {}
        self.opened = asyncio.Event()
        self.still = asyncio.Lock()  # whoever walks through the core's state holds this
        self.used_cache = False
        self._records, self._workers, self._store = records, workers, store
        self._access, self._notify = access, notify
        self._inbox: list[events.Event] = []
        self._wake = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._recovering: set[str] = set()
        self._memo = Memo()
        self._deleted: list[DispatchRef] = []
        self._load_slots = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._pool_writes: dict[Key, commands.WritePool] = {}
        self._creating: dict[Key, asyncio.Task[None]] = {}
        self._clock_offset = time.time() - time.monotonic()  # so that a step of the wall clock moves no timer

    def submit(self, event: events.Event) -> None:
        if isinstance(event, events.DispatchSeen) and event.dispatch.uid not in self.dispatches:
            uploads = frozenset(event.spec.get("uploads") or ())
            large = "packedTasks" in event.spec or len(event.spec.get("tasks") or ()) > _MANY_TASKS
            self.dispatches[event.dispatch.uid] = Known(
                event.dispatch, uploads, large, event.spec.get("cacheToken")
            )
        elif isinstance(event, events.DispatchDeleted) and (known := self.dispatches.pop(event.uid, None)):
            self._stop_loading(known)
            self._deleted.append(known.ref)
        self._inbox.append(event)
        self._wake.set()

    async def run(self) -> None:
        """Recover, open to workers, and go on until cancelled. A fault in any part ends it."""
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        try:
            async with self._tasks:
                await self._loop()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def close(self, *, for_good: bool = False) -> None:
        """`for_good` if no other engine will take up the runs that are left."""
        if self.tracer:
            last = (
                [*self.core.step(self._now(), self._inbox), *self.core.abandon(self._now())]
                if for_good
                else []
            )
            for command in last:
                if isinstance(command, commands.EmitSpan):
                    self.tracer.emit(command)
            await self.tracer.close()

    async def sweep(self, live_uids: Callable[[], Awaitable[set[str]]], only: Collection[str] = ()) -> None:
        await chores.sweep(self._store, live_uids, only)

    async def _loop(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            happened, self._inbox = self._inbox, []
            try:
                if any(map(self._may_begin_a_large_run, happened)):
                    ordered = await self._step_aside(happened)
                else:
                    ordered = self.core.step(self._now(), happened)
            except Exception as error:
                await self._lay_blame(error)
                raise
            for command in ordered:
                self._carry_out(command)
            while self._deleted:
                self._spawn(self._free(self._deleted.pop()))
            if not self.opened.is_set() and not self._recovering:
                self.submit(events.Recovered())
                self.opened.set()
            timer = loop.call_later(max(0.001, self.core.next_tick - self._now()), self._wake.set)
            await self._wake.wait()
            timer.cancel()

    def _may_begin_a_large_run(self, event: events.Event) -> bool:
        if not isinstance(event, events.DispatchLoaded | events.DispatchWritten):
            return False
        known, run = self.dispatches.get(event.uid), self.core.state.runs.get(event.uid)
        return bool(known and known.large and run and not run.graph)

    async def _step_aside(self, happened: list[events.Event]) -> list[commands.Command]:
        """Building a graph can take seconds, in which the Lease, the probes and the links must be served."""
        links = dict(self.links)
        async with self.still:
            step = asyncio.get_running_loop().run_in_executor(None, self.core.step, self._now(), happened)
            try:
                ordered = await asyncio.shield(step)
            finally:
                await asyncio.wait([step])
        # A worker that has connected again must hear nothing until the core has read its new Hello.
        anew = {worker for worker, link in self.links.items() if link is not links.get(worker)}
        return [each for each in ordered if not (isinstance(each, commands.Send) and each.worker in anew)]

    async def _lay_blame(self, error: Exception) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_BLAME_SECONDS):
                match blame.verdict(self.core.state, error):
                    case commands.WriteDispatch() as write:
                        await self._write_dispatch(write)
                    case commands.DeleteWorker() as delete:
                        await self._delete_worker(delete)

    def _now(self) -> float:
        return self._clock_offset + time.monotonic()

    def _about(self, dispatch: DispatchRef) -> dict[str, str]:
        """The fields of a log line that concerns a Dispatch."""
        run = self.core.state.runs.get(dispatch.uid)
        trace = {"trace_id": run.trace.id} if run else {}
        return {"namespace": dispatch.namespace, "dispatch": dispatch.name} | trace

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work)

    def _report(
        self, subject: DispatchRef | Key, request: str, *, about_worker: bool = False
    ) -> Callable[[str | None], None]:
        return lambda reason: self.submit(events.RequestFailing(subject, request, reason, about_worker))

    def _carry_out(self, command: commands.Command) -> None:
        match command:
            case commands.Send():
                if link := self.links.get(command.worker):
                    link.send(command.messages)
            case commands.WriteNode():
                self._spawn(self._write_node(command))
            case commands.EmitSpan() if self.tracer:
                self.tracer.emit(command)
            case commands.Notice():
                self._notify(command)
            case commands.WriteDispatch():
                self._spawn(self._write_dispatch(command))
            case commands.LoadDispatch() if known := self.dispatches.get(command.dispatch.uid):
                if command.resumed:
                    self._recovering.add(command.dispatch.uid)
                known.loading = self._spawn(self._load(command, known))
            case commands.WritePool():
                if command.pool not in self._pool_writes:
                    self._spawn(self._write_pool(command.pool))
                self._pool_writes[command.pool] = command
            case commands.RequestPool():
                self._spawn(self._provide_pool(command))
            case commands.DeletePool():
                report = self._report(command.pool, "delete it")
                self._spawn(persist(lambda: self._records.delete_pool(command.pool), report))
            case commands.LookUp():
                self._spawn(self._look_up(command))
            case commands.CreateChild():
                self._spawn(self._create_child(command))
            case commands.CancelDispatch():
                report = self._report(command.dispatch, f"cancel {command.dispatch.name}")
                self._spawn(persist(lambda: self._records.cancel_dispatch(command.dispatch), report))
            case commands.DeleteDispatch():
                report = self._report(command.dispatch, f"delete {command.dispatch.name}")
                self._spawn(persist(lambda: self._records.delete_dispatch(command.dispatch), report))
            case commands.ListApplied():
                self._spawn(self._list_applied(command))
            case commands.RefuseNode():
                report = self._report(command.dispatch, f"refuse the Node {command.node.name}")
                self._spawn(persist(lambda: self._records.refuse_node(command), report))
            case commands.ArchiveDispatch():
                self._spawn(self._archive(command))
            case commands.CreateWorker():
                self._creating[command.worker] = self._spawn(self._create_worker(command))
            case commands.DeleteWorker():
                self._spawn(self._delete_worker(command))
            case commands.ProtectWorker():
                report = self._report(command.worker, "annotate its pod", about_worker=True)
                self._spawn(persist(lambda: self._workers.protect(command), report))
            case commands.Abdicate():
                raise Abdicated(command.reason)

    async def _load(self, load: commands.LoadDispatch, known: Known) -> None:
        uid, report = load.dispatch.uid, self._report(load.dispatch, f"load {load.dispatch.name}")

        def opened_without_it() -> None:  # no worker holds anything of a Dispatch that has not begun
            self._recovering.discard(uid)

        try:
            retried = await persist(lambda: loading.find_retried(self._records, self._store, load), report)
            await persist(
                lambda: loading.wait_for_uploads(self._store, load, known.uploaded, opened_without_it), report
            )
            async with self._load_slots:
                loaded = await persist(
                    lambda: loading.read(self._records, self._store, load, retried), report
                )
        except Rejected as error:
            loaded = events.DispatchLoaded(uid, error=str(error))
        self.submit(loaded)
        self._recovering.discard(uid)
        known.loading = None

    def _stop_loading(self, known: Known) -> None:
        self._memo.forget(known.ref.uid)
        if known.loading:
            known.loading.cancel()
            self._recovering.discard(known.ref.uid)

    async def _free(self, dispatch: DispatchRef) -> None:
        await persist(lambda: self._store.delete(layout.prefix(dispatch.namespace, dispatch.uid)))

    async def _store_objects(self, dispatch: DispatchRef, objects: list[bytes]) -> None:
        for data in objects if dispatch.uid in self.dispatches else ():
            await self._store.put(loading.object_key(dispatch, encoded.digest_of(data)), data)

    async def _write_node(self, write: commands.WriteNode) -> None:
        uid = write.dispatch.uid
        try:
            await self._store_objects(write.dispatch, write.objects)
            for entry in write.cached:
                await cache.remember(self._store, write.dispatch, entry, self._memo)
            version = await self.writes["Node"].timed(self._records.write_node(write))
            self.submit(events.NodeWritten(uid, write.node_id, version))
        except Conflict as conflict:
            self.submit(events.NodeConflict(uid, write.node_id, conflict.found))
        except (StoreError, Unavailable) as error:
            log.warning(
                "Task %r of %s was not recorded: %s",
                write.task,
                write.dispatch.name,
                error,
                extra=self._about(write.dispatch),
            )
            self.submit(events.WriteFailed(uid, write.node_id, str(error)))

    async def _write_dispatch(self, write: commands.WriteDispatch) -> None:
        dispatch = write.dispatch
        try:
            await self._store_objects(dispatch, write.objects)
            status = write.status.model_copy(update={"access": self._access(dispatch)})
            await self.writes["Dispatch"].timed(self._records.write_dispatch(dispatch, status))
        except (StoreError, Unavailable) as error:
            log.warning(
                "The status of %s was not written: %s", dispatch.name, error, extra=self._about(dispatch)
            )
            self.submit(events.WriteFailed(dispatch.uid, None, str(error)))
            return
        self.submit(events.DispatchWritten(dispatch.uid))
        if status.phase.terminal and (known := self.dispatches.get(dispatch.uid)):
            log.info(
                "Dispatch %s/%s: %s",
                dispatch.namespace,
                dispatch.name,
                status.phase,
                extra=self._about(dispatch),
            )
            self._stop_loading(known)

    async def _write_pool(self, pool: Key) -> None:
        """One write of a pool at a time, always of its latest status."""
        written = None
        while (latest := self._pool_writes[pool]) is not written:
            report = self._report(pool, "write its status")
            await persist(lambda: self._records.write_pool(self._pool_writes[pool]), report)
            written = latest
        del self._pool_writes[pool]

    async def _provide_pool(self, request: commands.RequestPool) -> None:
        try:
            await self._records.provide_pool(request)
        except Unavailable as error:  # the core asks again
            log.warning("WorkerPool %s/%s was not created: %s", *request.pool, error)
            self._report(request.pool, "create it")(str(error))
        else:
            self._report(request.pool, "create it")(None)

    async def _look_up(self, command: commands.LookUp) -> None:
        self.used_cache |= command.since is not None
        async with self._load_slots:
            finding = await persist(
                lambda: cache.look_up(self._store, command, self._memo),
                self._report(command.dispatch, "read the cache"),
            )
        self.submit(events.LookedUp(command.dispatch.uid, command.node_id, command.index, finding))

    async def _create_child(self, create: commands.CreateChild) -> None:
        uid = create.parent.uid
        try:
            if uid in self.dispatches:
                await chores.create_child(self._records, self._store, create)
        except Rejected as error:
            self.submit(events.ChildRefused(uid, create.name, str(error)))
        except Forbidden as error:
            self.submit(events.ChildRefused(uid, create.name, str(error), "forbidden"))
        except (StoreError, Unavailable) as error:
            self.submit(events.ChildRefused(uid, create.name, str(error), "unavailable"))

    async def _list_applied(self, command: commands.ListApplied) -> None:
        report = self._report(command.dispatch, "list the Nodes that were applied")
        for node in await persist(lambda: self._records.read_applied(command.dispatch), report):
            self.submit(node)
        self.submit(events.AppliedListed(command.dispatch.uid, command.closing))

    async def _archive(self, command: commands.ArchiveDispatch) -> None:
        try:
            await chores.archive_nodes(
                self._records, self._store, command, self._report(command.dispatch, "archive its Nodes")
            )
        except Rejected as error:
            log.warning("%s is not archived: %s", command.dispatch.name, error)
        self.submit(events.Archived(command.dispatch.uid))

    async def _create_worker(self, create: commands.CreateWorker) -> None:
        try:
            await self._workers.create(create)
        except Unavailable as error:
            self.submit(events.WorkerEnded(create.worker, str(error)))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            self.submit(events.WorkerEnded(create.worker, f"the pool's template cannot be used: {error!r}"))
        finally:
            del self._creating[create.worker]

    async def _delete_worker(self, delete: commands.DeleteWorker) -> None:
        if creating := self._creating.get(delete.worker):
            await creating
        report = self._report(delete.worker, "delete its pod", about_worker=True)
        await persist(lambda: self._workers.delete(delete), report)
