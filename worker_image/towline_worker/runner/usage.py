"""Measures the CPU time and peak memory of each attempt in a process that serves many.

The agent's `processes.usage` adds what only an observer can see: processes that run at the same time, and
those that are killed.
"""

import os
import re
import resource
import sys
import time
from contextlib import suppress

from towline.executors import command
from towline_worker.runner.protocol import MEASURED_SECONDS

_FRESH_SECONDS = 0.001
_RESET_PEAK = b"5"  # see clear_refs in proc(5)
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class UsageMeter:
    def __init__(self) -> None:
        self._clear_refs: int | None = None
        with suppress(OSError):  # only Linux can forget an earlier peak
            self._clear_refs = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self._began = self._baseline_at = -_FRESH_SECONDS

    def begin(self) -> None:
        """Attempts that begin within a millisecond share a baseline, so the tiniest pay almost nothing."""
        self._began = now = time.monotonic()
        if now - self._baseline_at >= _FRESH_SECONDS:
            self._baseline_at, command.peak_rss = now, 0
            self._cpu, self._childrens_peak = _totals()
            if self._clear_refs is not None:
                try:
                    os.write(self._clear_refs, _RESET_PEAK)
                except OSError:
                    self._clear_refs = None

    def end(self, *, has_failed: bool) -> tuple[float, int] | None:
        """The CPU seconds and the peak bytes, which are 0 if unknown. None after a very short success."""
        if time.monotonic() - self._began < MEASURED_SECONDS and not has_failed:
            return None
        cpu, childrens_peak = _totals()
        # The kernel keeps the peak of the largest child ever, so only a new record is this attempt's.
        child = max(command.peak_rss, childrens_peak if childrens_peak > self._childrens_peak else 0)
        own = 0 if self._clear_refs is None else _own_peak()
        return cpu - self._cpu, max(own, child * _MAXRSS_UNIT)


def _totals() -> tuple[float, int]:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime, children.ru_maxrss


def _own_peak() -> int:
    with suppress(OSError, MemoryError), open("/proc/self/status", "rb", buffering=0) as file:
        if found := re.search(rb"VmHWM:\s*(\d+)", file.read(4096)):
            return int(found[1]) * 1024
    return 0
