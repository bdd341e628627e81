"""Kills the largest task shortly before the container reaches its memory limit.

With cgroup v2 the kernel would kill every process in the container: the other tasks, and the agent with the
output that it has not stored yet.
"""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

from towline.protocol import limits
from towline_worker.processes.cgroup import Cgroup
from towline_worker.processes.manager import ProcessManager
from towline_worker.runner import process_tree

_MARGIN = 0.05  # of the limit, within the next two bounds
_LEAST_MARGIN, _MOST_MARGIN = 16 * limits.MIB, 256 * limits.MIB
# Of the limit. If tasks hold less, the memory is in /dev/shm or in a setup's daemon. Killing tasks would not
# free it, and the worker would go on to kill every later task, so the kernel is left to end the worker.
_LEAST_SHARE = 0.1
_FASTEST_GROWTH = 2 * limits.GIB  # bytes a second; the next check comes before that could use up what is left
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.003, 0.25


async def guard_memory(cgroup: Cgroup, processes: ProcessManager) -> None:
    """Runs until it is cancelled. The limit is read each time, since a pod can be resized in place."""
    while limit := cgroup.memory_limit():
        left = limit - min(max(limit * _MARGIN, _LEAST_MARGIN), _MOST_MARGIN) - cgroup.memory_in_use()
        pause = min(max(left / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if left < 0:
            children = process_tree.living_children()
            sizes = {process: _resident(process.pid, children) for process in processes.used()}
            if sum(sizes.values()) >= limit * _LEAST_SHARE:
                await max(sizes, key=sizes.__getitem__).kill_for_memory()
            else:
                pause = _LONGEST_PAUSE
        await asyncio.sleep(pause)


def _resident(root: int, children: dict[int, list[int]]) -> int:
    """The resident bytes of a process and its descendants, less mapped files, which can be reclaimed."""
    pids, kibibytes = [root], 0
    for pid in pids:
        pids += children.pop(pid, ())
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_bytes()
            sizes = dict(re.findall(rb"^(VmRSS|RssFile):\s*(\d+)", status, re.MULTILINE))
            kibibytes += int(sizes.get(b"VmRSS", 0)) - int(sizes.get(b"RssFile", 0))
    return kibibytes * 1024
