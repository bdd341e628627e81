"""The latency and failure count of status writes, for Prometheus."""

import time
from collections.abc import Awaitable
from typing import TypeVar

from towline_operator.core.model.metrics import WRITE_BOUNDS, Histogram
from towline_operator.engine.platform import Unavailable

T = TypeVar("T")


class WriteMetrics:
    def __init__(self) -> None:
        self.seconds = Histogram(WRITE_BOUNDS)
        self.failures = 0

    async def timed(self, write: Awaitable[T]) -> T:
        began = time.monotonic()
        try:
            return await write
        except Unavailable:
            self.failures += 1
            raise
        finally:
            self.seconds.observe(time.monotonic() - began)
