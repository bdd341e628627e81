"""One WebSocket for each worker."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec
from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web

from towline.protocol import limits, wire
from towline_operator.core.model.events import Key, WorkerDisconnected, WorkerSaid
from towline_operator.engine.engine import Engine

log = logging.getLogger(__name__)

_MAX_UNSENT = 100_000  # messages; a worker that falls further behind is disconnected
_FRAME_BYTES = 4 * limits.MIB


class ProtocolError(Exception):
    """The worker has sent something that ends its connection."""


class WorkerLink:
    def __init__(
        self, engine: Engine, worker: Key, request: web.Request, leading: Callable[[], bool]
    ) -> None:
        self._leading = leading
        self._engine, self._worker, self._request = engine, worker, request
        self._socket = web.WebSocketResponse(
            heartbeat=2 * wire.HEARTBEAT_SECONDS,
            max_msg_size=limits.MESSAGE_BYTES,
            compress=False,
            timeout=1.0,
        )
        self._unsent: list[wire.Outgoing] = []
        self._has_unsent = asyncio.Event()
        self._welcomed = False
        self.protocol = 0  # of its `Hello`
        self._requests = 0
        self._answers: dict[int, asyncio.Future[list[wire.Stack] | None]] = {}  # by request

    def send(self, messages: list[wire.Outgoing]) -> None:
        self._unsent += messages
        self._has_unsent.set()
        if len(self._unsent) > _MAX_UNSENT:
            self.disconnect()

    async def ask_stacks(
        self, dispatch: str, task: str | None, index: int | None, seconds: float
    ) -> list[wire.Stack] | None:
        """None if the worker does not answer in time, or hangs up."""
        request = self._requests = self._requests + 1
        self._answers[request] = asyncio.get_running_loop().create_future()
        self.send([wire.AskStacks(request, dispatch, task, index)])
        try:
            return await asyncio.wait_for(self._answers[request], seconds)
        except TimeoutError:
            return None
        finally:
            del self._answers[request]

    def _answer(self, request: int, stacks: list[wire.Stack] | None) -> None:
        if (answer := self._answers.get(request)) and not answer.done():
            answer.set_result(stacks)

    def disconnect(self) -> None:
        if self._request.transport:
            self._request.transport.abort()

    async def serve(self) -> web.WebSocketResponse:
        await self._socket.prepare(self._request)
        writer = asyncio.create_task(self._write())
        received_at = time.monotonic()
        try:
            async for frame in self._socket:
                if frame.type is WSMsgType.ERROR and isinstance(frame.data, WebSocketError):
                    raise ProtocolError(frame.data)
                if frame.type is not WSMsgType.BINARY or not self._leading():
                    break
                received_at = time.monotonic()
                if not self._welcomed:
                    await self._check_protocol(wire.protocol_of(frame.data))
                self._receive(wire.decode_from_worker(frame.data))
        except (ProtocolError, msgspec.DecodeError, RecursionError, UnicodeError, ConnectionError) as error:
            log.warning("Hanging up on worker %s/%s: %s", *self._worker, error)
            await self._socket.close(
                code=WSCloseCode.POLICY_VIOLATION, message=str(error).encode("ascii", "replace")[:120]
            )
        finally:
            writer.cancel()
            for request in self._answers:
                self._answer(request, None)
            if self._engine.links.get(self._worker) is self:
                del self._engine.links[self._worker]
                unanswered = isinstance(self._socket.exception(), TimeoutError)
                silent = (
                    min(time.monotonic() - received_at, 3 * wire.HEARTBEAT_SECONDS) if unanswered else 0.0
                )
                self._engine.submit(WorkerDisconnected(self._worker, silent))
        return self._socket

    async def _check_protocol(self, protocol: int) -> None:
        """Answer an unsupported protocol with our own version.

        The worker then exits with a clear message, which its pool's status shows.
        """
        if protocol and not wire.OLDEST_PROTOCOL <= protocol <= wire.PROTOCOL:
            await self._socket.send_bytes(wire.encode([wire.Welcome(self._engine.epoch, wire.PROTOCOL)]))
            ours = f"{wire.OLDEST_PROTOCOL} to {wire.PROTOCOL}"
            raise ProtocolError(f"the worker speaks protocol {protocol}, and the operator {ours}")

    def _receive(self, messages: list[wire.FromWorker]) -> None:
        links = self._engine.links
        if not self._welcomed:
            self._check_hello(messages[0] if messages else None)
            self._welcomed = True
            if isinstance(earlier := links.get(self._worker), WorkerLink):
                earlier.disconnect()
            links[self._worker] = self
        elif links.get(self._worker) is not self:
            raise ProtocolError("the worker has connected again")
        for message in messages if self._answers else ():
            if isinstance(message, wire.Stacks):  # the core ignores it
                self._answer(message.request, message.stacks)
        self._engine.submit(WorkerSaid(self._worker, messages))

    def _check_hello(self, hello: wire.FromWorker | None) -> None:
        if not isinstance(hello, wire.Hello):
            raise ProtocolError("the first message must be Hello")
        if not hello.protocol:
            raise ProtocolError("Hello names no protocol")
        if hello.epoch > self._engine.epoch:
            raise ProtocolError("the worker has seen a later operator")
        self.protocol = hello.protocol

    async def _write(self) -> None:
        try:
            while await self._has_unsent.wait() and self._leading():
                self._has_unsent.clear()
                messages, self._unsent = self._unsent, []
                await self._write_frames(messages)
        except ConnectionError:
            pass
        except Exception:
            log.exception("A message to worker %s/%s was not sent", *self._worker)
        self.disconnect()

    async def _write_frames(self, messages: list[wire.Outgoing]) -> None:
        frame = wire.encode(messages)
        if len(frame) <= _FRAME_BYTES or len(messages) == 1:
            await self._socket.send_bytes(frame)
            return
        del frame
        await self._write_frames(messages[: len(messages) // 2])
        await self._write_frames(messages[len(messages) // 2 :])


def disconnect_all(engine: Engine) -> None:
    for each in list(engine.links.values()):
        if isinstance(each, WorkerLink):
            each.disconnect()
