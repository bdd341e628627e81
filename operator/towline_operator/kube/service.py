"""The operator's main function: win the leader election, recover, serve, and release the Lease."""

import asyncio
import contextlib
import logging
import signal
import ssl
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from aiohttp import web

from towline.resources.dispatch import Access
from towline.version import VERSION
from towline_operator.core.model.events import Accepting, Event
from towline_operator.engine import tracing
from towline_operator.engine.engine import Engine, SteppedDown
from towline_operator.engine.platform import Unavailable
from towline_operator.engine.retries import retry_forever
from towline_operator.engine.schedules import ScheduleLoop
from towline_operator.gateway import metrics, transfers
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.app import make_app
from towline_operator.gateway.link import disconnect_all
from towline_operator.kube.api import ApiClient, Cluster
from towline_operator.kube.events import Events
from towline_operator.kube.hosts import Hosts
from towline_operator.kube.informer import Informer, WatchStuck
from towline_operator.kube.leader_label import label_leader_pod
from towline_operator.kube.lease import Lease, LeaseLost
from towline_operator.kube.namespaces import NamespacesChanged, permitted_namespaces, watch_permissions
from towline_operator.kube.pods import Pods
from towline_operator.kube.records import KubeRecords
from towline_operator.kube.schedules import KubeSchedules
from towline_operator.kube.secret import load_secret
from towline_operator.kube.settings import Settings
from towline_operator.kube.tls import Tls
from towline_operator.kube.tokens import TokenReviewer
from towline_operator.kube.transfer_process import TransferProcess
from towline_operator.kube.watching import watch
from towline_operator.store import Store, open_store

logger = logging.getLogger(__name__)

_RELIST_SECONDS = 60
_HOSTS_SECONDS = 5  # between one watch and the next
_STARTING_PODS_SECONDS = 3
_REFRESH_SECONDS = 10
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
            ApiClient(cluster, 1, timeout=5),
            settings.namespace,
            settings.service,
            settings.pod_uid,
            settings.lease_seconds,
        )
        self._engine: Engine | None = None
        self._schedules = ScheduleLoop()
        self._tasks: list[asyncio.Task[None]] = []
        self._watching: asyncio.Task[None] | None = None
        self._exit_status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._accepting = True
        self._serving = False
        self._epoch = 0

    async def run(self) -> int:
        self._handle_signals()
        await self._listen(self._probes(), self._settings.probe_port)
        self._tasks.append(self._start(self._lead()))
        status = await self._exit_status
        if self._engine:
            disconnect_all(self._engine)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=_FLUSH_SECONDS)
        if status == 0:
            await self._lease.release()
        if self._engine:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._engine.close(), _FLUSH_SECONDS)
        return status

    async def _lead(self) -> None:
        settings = self._settings
        self._epoch = await self._lease.acquire()
        logger.info("Towline %s leads, in epoch %d", VERSION, self._epoch)
        self._tasks.append(self._start(self._lease.keep(self._reachable)))

        # Separate clients, so that thousands of Node writes cannot delay pods, statuses or token reviews.
        client = partial(ApiClient, self._cluster, fence=self._lease.until_held)
        api, node_api = client(8), client(settings.write_concurrency)
        tokens = TokenReviewer(client(4, timeout=10), self._reachable)
        namespaces = await retry_forever(partial(permitted_namespaces, api, settings.namespaces))
        self._tasks.append(
            self._start(watch_permissions(api, settings.namespaces, namespaces, _REFRESH_SECONDS))
        )
        secret = await retry_forever(partial(load_secret, api, settings.namespace, f"{settings.service}-key"))
        keys, store = AccessKeys(secret), open_store(settings.store_url)
        records = KubeSchedules(api, node_api, self._submit, settings.default_pool, self._schedules.submit)
        pods = Pods(api, tokens, self._submit, settings, secret, records.pool_uids)
        tls = Tls(api, settings, pods.trust)
        events = Events(client(1, timeout=10), records.pool_uids)
        self._engine = engine = self._make_engine(records, pods, store, keys, events)

        hosts = [Hosts(client(1), self._submit)] if settings.read_hosts else []
        templates = records.template_informer(engine.templates)
        recovered = (records.pools, pods.informer, records.dispatches, records.schedules, templates)
        for each in hosts:
            await retry_forever(each.relist)
        for informer in recovered:
            await retry_forever(partial(informer.relist, api, namespaces))
        await retry_forever(tls.refresh)

        gateway = make_app(engine, store, pods.authenticate, keys, self._is_leading)
        if settings.transfer_port:
            gateway[transfers.SIGN] = TransferProcess(
                settings.store_url,
                settings.transfer_port,
                settings.transfer_url,
                settings.gateway_host,
                tls.served,
            ).sign
        await self._listen(gateway, settings.listen_port, tls.context)
        await retry_forever(partial(label_leader_pod, api, settings))
        informers = (*recovered, records.nodes)
        for work in (
            engine.run(),
            self._schedules.run(records, events.notify),
            events.run(),
            records.remove_nodes_of_deleted(),
            self._pause_while_lease_is_lapsed(engine),
            *(self._relist_after_lapses(partial(each.relist, api, namespaces)) for each in informers),
            *(_every(_HOSTS_SECONDS, each.follow, immediately=True) for each in hosts),
            *(_every(_RELIST_SECONDS, partial(_relist, each, api, namespaces)) for each in informers),
            _every(_REFRESH_SECONDS, tls.refresh),
            _every(_REFRESH_SECONDS, partial(label_leader_pod, api, settings)),
            _every(_STARTING_PODS_SECONDS, pods.read_warnings),
            _every(_STARTING_PODS_SECONDS, pods.delete_unsigned),
            _every(_STARTING_PODS_SECONDS, pods.abandon_unacknowledged),
            _every(
                _SWEEP_SECONDS,
                partial(engine.sweep, partial(records.live_uids, namespaces), namespaces),
                immediately=True,
            ),
        ):
            self._tasks.append(self._start(work))
        self._serving = True

        # This task is never cancelled, because kopf would then cancel our tasks along with its own.
        watching = asyncio.Event()
        self._watching = self._start(watch(self._cluster, informers, namespaces, watching))
        await watching.wait()
        self._handle_signals()
        await asyncio.shield(self._exit_status)

    def _make_engine(
        self, records: KubeRecords, pods: Pods, store: Store, keys: AccessKeys, events: Events
    ) -> Engine:
        settings = self._settings
        return Engine(
            records,
            pods,
            store,
            epoch=self._epoch,
            access=lambda dispatch: Access(url=settings.client_url(dispatch), key=keys.key_for(dispatch)),
            tracer=tracing.from_environment(),
            notify=events.notify,
            config=settings.core_config(self._epoch, after_crash=self._lease.after_crash),
        )

    def _is_leading(self) -> bool:
        return self._lease.is_held() and not self._exit_status.done()

    async def _pause_while_lease_is_lapsed(self, engine: Engine) -> None:
        """Disconnect the workers during a lapse, so that they reach the new leader if there is one."""
        while True:
            await self._lease.until_lapsed()
            logger.warning("The Lease has lapsed: doing nothing until it is renewed")
            self._reachable(False)
            disconnect_all(engine)
            await self._lease.until_held()
            logger.info("The Lease is renewed")

    async def _relist_after_lapses(self, listing: Callable[[], Awaitable[None]]) -> None:
        """List again after each lapse, since a watch that expired meanwhile has missed deletions."""
        while True:
            await self._lease.until_lapsed()
            await retry_forever(listing)  # its requests block until the Lease is renewed

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a background task. If it ends, the operator exits, rather than run with a part missing."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        if self._exit_status.done():
            return
        error = None if task.cancelled() else task.exception()
        expected = isinstance(error, LeaseLost | SteppedDown | WatchStuck | NamespacesChanged)
        logger.error("Stopping: %s", error or f"{task} has ended", exc_info=None if expected else error)
        self._exit_status.set_result(1)

    def _handle_signals(self) -> None:
        def stop() -> None:
            if not self._exit_status.done():
                logger.info("Stopping; workers carry on")
                self._exit_status.set_result(0)

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)

    def _submit(self, event: Event) -> None:
        if self._engine and not self._exit_status.done():
            self._engine.submit(event)

    def _reachable(self, reachable: bool) -> None:
        """Tell the core whether workers can connect.

        They cannot authenticate while the API server is unreachable, so their silence then must not count as
        a loss.
        """
        if self._engine and not (reachable and self._accepting):
            self._accepting = reachable
            self._submit(Accepting(reachable))

    def _probes(self) -> web.Application:
        async def alive(_: web.Request) -> web.Response:
            if self._exit_status.done():
                return web.Response(status=503, text="stopping\n")
            return web.Response(text="ok\n")

        async def ready(request: web.Request) -> web.Response:
            if self._serving or (self._lease.standing_by and not self._epoch):
                return await alive(request)
            return web.Response(status=503, text="neither leading nor standing by\n")

        app = web.Application()
        app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
        app.add_routes(
            [metrics.route(lambda: self._engine if self._is_leading() else None, self._schedules.core)]
        )
        return app

    @staticmethod
    async def _listen(app: web.Application, port: int, tls: ssl.SSLContext | None = None) -> None:
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, port=port, backlog=1024, ssl_context=tls).start()


async def _relist(informer: Informer, api: ApiClient, namespaces: Sequence[str]) -> None:
    await informer.relist(api, namespaces)
    informer.check_watch()


async def _every(seconds: float, step: Callable[[], Awaitable[None]], immediately: bool = False) -> None:
    await asyncio.sleep(0 if immediately else seconds)
    while True:
        try:
            await step()
        except Unavailable as error:
            logger.warning("Trying again in %d s: %s", seconds, error)
        await asyncio.sleep(seconds)
