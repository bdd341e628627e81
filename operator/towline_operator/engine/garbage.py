"""Keeps the pauses of Python's garbage collector short while large graphs are in memory."""

import gc
import math
import time

# With the default thresholds, the collector rescans a large graph many times as it is built.
_THRESHOLDS = (20_000, 3, 10)
_SECONDS_FROZEN = 3600.0
_SECONDS_LARGE = 10.0  # a graph that has just been compiled has no nodes yet


class Collector:
    """A full collection of 100,000 nodes takes seconds, so what survives beside them is not scanned again.

    A run's nodes are freed by their reference counts. Other garbage among the frozen objects is collected
    once the graphs are gone, or else once an hour.
    """

    def __init__(self) -> None:
        self._frozen_since: float | None = None
        self._large_until = -math.inf

    def __enter__(self) -> None:
        gc.freeze()
        gc.set_threshold(*_THRESHOLDS)
        gc.callbacks.append(self._freeze_survivors)

    def __exit__(self, *_: object) -> None:
        gc.callbacks.remove(self._freeze_survivors)

    def update(self, *, is_large: bool) -> None:
        now, since = time.monotonic(), self._frozen_since
        if is_large:
            self._large_until = now + _SECONDS_LARGE
        if since is not None and now > min(self._large_until, since + _SECONDS_FROZEN):
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            self._frozen_since = None

    def _freeze_survivors(self, phase: str, _: dict[str, int]) -> None:
        if phase == "stop" and time.monotonic() < self._large_until:
            gc.freeze()
            self._frozen_since = self._frozen_since or time.monotonic()
