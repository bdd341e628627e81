"""Queues the core's spans, and exports them from a thread.

The SDK's BatchSpanProcessor would need each span converted on the event loop, and drops the oldest when it is
full, failures included.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from dataclasses import replace

from opentelemetry.sdk.trace.export import SpanExportResult

from towline.telemetry import otel
from towline_operator.core.model.commands import EmitSpan
from towline_operator.core.model.config import Config
from towline_operator.engine import sdk_spans

log = logging.getLogger(__name__)

_RESERVE = 1.25  # important spans may fill the queue to this multiple of its size
_RESPONSE_SECONDS = 2.0  # how long shutdown waits for each response of the backend
_EXIT_SECONDS = 20.0


class OtlpTracer:
    def __init__(self, settings: otel.Tracing) -> None:
        self.exported = self._overflowed = self._failed = 0
        self._settings = settings
        self._exporter, self._resource = settings.destination.exporter(), sdk_spans.default_resource()
        self._queue: deque[EmitSpan] = deque()
        self._export_now = threading.Event()
        self._overflowing = self._closing = False
        self._answered_at = 0.0
        self._thread = threading.Thread(target=self._export, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._failed

    def configure(self, config: Config) -> Config:
        settings = self._settings
        return replace(
            config,
            tracing=True,
            sampler=settings.sampler,
            traced_items=settings.traced_items,
            otel_variables=settings.for_workers,
        )

    def emit(self, span: EmitSpan) -> None:
        # Failures and parent spans are important, because most could not be recreated after a crash.
        important = span.error is not None or span.left_queue is None
        if len(self._queue) >= self._settings.queue_size * (_RESERVE if important else 1):
            if not self._overflowing:
                log.warning("Spans are being dropped: %d wait for the tracing backend", len(self._queue))
            self._overflowed += 1
            self._overflowing = True
            return
        self._queue.append(span)
        if important or len(self._queue) >= self._settings.batch_size:
            self._export_now.set()

    async def close(self) -> None:
        self._closing, began = True, time.monotonic()
        self._export_now.set()
        while self._thread.is_alive():
            deadline = min(max(began, self._answered_at) + _RESPONSE_SECONDS, began + _EXIT_SECONDS)
            if (left := deadline - time.monotonic()) <= 0:
                return
            await asyncio.to_thread(self._thread.join, left)

    def _export(self) -> None:
        while self._queue or not self._closing:
            if len(self._queue) < self._settings.batch_size and not self._closing:
                self._export_now.wait(self._settings.delay)
                self._export_now.clear()
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), self._settings.batch_size))]
            if not batch:
                self._overflowing = False
            elif self._send(batch):
                self.exported += len(batch)
                self._answered_at = time.monotonic()
            else:
                self._failed += len(batch)

    def _send(self, batch: list[EmitSpan]) -> bool:
        try:
            spans = [each for span in batch for each in sdk_spans.convert(span, self._resource)]
            return self._exporter.export(spans) is SpanExportResult.SUCCESS
        except Exception as error:  # the thread must go on; the message could quote a secret header
            log.warning("%d spans were not exported: %s", len(batch), type(error).__name__)
            return False
