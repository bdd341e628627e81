"""One leader at a time, and nothing from one that may have been replaced."""

import asyncio

import pytest
from aiohttp import web
from tests.unit.kube.objects import Objects

from towline.resources.dispatch import DispatchStatus
from towline_operator.core.model.events import DispatchRef
from towline_operator.kube.api import DISPATCHES
from towline_operator.kube.lease import Lease, LeaseLost
from towline_operator.kube.records import KubeRecords

pytestmark = pytest.mark.slow  # leases expire on the real clock


class Line:
    """The way of one operator to the API server."""

    def __init__(self, objects):
        self.objects, self.is_up = objects, True

    async def handle(self, request):
        return await self.objects.handle(request) if self.is_up else web.json_response({}, status=503)


@pytest.fixture
def objects():
    return Objects()


@pytest.fixture
def operator(serve, objects):
    async def make(holder, seconds=1):
        line = Line(objects)
        return Lease(await serve(line.handle), "ns", "towline", holder, seconds), line

    return make


async def test_a_leader_that_cannot_renew_stops_before_another_takes_a_later_epoch(operator):
    (first, line), (second, _), reachable = await operator("first"), await operator("second"), []
    epoch = await first.acquire()
    line.is_up = False
    keeping = asyncio.create_task(first.keep(reachable.append))

    assert await second.acquire() == epoch + 1
    assert not first.is_held()
    line.is_up = True
    with pytest.raises(LeaseLost):
        await keeping
    assert True not in reachable


async def test_a_leader_sits_out_an_outage_and_its_requests_wait_for_the_end(operator, serve, objects):
    lease, line = await operator("only")
    await lease.acquire()
    keeping = asyncio.create_task(lease.keep(lambda _: None))
    line.is_up = False
    await lease.until_lapsed()

    async def note(_):
        return web.json_response({"held": lease.is_held()})

    asked = asyncio.create_task((await serve(note, fence=lease.until_held)).get("/x"))
    line.is_up = True
    assert await asked == {"held": True}
    assert keeping.cancel()


async def test_a_pod_retakes_its_own_lease_without_waiting_for_it_to_expire(operator):
    (before, _), (after, _) = await operator("pod", 10**6), await operator("pod", 10**6)
    assert await before.acquire() + 1 == await after.acquire()


async def test_a_standby_gives_the_holder_of_a_deleted_lease_time_to_stop(operator, objects):
    (first, _), (second, _) = await operator("first"), await operator("second")
    epoch = await first.acquire()
    acquiring = asyncio.create_task(second.acquire())
    while not second.standing_by:
        await asyncio.sleep(0.01)
    objects.clear()
    assert await acquiring > epoch
    assert not first.is_held()


async def test_a_status_that_was_on_its_way_when_its_leader_lapsed_overwrites_nothing(serve, objects):
    dispatch, path = DispatchRef("ns", "run", "uid"), DISPATCHES.path("ns", "run")
    metadata = {"namespace": "ns", "name": "run", "uid": "uid", "generation": 1, "creationTimestamp": None}
    objects.put(path, {"metadata": metadata, "spec": {}})
    passes, fenced = [1], asyncio.Event()

    async def fence():
        if not passes:
            fenced.set()
            await asyncio.Event().wait()
        passes.pop()

    old, new = (
        KubeRecords(api, api, lambda _: None, None)
        for api in (await serve(objects.handle, fence=fence), await serve(objects.handle))
    )
    for records in (old, new):
        records.dispatches.observe(objects[path])
    objects.put(path, objects[path])  # a user's edit, which the successor has yet to hear of
    await new.write_dispatch(dispatch, DispatchStatus(progress="2/3"))

    late = asyncio.create_task(old.write_dispatch(dispatch, DispatchStatus(progress="1/3")))
    await asyncio.wait([late, asyncio.create_task(fenced.wait())], return_when=asyncio.FIRST_COMPLETED)
    assert objects[path]["status"]["progress"] == "2/3"
    late.cancel()


async def test_a_leader_knows_whether_the_one_before_it_stopped_in_good_order(operator):
    (first, _), (second, _), (third, _) = [await operator(name) for name in ("first", "second", "third")]
    await first.acquire()
    await first.release()
    await second.acquire()
    await third.acquire()
    assert (second.after_crash, third.after_crash) == (False, True)
