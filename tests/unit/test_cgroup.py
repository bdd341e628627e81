import mmap
import os
from unittest.mock import AsyncMock, Mock

import pytest

from towline.protocol.limits import GIB, MIB
from towline_worker.processes import memory_guard
from towline_worker.processes.cgroup import Cgroup

V1 = {
    "memory/{}memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
    "memory/{}memory.limit_in_bytes": "1048576\n",
    "cpu/{}cpu.cfs_quota_us": "50000\n",
    "cpu/{}cpu.cfs_period_us": "100000\n",
}
V2 = {
    "{}memory.events": "low 0\nhigh 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 0\n",
    "{}memory.max": "1048576\n",
    "{}cpu.max": "50000 100000\n",
}


def cgroup(mount, membership, files, place=""):
    for name, text in {"membership": membership, **files}.items():
        path = mount / name.format(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Cgroup(mount, mount / "membership")


@pytest.mark.parametrize("place", ["", "pods/a/"], ids=["in a container", "on a host"])
@pytest.mark.parametrize(
    ("membership", "files"), [("4:memory:/pods/a\n2:cpu,cpuacct:/pods/a\n0::/\n", V1), ("0::/pods/a\n", V2)]
)
def test_limits_and_kills_are_read_from_either_version(tmp_path, membership, files, place):
    group = cgroup(tmp_path, membership, files, place)
    assert (group.capacity(), group.oom_kills()) == ({"cpu": 0.5, "memory": 1048576}, 3)


def test_with_no_limit_the_capacity_is_the_machines(tmp_path):
    unlimited = cgroup(tmp_path, "0::/\n", {"memory.max": "max\n", "cpu.max": "max 100000\n"})
    absent = Cgroup(tmp_path / "none", tmp_path / "none")
    assert unlimited.capacity() == absent.capacity()
    assert (absent.capacity()["cpu"] >= 1, absent.oom_kills()) == (True, 0)


def test_the_kernels_caches_of_files_and_of_their_names_are_not_in_use(tmp_path):
    stat = "anon 10 active_file 20 inactive_file 30 slab_reclaimable 40"
    assert cgroup(tmp_path, "0::/\n", {"memory.current": "100", "memory.stat": stat}).memory_in_use() == 10


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="only Linux has cgroups")
def test_a_mapped_file_does_not_make_a_task_large(tmp_path):
    (file := tmp_path / "data").write_bytes(b"x" * 32 * MIB)
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        before = memory_guard._resident(os.getpid(), {})
        assert mapped.find(b"y") == -1
        assert 0 < memory_guard._resident(os.getpid(), {}) < before + 16 * MIB


@pytest.mark.parametrize(("held", "kills"), [(30 * MIB, 0), (300 * MIB, 1)])
async def test_no_task_is_killed_for_memory_that_tasks_do_not_hold(monkeypatch, held, kills):
    full = Mock(**{"memory_limit.side_effect": [GIB, None], "memory_in_use.return_value": GIB})
    task = AsyncMock()
    monkeypatch.setattr(memory_guard, "_resident", lambda *_: held)
    await memory_guard.guard_memory(full, Mock(used=lambda: [task]))
    assert task.kill_for_memory.await_count == kills
