"""Samples the CPU time and memory of a runner and its descendants while an attempt lasts.

This adds to what the runner measures itself (`runner.usage`), and is all that is known if it is killed.
"""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from towline_worker.runner import process_tree

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
_PAUSE_PER_COST = 100  # so sampling takes at most a hundredth of a core
_TICKS = os.sysconf("SC_CLK_TCK")


class UsageSampler:
    """An attempt that ends before the first sample costs only a timer."""

    def __init__(self, pid: int) -> None:
        self.cpu_seconds = 0.0  # since the first sample
        self.peak_bytes = 0
        self._pid = pid
        self._first_cpu: float | None = None
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_SHORTEST_PAUSE, self._start)

    def stop(self) -> None:
        self._pending.cancel()

    def _start(self) -> None:
        self._pending = asyncio.create_task(self._sample())

    async def _sample(self) -> None:
        began = time.monotonic()
        while True:
            cpu, resident, cost = await asyncio.to_thread(_measure, self._pid)
            self._first_cpu = cpu if self._first_cpu is None else self._first_cpu
            self.cpu_seconds = max(self.cpu_seconds, cpu - self._first_cpu)
            self.peak_bytes = max(self.peak_bytes, resident)
            pause = min(max((time.monotonic() - began) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            await asyncio.sleep(max(pause, cost * _PAUSE_PER_COST))


def _measure(root: int) -> tuple[float, int, float]:
    """The CPU seconds and resident bytes of a process tree, and the CPU seconds that reading them took."""
    began, ticks, shares, largest = time.thread_time(), 0, 0, 0
    # Parents come first, so a child that is reaped meanwhile is not counted twice.
    pids = [root, *process_tree.descendants(root)]
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
            ticks += sum(map(int, fields[11:15]))  # its own time, and that of the children that it has reaped
            # Not its peak, which may be from an earlier attempt.
            largest = max(largest, _bytes(pid, "status", b"VmRSS"))
            if len(pids) > 1:  # forks share pages, which their proportional sizes count once
                shares += _bytes(pid, "smaps_rollup", b"Pss")
    return ticks / _TICKS, max(largest, shares), time.thread_time() - began


def _bytes(pid: int, file: str, field: bytes) -> int:
    found = re.search(rb"\n%b:\s*(\d+)" % field, Path(f"/proc/{pid}/{file}").read_bytes())
    return int(found[1]) * 1024 if found else 0
