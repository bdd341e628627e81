"""Runs one Dispatch from `TOWLINE_HOME` to its end."""

import asyncio
import os
import secrets
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from towline.home import Home
from towline.resources.dispatch import Access
from towline.store import layout
from towline_operator.core import events
from towline_operator.core.state import Config
from towline_operator.engine import tracing
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Unavailable
from towline_operator.gateway.app import make_app
from towline_operator.gateway.keys import Keys
from towline_operator.local import pools
from towline_operator.local.records import LocalRecords
from towline_operator.local.workers import HOST, LocalWorkers
from towline_operator.store.directory import DirectoryStore

# SQLite takes thousands of rows in one commit, so nothing need be held back as it is for the API server.
_CONFIG = Config(
    epoch=1, node_writes=4096, status_interval=0.1, early_delay=0.2, early_rate=500, worker_startup=0.5
)
_POLL_SECONDS = 0.1


class LocalShell:
    def __init__(self, home: Home, uid: str, sizing: pools.Sizing) -> None:
        (found,) = home.dispatches(uid=uid)
        self._home, self._sizing = home, sizing
        self._spec, self._pools = home.spec(uid)
        self._ref = events.DispatchRef(layout.LOCAL_NAMESPACE, found["metadata"]["name"], uid)
        self._seen = events.DispatchSeen(self._ref, self._spec, found["status"])
        self._socket = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        keys, store = Keys(secrets.token_bytes(32)), DirectoryStore(home.store, shared=True)
        access = Access(url=url + layout.route(self._ref.namespace, uid), key=keys.key_for(self._ref))
        self._records = LocalRecords(home, uid, self._provide_pool)
        self._workers = LocalWorkers(
            home.run_directory(uid) / "workers", url, lambda each: self._engine.submit(each)
        )
        self._engine: Engine = Engine(
            self._records,
            self._workers,
            store,
            epoch=_CONFIG.epoch,
            access=lambda _: access,
            tracer=tracing.from_environment(),
            config=_CONFIG,
        )
        self._server = web.AppRunner(
            make_app(self._engine, store, self._workers.authenticate, keys), access_log=None
        )

    async def run(self) -> None:
        self._announce()
        self._cancel_when_abandoned()
        await self._server.setup()
        await web.SockSite(self._server, self._socket).start()
        engine, watch = asyncio.create_task(self._engine.run()), asyncio.create_task(self._watch())
        try:
            await asyncio.wait([engine, watch], return_when=asyncio.FIRST_COMPLETED)
            for task in (engine, watch):
                if task.done():
                    task.result()
        finally:
            engine.cancel()
            watch.cancel()
            await asyncio.wait([engine, watch])
            await asyncio.gather(self._workers.close(), self._engine.close())
            await self._server.cleanup()

    def _announce(self) -> None:
        self._engine.submit(events.HostsSeen({HOST: {"kubernetes.io/hostname": HOST}}))
        for pool in self._pools:
            key = events.Key(self._ref.namespace, pool["metadata"]["name"])
            self._engine.submit(events.PoolSeen(key, self._sizing.apply(pool.get("spec") or {})))
        self._engine.submit(self._seen)

    def _provide_pool(self, pool: events.Key) -> None:
        if run := self._engine.core.state.runs.get(self._ref.uid):
            tasks = [node.task for node in run.nodes if node.pool.key == pool]
            self._engine.submit(events.PoolSeen(pool, pools.implied(tasks, self._sizing)))

    def _cancel(self) -> None:
        self._engine.submit(replace(self._seen, spec=self._spec | {"cancel": True}))

    def _cancel_when_abandoned(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._cancel)

        def wait_for_the_client_to_go() -> None:
            while os.read(sys.stdin.fileno(), 4096):
                pass
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._cancel)

        threading.Thread(target=wait_for_the_client_to_go, daemon=True).start()

    async def _watch(self) -> None:
        """Returns when the run has ended, or was deleted and its tasks have stopped."""
        state, uid = self._engine.core.state, self._ref.uid
        while uid not in state.finished:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._records.finished.wait(), _POLL_SECONDS)
            with suppress(Unavailable):
                cancelled = await self._records.is_cancelled()
                if (
                    cancelled is None
                    and uid in state.gone
                    and not any(w.held for w in state.workers.values())
                ):
                    return
                if cancelled is None:
                    self._engine.submit(events.DispatchDeleted(uid))
                elif cancelled:
                    self._cancel()
