"""Very many workers: simulated ones against the core, and bare connections against the gateway."""

import asyncio
import socket
import time
import uuid
from collections.abc import Callable

import aiohttp
import uvloop
from aiohttp import web
from benchmarks import specs
from benchmarks.rounds import Figures, check
from benchmarks.stage import Stage
from tests.simulation.crowd import Crowd

from towline.client.local import LocalBackend
from towline.client.run import find_run
from towline.local.home import Home
from towline.protocol import wire
from towline.resources.dispatch import Access
from towline.resources.fields import format_time
from towline.store import layout
from towline_operator.core.model.commands import CreateWorker
from towline_operator.core.model.events import Key, PoolSeen, WorkerSeen
from towline_operator.engine.engine import Engine
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.app import make_app
from towline_operator.local.records import LocalRecords
from towline_operator.store.directory import DirectoryStore

_NAMESPACE = layout.LOCAL_NAMESPACE
_ITEM_SECONDS = 0.1


def simulated(_: Stage) -> Figures:
    def microseconds(workers: int, items: int) -> float:
        crowd = Crowd(workers, _ITEM_SECONDS)
        crowd.run(specs.map_items(items))
        return 1e6 * crowd.core_seconds / crowd.counts["events"]

    # The short run goes before and after the long one, so that a change in the machine's speed cancels out.
    first, many, last = microseconds(10, 20_000), microseconds(1000, 1_000_000), microseconds(10, 20_000)
    few = (first + last) / 2
    return {
        "10 workers, us an event": few,
        "1,000 workers, us an event": many,
        "times 10 workers": many / few,
    }


class _Connections:
    """Workers that are only a WebSocket. Each answers an item with its index plus one, after a wait."""

    def __init__(self, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup) -> None:
        self.engine: Engine
        self.running: list[asyncio.Task[None]] = []
        self._session, self._tasks = session, tasks

    async def create(self, create: CreateWorker) -> None:
        self.engine.submit(WorkerSeen(create.worker, create.pool, create.revision, host="here"))
        self.running.append(self._tasks.create_task(self._serve(create.worker.name)))

    async def protect(self, _: object) -> None:
        """Nothing evicts them."""

    async def authenticate(self, token: str) -> Key:
        return Key(_NAMESPACE, token)

    async def _serve(self, name: str) -> None:
        queue: dict[str, wire.Assign] = {}
        more = asyncio.Event()

        async def work() -> None:
            while await more.wait():
                while queue:
                    assign, started = queue.pop(next(iter(queue))), time.time()
                    await link.send_bytes(wire.encode([wire.Started(assign.id, started)]))
                    await asyncio.sleep(_ITEM_SECONDS)
                    outcome = wire.Outcome(started, time.time(), str((assign.index or 0) + 1))
                    await link.send_bytes(wire.encode([wire.Finished(assign.id, outcome)]))
                more.clear()

        async with self._session.ws_connect(
            wire.LINK_ROUTE, headers={"Authorization": f"Bearer {name}"}
        ) as link:
            self.running.append(self._tasks.create_task(work()))
            await link.send_bytes(wire.encode([wire.Hello(wire.PROTOCOL, slots=1)]))
            async for frame in link:
                for message in wire.decode_to_worker(frame.data):
                    if isinstance(message, wire.Assign):
                        queue[message.id] = message
                        more.set()
                    elif isinstance(message, wire.Revoke):
                        released = [each for each in message.ids if queue.pop(each, None)]
                        kept = [each for each in message.ids if each not in released]
                        await link.send_bytes(wire.encode([wire.Released(released), wire.Kept(kept)]))


async def _connect_and_run(uid: str, count: int) -> tuple[float, float]:
    home, listening = Home(), socket.create_server(("127.0.0.1", 0), backlog=1024)
    url, store = f"http://127.0.0.1:{listening.getsockname()[1]}", DirectoryStore(home.store)
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector) as session, asyncio.TaskGroup() as tasks:
        workers = _Connections(session, tasks)
        records = LocalRecords(home, lambda event: engine.submit(event), lambda _: None)
        engine = workers.engine = Engine(
            records, workers, store, epoch=1, access=lambda _: Access(url="", key="")
        )
        server = web.AppRunner(
            make_app(engine, store, workers.authenticate, AccessKeys(b"")), access_log=None
        )
        await server.setup()
        await web.SockSite(server, listening, backlog=1024).start()
        workers.running.append(tasks.create_task(engine.run()))
        await engine.accepting_workers.wait()

        began = time.perf_counter()
        engine.submit(PoolSeen(Key(_NAMESPACE, "default"), {"minWorkers": count, "maxWorkers": count}))
        while len(engine.links) < count:
            await asyncio.sleep(0.01)
        connected = time.perf_counter()
        await records.start_reporting(uid)
        await records.written.wait()
        ended = time.perf_counter()
        check(len(engine.links), count)
        for task in workers.running:
            task.cancel()
    await server.cleanup()
    return connected - began, ended - connected


def connections(_: Stage, count: int = 500, items: int = 20_000) -> Figures:
    uid = str(uuid.uuid4())
    metadata = {
        "uid": uid,
        "name": uid,
        "namespace": _NAMESPACE,
        "creationTimestamp": format_time(time.time()),
    }
    Home().add(metadata, specs.map_items(items), [])
    connecting, running = uvloop.run(_connect_and_run(uid, count))
    check(find_run(LocalBackend(), uid).result(), list(range(1, items + 1)))
    return {"s until all 500 are connected": connecting, "items/s": items / running}


WORKLOADS: dict[str, Callable[[Stage], Figures]] = {"simulated": simulated, "connections": connections}
