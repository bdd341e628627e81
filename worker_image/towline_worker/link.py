"""The agent's WebSocket to the operator, which it reopens whenever it is lost."""

import asyncio
import logging
import operator
import time
from typing import Protocol

import aiohttp
from tenacity import AsyncRetrying, retry_if_result

from towline.protocol import limits, wire
from towline_worker import backoff
from towline_worker.settings import Settings

log = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 1.0
_CONNECT_SECONDS = 10.0
_REFUSAL_GRACES = 12  # grace periods of 401 or 403 before the worker gives up: a minute, by default


class WorkerRejected(Exception):
    """The operator will never accept this worker, so the worker must exit."""


class Listener(Protocol):
    def hello(self, epoch: int) -> wire.Hello: ...

    def welcomed(self) -> None: ...

    def handle(self, message: wire.ToWorker) -> None: ...


class Link:
    """Messages sent while disconnected are dropped, since the next `Hello` reports the same state."""

    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._session = session
        self._epoch = 0
        self._outbox: list[wire.FromWorker] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()
        self._welcomed = False
        self._unauthorized_since: float | None = None
        self._last_problem = ""
        self.connected_at: float | None = None  # on the monotonic clock

    def send(self, message: wire.FromWorker) -> None:
        if self._outbox is not None:
            self._outbox.append(message)
            self._wake.set()

    async def flushed(self) -> None:
        """Wait until all that was sent has been handed to the socket, or lost with the connection."""
        if self._outbox and self.connected_at is not None:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter

    async def run(self, listener: Listener) -> None:
        """Connect, and reconnect whenever the connection is lost. Ends only by raising `WorkerRejected`."""
        until_welcomed = AsyncRetrying(
            retry=retry_if_result(operator.not_), wait=backoff.jittered(_MAX_BACKOFF_SECONDS)
        )
        while True:
            await until_welcomed(self._try_connection, listener)
            await asyncio.sleep(backoff.FIRST_SECONDS)

    async def _try_connection(self, listener: Listener) -> bool:
        """Serve one connection until it ends. Returns whether the operator welcomed it."""
        self._welcomed = unauthorized = False
        try:
            await self._connect(listener)
            problem = "the connection has closed"
        except aiohttp.WSServerHandshakeError as error:
            unauthorized, problem = error.status in (401, 403), f"it answers with status {error.status}"
        except (aiohttp.ClientError, OSError) as error:
            problem = str(error) or type(error).__name__
        except WorkerRejected:
            raise
        except Exception:
            log.exception("A message from the operator could not be handled")
            problem = "starting afresh"
        since = self._unauthorized_since = (
            (self._unauthorized_since or time.monotonic()) if unauthorized else None
        )
        if since and time.monotonic() - since >= _REFUSAL_GRACES * self._settings.grace:
            raise WorkerRejected("the operator keeps refusing this worker's token")
        if problem != self._last_problem:
            log.warning("No link to the operator at %s: %s", self._settings.url, problem)
            self._last_problem = problem
        return self._welcomed

    async def _connect(self, listener: Listener) -> None:
        async with asyncio.timeout(_CONNECT_SECONDS):
            socket = await self._session.ws_connect(
                self._settings.url + wire.LINK_ROUTE,
                headers=self._settings.authorization(),
                ssl=self._settings.tls(),
                heartbeat=wire.HEARTBEAT_SECONDS,
                max_msg_size=limits.MESSAGE_BYTES,
                timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
            )
        writer: asyncio.Task[None] | None = None
        try:
            hello, self._outbox = listener.hello(self._epoch), []
            await socket.send_bytes(wire.encode([hello]))
            async for frame in socket:
                if frame.type is not aiohttp.WSMsgType.BINARY:
                    return
                for message in wire.decode_to_worker(frame.data):
                    if isinstance(message, wire.Welcome):
                        self._accept(message)
                        writer = writer or asyncio.create_task(self._write(socket))
                        listener.welcomed()
                    elif writer or isinstance(message, wire.Dismiss):
                        listener.handle(message)
        finally:
            if writer:
                writer.cancel()
            self._outbox = self.connected_at = None
            self._release(len(self._waiters))
            await socket.close()

    def _accept(self, welcome: wire.Welcome) -> None:
        if welcome.epoch < self._epoch:
            raise ConnectionError(f"its epoch, {welcome.epoch}, was superseded by {self._epoch}")
        if welcome.protocol != wire.PROTOCOL:
            raise WorkerRejected(
                f"the operator speaks protocol {welcome.protocol} and this worker {wire.PROTOCOL}; "
                "use a worker image of the operator's version"
            )
        self._epoch = welcome.epoch
        self._welcomed = True
        self.connected_at = time.monotonic()
        log.info("Linked to the operator (epoch %d)", welcome.epoch)

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        """Send the queued messages, putting all from one iteration of the event loop in one frame."""
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                batch, self._outbox, waiting = self._outbox, [], len(self._waiters)
                if batch:
                    await socket.send_bytes(wire.encode(batch))
                self._release(waiting)
        except (aiohttp.ClientError, OSError):
            await socket.close()

    def _release(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            if not waiter.done():
                waiter.set_result(None)
        del self._waiters[:count]
