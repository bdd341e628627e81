"""Truncates each attempt's output to the limits, and uploads it to the store."""

import asyncio
import codecs
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from towline.protocol import limits, names, wire
from towline.store import layout
from towline.store.contents import LogEntry
from towline_worker.link import Link
from towline_worker.settings import Settings
from towline_worker.storage.store import OnStall, StoreClient, TransferRejected, retry_transfer

log = logging.getLogger(__name__)

_MIN_INTERVAL_SECONDS = 0.5
_MAX_INTERVAL_SECONDS = 30.0
_INTERVAL_PER_AGE = 0.05
_UPLOAD_GRACES = 6  # grace periods that an outcome waits for its output: 30 seconds, by default

_encode_lines = msgspec.json.Encoder().encode_lines


class Output:
    """One attempt's output. The head is uploaded while the attempt runs, and the tail when it ends."""

    def __init__(
        self, task: str, assign: wire.Assign, trace: str, started: float, flush: Callable[[], object]
    ) -> None:
        self.assign = assign
        self._task = task
        self._ids = trace, names.span_id(assign.dispatch, assign.id)
        self._started = started
        self._flush = flush
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._size = 0
        self._pending = bytearray()
        self._latest = bytearray()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def write(self, data: bytes) -> None:
        self._pending += data[: max(0, limits.LOG_HEAD_BYTES - self._size)]
        self._size += len(data)
        self._latest += data
        del self._latest[: -limits.LOG_TAIL_BYTES]
        if self._pending and not self._timer:
            interval = max(_MIN_INTERVAL_SECONDS, (time.time() - self._started) * _INTERVAL_PER_AGE)
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(min(interval, _MAX_INTERVAL_SECONDS), self._flush)

    def last_lines(self) -> str:
        return limits.tail(self._latest[-4 * limits.TRACEBACK_CHARS :].decode(errors="replace"))

    def close(self) -> None:
        self._closed = True
        self._stop_timer()
        beyond = self._size - limits.LOG_HEAD_BYTES
        if (cut := beyond - limits.LOG_TAIL_BYTES) > 0:
            self._pending += f"\n[towline: {cut:,} bytes of output were left out here]\n".encode()
        if beyond > 0:
            self._pending += self._latest[-beyond:]

    def take(self) -> LogEntry | None:
        """The output since the last call, or None if there is none."""
        self._stop_timer()
        text = self._decoder.decode(self._pending, final=self._closed)
        self._pending = bytearray()
        return (
            LogEntry(self._task, self.assign.attempt, text, self.assign.index, *self._ids) if text else None
        )

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class _NodeLog:
    """Uploads the output of all a node's items together, with one upload in flight at a time."""

    def __init__(self, upload: Callable[[bytes, OnStall], Awaitable[None]]) -> None:
        self.outputs: dict[Output, None] = {}
        self.waiting: dict[Output, OnStall] = {}  # those whose attempts have ended
        self.stall: str | None = None
        self._upload = upload
        self._requested: asyncio.Event | None = None
        self._uploader: asyncio.Task[None] | None = None

    def flush(self) -> asyncio.Event:
        """Request an upload. The returned event is set once all output so far is stored."""
        self._requested = self._requested or asyncio.Event()
        if self._uploader is None or self._uploader.done():
            self._uploader = asyncio.create_task(self._run())
        return self._requested

    def _stalled(self, reason: str | None) -> None:
        self.stall = reason
        for on_stall in self.waiting.values():
            on_stall(reason)

    def abandon(self) -> None:
        if self._uploader:
            self._uploader.cancel()

    async def _run(self) -> None:
        while stored := self._requested:
            self._requested = None
            if entries := [entry for output in self.outputs if (entry := output.take())]:
                await self._upload(_encode_lines(entries), self._stalled)
            stored.set()


class Logs:
    def __init__(self, settings: Settings, store: StoreClient, link: Link) -> None:
        self._settings = settings
        self._store = store
        self._link = link
        self._nodes: dict[tuple[str, int], _NodeLog] = {}
        self._stamp = 0

    def open(self, task: str, assign: wire.Assign, trace: str, started: float) -> Output:
        key = assign.dispatch, assign.node
        if key not in self._nodes:
            self._nodes[key] = _NodeLog(partial(self._upload, *key))
        output = Output(task, assign, trace, started, self._nodes[key].flush)
        self._nodes[key].outputs[output] = None
        return output

    async def close(self, output: Output, on_stall: OnStall) -> None:
        """Wait until the output is stored, or until it has held up the attempt's outcome for too long."""
        key = output.assign.dispatch, output.assign.node
        node = self._nodes[key]
        output.close()
        node.waiting[output] = on_stall
        on_stall(node.stall)
        try:
            await self._wait_for(node.flush(), output)
        finally:
            del node.outputs[output], node.waiting[output]
            on_stall(None)
            if not node.outputs:
                self._nodes.pop(key).abandon()

    async def _wait_for(self, stored: asyncio.Event, output: Output) -> None:
        timeout = _UPLOAD_GRACES * self._settings.grace
        while True:
            began = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await stored.wait()
                return
            # Time without a connection does not count, since the outcome could not be delivered then either.
            if self._link.connected_at is not None and self._link.connected_at <= began:
                log.warning("The store does not take the output of %s, so it is dropped", output.assign.id)
                return

    async def _upload(self, dispatch: str, node: int, data: bytes, on_stall: OnStall) -> None:
        self._stamp = max(self._stamp + 1, time.time_ns())
        name = layout.log_name(node, self._stamp, self._settings.worker)
        try:
            await retry_transfer(lambda: self._store.put(dispatch, name, data), on_stall)
        except TransferRejected as error:
            log.warning("Output was dropped: %s", error)
