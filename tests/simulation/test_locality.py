"""A job goes where its large inputs are, unless it would finish sooner elsewhere."""

from collections import Counter

from tests.simulation.world import task, tasks

from towline.protocol.open_items import Item
from towline_operator.core.model import events

GB = 10**9


def shares(world, prefix):
    return sorted(
        Counter(each.worker.name for each in world.attempts if each.task.startswith(prefix)).values()
    )


def test_chains_side_by_side_each_stay_on_their_worker(world):
    world.warm(4)
    graph = [
        task(f"{lane}{hop}", 0.1 + 0.07 * number, uses=[f"{lane}{hop - 1}"] if hop else [], bytes=GB)
        for number, lane in enumerate("abc")
        for hop in range(6)
    ]
    world.finish(world.apply(graph))
    assert world.fetched_bytes == 0 and shares(world, "") == [6, 6, 6]


def test_an_item_follows_the_item_whose_result_it_takes(world):
    world.warm(4)
    first = task("first", [0.4, 0.3, 0.2, 0.1], bytes=GB, fields={"forEach": {"range": 4}})
    second = task("second", 0.1, fields={"forEach": {"$each": "first"}})
    world.finish(world.apply([first, second]))
    assert world.fetched_bytes == 0 and shares(world, "second") == [1, 1, 1, 1]


def test_an_added_item_goes_where_its_argument_was_made(world):
    world.warm(4)
    dispatch = world.apply([task("calls", 0.1, bytes=GB, fields={"forEach": {"open": True}})], open=True)
    world.run_for(0.1)
    world.tell(events.ItemsAdded(dispatch.ref.uid, "calls", 0, [Item("0")] * 4))
    world.run_for(1)
    for index, earlier in enumerate(world.attempts[::-1], 4):
        world.tell(events.ItemsAdded(dispatch.ref.uid, "calls", index, [Item(f"[{earlier.result}]")]))
        world.run_for(1)
    assert world.fetched_bytes == 0 and shares(world, "calls") == [2, 2, 2, 2]


def test_long_items_leave_no_slot_idle_for_the_sake_of_their_inputs(world):
    (holder,) = world.warm(1)
    first = task("first", 0.01, bytes=GB // 10, fields={"forEach": {"range": 4}})
    second = task("second", 60, fields={"forEach": {"$each": "first"}, "priority": -1})
    world.apply([first, second])
    world.run_for(1)
    others = world.warm(4)
    world.run_for(5)
    assert [len(each.running) for each in (holder, *others)] == [1, 1, 1, 1]


def test_workers_on_one_volume_share_the_readers_at_once(world):
    world.volume = "shared"
    world.warm(4)
    world.finish(world.apply([task("data", bytes=GB), *tasks(8, 0.1, uses=["data"])]))
    assert world.fetched_bytes == 0 and shares(world, "t") == [2, 2, 2, 2]


def test_a_volume_is_forgotten_with_its_last_worker(world):
    world.volume = "shared"
    world.warm(2)
    world.finish(world.apply([task("data", bytes=GB), *tasks(2, 0.1, uses=["data"])]))
    (pool,) = world.operator.core.state.pools.values()
    assert list(pool.volumes["shared"].values()) == [2]
    world.pool(minWorkers=0, maxWorkers=2)
    world.run_until(lambda: not pool.workers, limit=3600)
    assert not pool.volumes
