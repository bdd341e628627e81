"""Brief tasks run in batches, and nothing that a user or the operator can see is different for it."""

import sys

import pytest
from tests.integration.worker.scripted import DISPATCH, invocation
from tests.waiting import until

from towline.protocol import wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there are batches only on Linux")

SOURCE = """
    import os, subprocess, time, towline

    def item(index, odd, how, starts):
        with open(starts, "a") as file:
            print(index, file=file)
        assert os.listdir() == [] and "LEFT" not in os.environ
        if index == odd:
            exec(how)
        return index
"""
COUNT, ODD = 400, 300  # late enough for batches to have grown


class Items:
    """One frame of brief items, of which one does something out of the ordinary."""

    def __init__(self, operator):
        self.operator, self.starts = operator, operator.directory / "starts"
        self.ids = [f"1-item-{index}" for index in range(COUNT)]

    async def send(self, how="pass", **fields):
        await self.operator.define(SOURCE)
        called = invocation("item", {"$item": "index"}, ODD, how, str(self.starts))
        assigns = [
            wire.Assign(each, DISPATCH, 0, 1, index, brief=True) for index, each in enumerate(self.ids)
        ]
        await self.operator.send(wire.DefineTask(DISPATCH, 0, "items", called, **fields), *assigns)

    async def outcomes(self, count=COUNT):
        await until(lambda: len(self.operator.seen(wire.Finished)) >= count)
        found = {each.id: each.outcome for each in self.operator.seen(wire.Finished)}
        return {index: found[each] for index, each in enumerate(self.ids) if each in found}

    def started(self):
        return sorted(map(int, self.starts.read_text().split()))


@pytest.fixture
def items(linked):
    return Items(linked)


async def test_most_batchable_tasks_finish_with_no_word_of_their_start(items, linked):
    await items.send()
    outcomes = await items.outcomes()
    assert [each.result for each in outcomes.values()] == [str(index) for index in range(COUNT)]
    assert items.started() == list(range(COUNT))
    assert len(linked.seen(wire.Started)) < COUNT / 2
    following = zip(list(outcomes.values())[:-1], list(outcomes.values())[1:], strict=True)
    assert sum(one.ended == other.started for one, other in following) > COUNT / 2, "there were no batches"
    times = [moment for each in outcomes.values() for moment in (each.started, each.ended)]
    assert times == sorted(times)


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("raise ValueError", "Exception"),
        ("os._exit(3)", "Crashed"),
        ("time.sleep(1000)", "Timeout"),
        ("open('file', 'w').close(); os.environ['LEFT'] = '1'; os.chdir('/')", None),
        ("subprocess.Popen(['sleep', '1000'])", None),
        ("assert towline.counter('c', 'worker').next() == 0", None),
    ],
)
async def test_what_one_task_of_a_batch_does_stays_its_own(items, how, reason):
    await items.send(how, timeout=3.0 if reason == "Timeout" else None)
    outcomes = await items.outcomes()
    failures = {index: each.failure.reason for index, each in outcomes.items() if each.failure}
    assert failures == ({ODD: reason} if reason else {})
    assert items.started() == list(range(COUNT))


async def test_output_belongs_to_the_task_that_wrote_it(items, linked):
    await items.send("print('mine')")
    await items.outcomes()
    assert [(entry.index, entry.text) for entry in linked.log_entries()] == [(ODD, "mine\n")]


async def test_a_long_task_holds_back_neither_the_results_before_it_nor_the_tasks_behind_it(items, linked):
    await items.send("time.sleep(1000)")
    await linked.expect(wire.Started, id=items.ids[ODD])
    assert list(await items.outcomes(ODD)) == list(range(ODD))
    await linked.send(wire.Revoke(items.ids[ODD:]))
    assert (await linked.expect(wire.Released)).ids == items.ids[ODD + 1 :]
    assert (await linked.expect(wire.Kept)).ids == [items.ids[ODD]]
    await linked.send(wire.Cancel([items.ids[ODD]]))
    assert (await linked.outcome(items.ids[ODD])).failure.reason == "Cancelled"
    assert items.started()[:ODD] == list(range(ODD)) and max(items.started()) <= ODD


async def test_another_slot_takes_the_tasks_behind_a_long_one(operator):
    await operator.start_agent(**{wire.SLOTS_VARIABLE: 2})
    items = Items(operator)
    await items.send("time.sleep(1000)")
    assert list(await items.outcomes(COUNT - 1)) == [index for index in range(COUNT) if index != ODD]


async def test_a_task_that_is_asked_back_in_mid_batch_is_released_or_runs_never_both(items, linked):
    await items.send()
    await until(lambda: len(linked.seen(wire.Finished)) > 5)
    for start in range(10):
        await linked.send(wire.Revoke(items.ids[start::20]))
    await linked.settle()
    released = {each for message in linked.seen(wire.Released) for each in message.ids}
    ran = [index for index, each in enumerate(items.ids) if each not in released]
    assert list(await items.outcomes(len(ran))) == ran == items.started()
