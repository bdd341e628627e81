"""Runs a Dispatch from `TOWLINE_HOME`, and its children, to the end, and perhaps later ones of its client."""

import asyncio
import fcntl
import os
import secrets
import shutil
import signal
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from aiohttp import web

from towline.data import encoded
from towline.local.home import ENGINE_STOPPED, WRITE_ADVICE, Home
from towline.protocol import limits, names
from towline.resources.dispatch import Access, DispatchPhase, DispatchStatus
from towline.resources.node import Error
from towline.store import layout
from towline_operator.core.model import events
from towline_operator.core.model.commands import RequestPool
from towline_operator.core.model.config import Config
from towline_operator.engine import cache, tracing
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Unavailable
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.app import make_app
from towline_operator.local import pools
from towline_operator.local.outage import WatchedStore
from towline_operator.local.prefork import PreforkedWorker
from towline_operator.local.records import LocalRecords
from towline_operator.local.workers import GPUS, HOST, LocalWorkers
from towline_operator.store.base import Store, StoreError

# SQLite commits thousands of rows at once, so writes need far less throttling than on a cluster.
_CONFIG = Config(
    epoch=1, node_writes=4096, status_interval=0.1, early_delay=0.2, early_rate=500, worker_startup=0.5
)
_POLL_SECONDS = 0.1
_UNUSED_SECONDS = 60.0


class LocalShell:
    def __init__(
        self,
        home: Home,
        uid: str,
        sizing: pools.Sizing,
        store: Store | None = None,
        preforked: PreforkedWorker | None = None,
        ready: int | None = None,
    ) -> None:
        """With `ready`, a pipe, it writes a byte there if it stays after a run, and reads the next UID."""
        self._ready, self._next_runs = ready, asyncio.Queue[str]()
        self._has_plain_pools, self._is_left_waiting = True, False
        self._directory = home.engine_directory(uid)
        self._home, self._uid, self._sizing = home, uid, sizing
        self._spec, self._pools = home.spec(uid)
        self._socket = socket.create_server(("127.0.0.1", 0))
        url, keys = f"http://127.0.0.1:{self._socket.getsockname()[1]}", AccessKeys(secrets.token_bytes(32))
        self.records = LocalRecords(home, self._report, self._provide_pool)
        self._store = store or WatchedStore(home.store, self.records.outage)
        self._workers = LocalWorkers(
            self._directory / "workers", url, self._report, preforked, reused=ready is not None
        )
        self.engine = Engine(
            self.records,
            self._workers,
            self._store,
            epoch=_CONFIG.epoch,
            access=lambda ref: Access(url=url + layout.route(ref.namespace, ref.uid), key=keys.key_for(ref)),
            tracer=tracing.from_environment(),
            config=replace(
                _CONFIG, wait_for_minimum=sizing.workers is not None, pod_gpus=len(GPUS), sees_files=True
            ),
        )
        self.engine.templates.poll_seconds = 1.0  # nothing watches the local templates
        app = make_app(self.engine, self._store, self._workers.authenticate, keys)
        self._server = web.AppRunner(app, access_log=None)
        self._cancelled = self._terminated = self._orphaned = False
        self._concurrency_lock: IO[bytes] | None = None

    def _report(self, event: events.Event) -> None:
        self.engine.submit(event)

    async def run(self) -> bool:
        """False if the run was given up, because its records or its data cannot be written."""
        self._watch_signals_and_stdin()
        try:
            await self._run()
            reason = None if self.engine.core.is_finished(self._uid) else self.records.outage.reason
        except sqlite3.Error as error:
            reason = f"the database in {self._home.path} cannot be written ({error})"
        if reason:
            message = limits.head(f"{reason}; {WRITE_ADVICE}")
            with suppress(OSError):
                self._home.write_stop_reason(self._uid, message)
            with suppress(sqlite3.Error):
                self._end_unfinished(Error(reason=ENGINE_STOPPED, message=message))
        return not reason

    async def _run(self) -> None:
        if not await self._acquire_concurrency_lock():
            return
        await self.serve(self._follow_runs)
        if self._is_left_waiting:  # its client has gone, and no run links to its directory
            shutil.rmtree(self._directory, ignore_errors=True)
        elif self._terminated:
            self._end_unfinished()
        else:
            await self._sweep_cache()

    async def _follow_runs(self) -> None:
        await self._watch()
        while self._ready is not None and self._can_stay():
            self._workers.end_used_processes()
            await self._sweep_cache()
            with suppress(BrokenPipeError):
                os.write(self._ready, b"\n")
            if not (uid := await self._next_runs.get()):
                self._is_left_waiting = True
                return
            self._uid = uid
            await self._watch()

    def _can_stay(self) -> bool:
        """Only an exit flushes the spans, and only plain pools suit any next run."""
        is_stopping = self._cancelled or self._terminated or self.records.outage.reason
        return self._has_plain_pools and not (is_stopping or self.engine.tracer)

    async def _sweep_cache(self) -> None:
        if self.engine.used_cache:
            self.engine.used_cache = False
            with suppress(StoreError):
                await cache.sweep(self._store, layout.LOCAL_NAMESPACE)

    async def serve(self, during: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Keep the engine and its workers up while `during` runs."""
        self._report_hosts_and_pools()
        await self._server.setup()
        await web.SockSite(self._server, self._socket).start()
        tasks = [asyncio.create_task(self.engine.run()), asyncio.create_task(during())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await asyncio.gather(self._workers.close(), self.engine.close(final=True))
            await self._server.cleanup()

    async def _acquire_concurrency_lock(self) -> bool:
        """Wait for the file lock of the run's `concurrencyKey`.

        Returns False if the run is cancelled first.
        """
        if not (key := self._spec.get("concurrencyKey")):
            return True
        (self._home.path / "turns").mkdir(exist_ok=True)
        self._concurrency_lock = (self._home.path / "turns" / encoded.digest_of(str(key).encode())).open("wb")
        has_waited = False
        while not (self._cancelled or self._terminated or self._home.spec(self._uid)[0].get("cancel")):
            with suppress(BlockingIOError):
                fcntl.flock(self._concurrency_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            if not has_waited:
                has_waited, message = True, "waiting for another run with the same concurrencyKey"
                self._home.write_status(self._uid, DispatchStatus(message=message).to_json())
            await asyncio.sleep(_POLL_SECONDS)
        self._end_unfinished()
        return False

    def _end_unfinished(self, error: Error | None = None) -> None:
        for uid in self._home.with_descendants(self._uid):
            for found in self._home.dispatches(uid=uid):
                status = DispatchStatus.model_validate(found["status"] or {})
                if not status.phase.terminal:
                    status.phase, status.message, status.conditions = DispatchPhase.CANCELLED, None, []
                    if error:
                        status.phase, status.message, status.error = (
                            DispatchPhase.FAILED,
                            error.message,
                            error,
                        )
                        status.finished_at = time.time()
                    self._home.write_status(uid, status.to_json())

    def _report_hosts_and_pools(self) -> None:
        self._report(events.HostsSeen({HOST: {"kubernetes.io/hostname": HOST}}))
        for pool in self._pools:
            key = events.Key(layout.LOCAL_NAMESPACE, pool["metadata"]["name"])
            self._report(events.PoolSeen(key, self._sizing.apply(pool.get("spec") or {})))

    def _provide_pool(self, request: RequestPool) -> None:
        if request.private:
            self._has_plain_pools = False
            self._report(events.PoolSeen(request.pool, self._sizing.apply(request.private[1])))
        elif (tasks := self.engine.core.tasks_in(request.pool)) is not None:
            spec = pools.implied(tasks, self._sizing)
            self._has_plain_pools &= spec == pools.implied([], self._sizing)
            self._report(events.PoolSeen(request.pool, spec, implied=True))

    def _watch_signals_and_stdin(self) -> None:
        def cancel() -> None:
            self._cancelled = True
            self._next_runs.put_nowait("")

        def terminate() -> None:
            self._terminated = True
            self._next_runs.put_nowait("")

        def cancel_when_stdin_closes() -> None:
            while line := os.read(sys.stdin.fileno(), 4096):
                loop.call_soon_threadsafe(self._next_runs.put_nowait, line.decode().strip())
            if names.EXECUTOR_LABEL in labels:  # a program that is started again attaches to the run
                self._orphaned = True
            else:
                loop.call_soon_threadsafe(cancel)

        labels = self._home.dispatches(uid=self._uid)[0]["metadata"].get("labels", {})
        loop = asyncio.get_running_loop()
        for number, handler in (
            (signal.SIGINT, cancel),
            (signal.SIGHUP, cancel),
            (signal.SIGTERM, terminate),
        ):
            loop.add_signal_handler(number, handler)
        threading.Thread(target=cancel_when_stdin_closes, daemon=True).start()

    async def _watch(self) -> None:
        """Returns when the run has ended, or must end now."""
        await self.records.start_reporting(self._uid)
        while not self.engine.core.is_finished(self._uid) and not self._terminated:
            self._note_stalled_workers()
            if self.records.outage.reason:
                return
            if self._cancelled:
                self.records.change(self._uid, {"cancel": True})
            elif self._orphaned and self._is_unused():
                self.records.change(self._uid, {"open": False})
            with suppress(Unavailable):
                await self.records.follow_edits()
            self.records.written.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.records.written.wait(), _POLL_SECONDS)
            await asyncio.sleep(0)  # let the engine process a write that has just finished

    def _is_unused(self) -> bool:
        """An engine that has outlived its program must not stay for ever. Its outcomes do, in the store."""
        silence = time.monotonic() - self.engine.dispatches[self._uid].client_seen_at
        return silence > _UNUSED_SECONDS and not self.engine.core.has_unfinished_items(self._uid)

    def _note_stalled_workers(self) -> None:
        """Count workers' stalled transfers as failures of the store, which they write to directly."""
        if isinstance(self._store, WatchedStore):
            for reason in self.engine.core.store_stalls():
                self._store.failed(reason)
