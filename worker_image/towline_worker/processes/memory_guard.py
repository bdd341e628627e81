"""Kills the largest task shortly before the container reaches its memory limit.

With cgroup v2 the kernel would kill every process in the container: the other tasks, and the agent with the
output that it has not stored yet.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from towline.protocol import limits
from towline_worker.processes.cgroup import Cgroup
from towline_worker.processes.manager import ProcessManager
from towline_worker.runner import process_tree

_MARGIN = 0.05  # of the limit, within the next two bounds
_LEAST_MARGIN, _MOST_MARGIN = 16 * limits.MIB, 256 * limits.MIB
_FASTEST_GROWTH = 2 * limits.GIB  # bytes a second; the next check comes before that could use up what is left
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.003, 0.25


async def guard_memory(cgroup: Cgroup, processes: ProcessManager) -> None:
    """Runs until it is cancelled. The limit is read each time, since a pod can be resized in place."""
    while limit := cgroup.memory_limit():
        left = limit - min(max(limit * _MARGIN, _LEAST_MARGIN), _MOST_MARGIN) - cgroup.memory_in_use()
        if left < 0 and (users := processes.used()):
            children = process_tree.living_children()
            await max(users, key=lambda process: _resident(process.pid, children)).kill_for_memory()
        await asyncio.sleep(min(max(left / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _resident(root: int, children: dict[int, list[int]]) -> int:
    """The resident bytes of a process and its descendants."""
    pids, pages = [root], 0
    for pid in pids:
        pids += children.pop(pid, ())
        with suppress(OSError):
            pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")
