import pytest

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
