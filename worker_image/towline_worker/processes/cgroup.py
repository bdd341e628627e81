"""Reads the worker's CPU and memory limits, its memory in use and its OOM kills, from cgroup v1 or v2."""

import os
import time
from pathlib import Path

from towline.cpus import cpu_count

_FRESH_SECONDS = 1.0


class Cgroup:
    def __init__(self, mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")):
        self._mount = mount
        self._paths: dict[str, str] = {}  # by controller; cgroup v2 has one, named ""
        for line in _read(membership).splitlines():
            _, controllers, path = line.split(":", 2)
            self._paths |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
        self._kills = 0
        self._read_at = -_FRESH_SECONDS

    def _words(self, controller: str, name: str) -> list[str]:
        """Read a cgroup file.

        In a container the group may be at the root of the mount, whatever path /proc gives.
        """
        top = self._mount / controller
        return (_read(top / self._paths.get(controller, "") / name) or _read(top / name)).split()

    def oom_kills(self) -> int:
        words = self._words("memory", "memory.oom_control") or self._words("", "memory.events")
        self._kills = int(dict(zip(words[::2], words[1::2], strict=False)).get("oom_kill", 0))
        self._read_at = time.monotonic()
        return self._kills

    def recent_oom_kills(self) -> int:
        """The count of OOM kills, cached for a second so that each task can read it as it starts."""
        return self._kills if time.monotonic() - self._read_at < _FRESH_SECONDS else self.oom_kills()

    def capacity(self) -> dict[str, float]:
        cpu = float(cpu_count())
        quota = self._words("cpu", "cpu.cfs_quota_us") + self._words("cpu", "cpu.cfs_period_us")
        quota = quota or self._words("", "cpu.max")
        if len(quota) == 2 and quota[0].isdigit():
            cpu = min(cpu, int(quota[0]) / int(quota[1]))
        return {"cpu": cpu, "memory": float(self.memory_limit() or _host_memory())}

    def memory_limit(self) -> int | None:
        limit = self._words("memory", "memory.limit_in_bytes") or self._words("", "memory.max")
        return int(limit[0]) if limit and limit[0].isdigit() and int(limit[0]) < _host_memory() else None

    def memory_in_use(self) -> int:
        """The bytes that count against the limit, less the caches that the kernel can reclaim."""
        usage = self._words("memory", "memory.usage_in_bytes") or self._words("", "memory.current") or ["0"]
        words = self._words("memory", "memory.stat") or self._words("", "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        cache = (stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
        return int(usage[0]) - sum(map(int, cache)) - int(stat.get("slab_reclaimable", 0))


def _host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
