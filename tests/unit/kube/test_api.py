"""Answers that a healthy cluster does not give on demand. The rest is tested on a real one."""

import asyncio
import contextlib

import pytest
from aiohttp import test_utils, web

from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import Api, Cluster, Refused
from towline_operator.kube.lease import Lease, LeaseLost


@pytest.fixture
async def serve(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def start(handler, **options):
            server = await stack.enter_async_context(test_utils.RawTestServer(handler))
            (tmp_path / "token").write_text("first\n")
            cluster = Cluster(str(server.make_url("")), tmp_path / "token")
            return await stack.enter_async_context(Api(cluster, connections=2, **options))

        yield start


async def test_a_throttled_write_is_sent_again(serve):
    statuses = [429, 429, 201]

    async def handler(request):
        return web.json_response(await request.json(), status=statuses.pop(0), headers={"Retry-After": "0"})

    assert await (await serve(handler)).write("POST", "/x", {"a": 1}) == {"a": 1}


async def test_a_rotated_token_is_read_after_a_refusal(serve, tmp_path):
    async def handler(request):
        return web.json_response(
            {}, status=200 if request.headers["Authorization"] == "Bearer second" else 401
        )

    api = await serve(handler)
    with pytest.raises(Refused):
        await api.get("/x")
    (tmp_path / "token").write_text("second\n")
    assert await api.get("/x") == {}


async def test_silence_and_a_proxys_error_page_are_both_unavailable(serve):
    async def handler(request):
        if request.path == "/silent":
            await asyncio.Event().wait()
        return web.Response(status=502, text="<h1>Bad Gateway</h1>")

    with pytest.raises(Unavailable, match="no answer in time"):
        await (await serve(handler, timeout=0.05)).get("/silent")
    with pytest.raises(Unavailable, match=r"502.*Bad Gateway"):
        await (await serve(handler)).get("/x")


class LeaseServer:
    def __init__(self):
        self.lease, self.version = None, 0

    async def handle(self, request):
        if request.method != "GET":
            self.lease, self.version = await request.json(), self.version + 1
            self.lease["metadata"]["resourceVersion"] = str(self.version)
        return web.json_response(self.lease or {}, status=200 if self.lease else 404)


async def test_a_leader_that_cannot_renew_stops_before_another_takes_a_later_epoch(serve):
    server, reachable = LeaseServer(), []

    async def cut_off(request):
        return await server.handle(request) if server.version == 0 else web.json_response({}, status=503)

    first = Lease(await serve(cut_off), "ns", "towline", "first", seconds=1)
    epoch = await first.acquire()
    keeping = asyncio.create_task(first.keep(reachable.append))

    assert (
        await Lease(await serve(server.handle), "ns", "towline", "second", seconds=1).acquire() == epoch + 1
    )
    assert isinstance(keeping.exception(), LeaseLost)
    assert True not in reachable


async def test_a_pod_retakes_its_own_lease_without_waiting_for_it_to_expire(serve):
    api = await serve(LeaseServer().handle)
    epoch = await Lease(api, "ns", "towline", "pod", seconds=10**6).acquire()
    assert await Lease(api, "ns", "towline", "pod", seconds=10**6).acquire() == epoch + 1
