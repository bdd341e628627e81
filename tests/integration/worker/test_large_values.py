"""Large values in real agents: copies for each host, damage, and memory."""

import os

import numpy as np
import psutil
import pytest
from tests.integration.worker.scripted import Operator
from tests.integration.worker.test_data import digest_in, downloads
from tests.waiting import until

from towline.protocol import wire
from towline.protocol.limits import MIB

SOURCE = """
    import os, time, tracemalloc
    import numpy

    def make(size):
        return numpy.ones(size, "u1")

    def change(array):
        array += 1
        return int(array.sum())

    def total(array, gate=None):
        while gate and not os.path.exists(gate):
            open(gate + ".reached", "w").close()
            time.sleep(0.01)
        return int(array.sum())

    def was_seen(data, seen=[]):
        seen.append(data)
        return len(seen) == 2 and seen.pop() is seen.pop()

    def peak():
        tracemalloc.start()
        return tracemalloc.get_traced_memory()[1]
"""


@pytest.fixture
async def local(linked, tmp_path):
    linked.locate = lambda _, name: (tmp_path / "store" / name).as_uri()
    await linked.define(SOURCE)
    return linked


@pytest.fixture
async def second(operator, tmp_path):
    """Another worker's connection to the same store. Its agent is not started."""
    (tmp_path / "second").mkdir()
    second = Operator(tmp_path / "second")
    await second.listen()
    second.objects, second.transfers = operator.objects, operator.transfers
    yield second
    await second.close()


async def made(operator, size):
    return (await operator.outcome(await operator.assign("make", size))).result


def bytes_read(operator):
    return psutil.Process(operator.agent.pid).io_counters().read_chars


async def test_a_local_value_is_one_file_that_no_process_reads_or_copies(local, tmp_path):
    await local.run("peak")
    before, text = bytes_read(local), await made(local, 32 * MIB)
    assert await local.run("peak") < 1.1 * 32 * MIB
    await local.run("tracemalloc:reset_peak")
    for _ in range(2):  # the second would see what the first has changed
        assert await local.run("change", {"$value": text}) == 2 * 32 * MIB
    assert await local.run("peak") < MIB and bytes_read(local) - before < MIB
    assert (tmp_path / "store/objects" / digest_in(text)).stat().st_nlink == 2


async def test_bytes_are_shared_by_the_tasks_that_follow_them_and_then_let_go(local):
    def resident():
        return max(each.memory_info().rss for each in psutil.Process(local.agent.pid).children())

    traced = "__import__('tracemalloc').get_traced_memory()[0]"
    await local.run("peak")
    text = (await local.outcome(await local.assign("os:urandom", 64 * MIB))).result
    sent = [await local.assign("was_seen", {"$value": text}, node=node) for node in (1, 2)]
    assert [await local.result(each) for each in sent] == [False, True]
    assert await local.run("builtins:eval", traced) < MIB
    before = resident()
    await local.run("builtins:len", {"$value": text})
    await until(lambda: resident() < before + 16 * MIB)


async def test_a_link_from_the_local_store_is_not_hashed_again(operator, tmp_path):
    await operator.start_agent(TOWLINE_CACHE_BYTES=0)
    operator.locate = lambda _, name: (tmp_path / "store" / name).as_uri()
    await operator.define(SOURCE)
    text, before = await made(operator, 8 * MIB), bytes_read(operator)
    assert not list(tmp_path.glob("scratch/*/cache/*"))
    assert await operator.run("total", {"$value": text}) == 8 * MIB
    assert bytes_read(operator) - before < MIB


def cut_short(path):
    os.truncate(path, 4096)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(MIB // 2)
        file.write(b"damage")


async def test_damage_before_or_during_a_task_is_named(local, tmp_path):
    for number, damage in enumerate((cut_short, overwrite)):
        text, gate = await made(local, MIB), tmp_path / f"gate{number}"
        assignment = await local.assign("total", {"$value": text}, str(gate))
        await until(gate.with_suffix(".reached").exists)
        damage(stored := tmp_path / "store/objects" / digest_in(text))
        gate.touch()
        during = await local.outcome(assignment)
        assert (during.result, during.failure.reason) == (None, "BadInput")
        assert "was damaged while it was in use" in during.failure.message

        assert await made(local, MIB) == text  # which mends the store
        assert await local.run("total", {"$value": text}) == MIB
        damage(stored)
        before = await local.failure("total", {"$value": text})
        assert before.reason == "BadInput" and "the store's copy is damaged" in before.message


async def test_damage_to_the_cache_costs_a_download(linked, tmp_path):
    await linked.define(SOURCE)
    text = await made(linked, MIB)
    overwrite(*tmp_path.glob("scratch/*/cache/*"))
    assert await linked.run("total", {"$value": text}) == MIB and len(downloads(linked)) == 1


async def test_workers_with_one_scratch_volume_download_and_keep_one_copy(operator, second, tmp_path):
    (left := tmp_path / "scratch/towline-killed").mkdir(parents=True)
    (left / "host-1.lock").touch()
    (elsewhere := tmp_path / "scratch/towline-elsewhere").mkdir()
    (elsewhere / "host-2.lock").touch()
    pair, shared = (operator, second), {wire.SCRATCH_VARIABLE: tmp_path / "scratch", wire.PARENT_VARIABLE: ""}
    (volume,) = {(await each.start_agent(**shared)).volume for each in pair}
    text = operator.store(np.ones(16 * MIB, "u1"))
    for each in pair:
        await each.define(SOURCE)
        await each.run("make", 1)
    assignments = [await each.assign("total", {"$value": text}) for each in pair]
    assert [await each.result(id) for each, id in zip(pair, assignments, strict=True)] == [16 * MIB] * 2
    assert volume and len(downloads(operator)) == 1
    assert [path.stat().st_nlink for path in tmp_path.glob("scratch/*/cache/*")] == [2, 2]
    assert not left.exists() and elsewhere.exists()


async def test_the_agents_memory_does_not_grow_with_a_value(operator):
    def peak():
        with open(f"/proc/{operator.agent.pid}/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    await operator.start_agent(TOWLINE_CACHE_BYTES=0)
    await operator.define(SOURCE)
    peaks = []
    for size in (8 * MIB, 96 * MIB):
        assert await operator.run("total", {"$value": await made(operator, size)}) == size
        peaks.append(peak())
    assert len(downloads(operator)) == 2 and peaks[1] - peaks[0] < 24 * MIB


async def test_the_allocators_setting_is_not_passed_on_to_commands(linked):
    await linked.define()
    assert await linked.run(command=["sh", "-c", "echo ${GLIBC_TUNABLES-none}"]) == "none"
    assert b"hugetlb" in await linked.run("builtins:eval", "open('/proc/self/environ', 'rb').read()")
