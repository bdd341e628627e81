"""The life of the operator's process: wait for the lead, catch up, serve, and hand over."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from aiohttp import web

from towline.resources.dispatch import Access
from towline.version import VERSION
from towline_operator.core.events import Accepting, Event
from towline_operator.core.state import Config
from towline_operator.engine import tracing
from towline_operator.engine.engine import Abdicated, Engine
from towline_operator.engine.platform import Unavailable
from towline_operator.gateway.app import make_app
from towline_operator.gateway.keys import Keys
from towline_operator.kube.api import Api, Cluster
from towline_operator.kube.hosts import Hosts
from towline_operator.kube.lease import Lease, LeaseLost
from towline_operator.kube.pods import Pods
from towline_operator.kube.records import KubeRecords
from towline_operator.kube.secret import load_secret
from towline_operator.kube.settings import Settings
from towline_operator.kube.tokens import Tokens
from towline_operator.kube.watching import watch
from towline_operator.store import open_store

logger = logging.getLogger(__name__)

T = TypeVar("T")

_RELIST_SECONDS = 60
_HOSTS_SECONDS = 15
_STARTING_PODS_SECONDS = 3
_SWEEP_SECONDS = 600
_FLUSH_SECONDS = 10


async def serve(settings: Settings) -> int:
    """Returns the exit status. The process must end then: tasks of kopf and the gateway are left running."""
    operator = _Operator(settings, Cluster.from_inside())
    return await operator.run()


class _Operator:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._lease = Lease(
            Api(cluster, 1, timeout=5), settings.namespace, settings.service, settings.pod_uid
        )
        self._engine: Engine | None = None
        self._duties: list[asyncio.Task[None]] = []
        self._watching: asyncio.Task[None] | None = None
        self._outcome: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._accepting = True
        self._serving = False

    async def run(self) -> int:
        self._take_signals()
        await self._listen(self._probes(), self._settings.probe_port)
        self._duties.append(self._start(self._lead()))
        status = await self._outcome
        self._serving = False
        for duty in self._duties:
            duty.cancel()
        await asyncio.wait(self._duties, timeout=_FLUSH_SECONDS)
        if status == 0:
            await self._lease.release()
        if self._engine:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._engine.close(), _FLUSH_SECONDS)
        return status

    async def _lead(self) -> None:
        settings, cluster = self._settings, self._cluster
        epoch = await self._lease.acquire()
        logger.info("Towline %s leads, in epoch %d", VERSION, epoch)
        self._duties.append(self._start(self._lease.keep(self._reachable)))

        # Thousands of Node writes must not hold up a pod, a status or a worker at the door.
        api, node_api = Api(cluster, 8), Api(cluster, settings.write_concurrency)
        tokens = Tokens(Api(cluster, 4, timeout=10), self._reachable)
        secret = await _persist(partial(load_secret, api, settings.namespace, f"{settings.service}-key"))
        keys, store = Keys(secret), open_store(settings.store_url)
        records = KubeRecords(api, node_api, self._submit, settings.default_pool)
        pods = Pods(api, tokens, self._submit, settings, secret, records.pool_uids)
        self._engine = engine = Engine(
            records,
            pods,
            store,
            epoch=epoch,
            access=lambda dispatch: Access(url=settings.client_url(dispatch), key=keys.key_for(dispatch)),
            tracer=tracing.from_environment(),
            config=Config(
                epoch, archive_after=settings.archive_after, ttl_after_finished=settings.ttl_after_finished
            ),
        )

        mirrors = (records.pools, pods.mirror, records.dispatches)
        listings: list[tuple[float, Callable[[], Awaitable[None]]]] = [
            *([(_HOSTS_SECONDS, Hosts(api, self._submit).poll)] if settings.read_hosts else []),
            *((_RELIST_SECONDS, partial(mirror.relist, api)) for mirror in mirrors),
        ]
        for _, listing in listings:
            await _persist(listing)

        await self._listen(make_app(engine, store, pods.authenticate, keys), settings.gateway_port)
        sweep = partial(engine.sweep, records.live_uids)
        for duty in (
            engine.run(),
            records.remove_nodes_of_deleted(),
            *(_every(seconds, listing, first=seconds) for seconds, listing in listings),
            _every(_STARTING_PODS_SECONDS, pods.read_warnings),
            _every(_STARTING_PODS_SECONDS, pods.remove_strays),
            _every(_RELIST_SECONDS, partial(records.nodes.relist, api), first=_RELIST_SECONDS),
            _every(_SWEEP_SECONDS, sweep),
        ):
            self._duties.append(self._start(duty))
        self._serving = True

        # No duty, since it is never cancelled: on its way out kopf would cancel our tasks along with its own.
        watching = asyncio.Event()
        self._watching = self._start(watch(cluster, (*mirrors, records.nodes), watching))
        await watching.wait()
        self._take_signals()
        await self._outcome

    def _start(self, duty: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An operator that has lost one of its parts is worse than none, so the process ends with any."""
        task = asyncio.create_task(duty)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        if self._outcome.done():
            return
        error = None if task.cancelled() else task.exception()
        expected = isinstance(error, LeaseLost | Abdicated)
        logger.error("Stopping: %s", error or f"{task} has ended", exc_info=None if expected else error)
        self._outcome.set_result(1)

    def _take_signals(self) -> None:
        def stop() -> None:
            if not self._outcome.done():
                logger.info("Stopping; workers carry on")
                self._outcome.set_result(0)

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)

    def _submit(self, event: Event) -> None:
        if self._engine and not self._outcome.done():
            self._engine.submit(event)

    def _reachable(self, reachable: bool) -> None:
        """Without the API server no worker can prove who it is, so its silence proves nothing."""
        if self._engine and reachable != self._accepting:
            self._accepting = reachable
            self._submit(Accepting(reachable))

    def _probes(self) -> web.Application:
        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def ready(request: web.Request) -> web.Response:
            return await alive(request) if self._serving else web.Response(status=503, text="not leading\n")

        app = web.Application()
        app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
        return app

    @staticmethod
    async def _listen(app: web.Application, port: int) -> None:
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, port=port, backlog=1024).start()


async def _persist(step: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await step()
        except Unavailable as error:
            logger.warning("Cannot start yet (are the CRDs installed?): %s", error)
            await asyncio.sleep(1)


async def _every(seconds: float, step: Callable[[], Awaitable[None]], first: float = 0) -> None:
    await asyncio.sleep(first)
    while True:
        try:
            await step()
        except Unavailable as error:
            logger.warning("Trying again in %d s: %s", seconds, error)
        await asyncio.sleep(seconds)
