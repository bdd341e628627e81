import contextlib

import pytest
from aiohttp import test_utils
from tests.unit.kube.api_server import ApiServer

from towline_operator.kube.api import ApiClient, Cluster


@pytest.fixture
async def serve(tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def start(handler, **options):
            server = await stack.enter_async_context(test_utils.RawTestServer(handler))
            (tmp_path / "token").write_text("first\n")
            cluster = Cluster(str(server.make_url("")), tmp_path / "token")
            return await stack.enter_async_context(ApiClient(cluster, connections=2, **options))

        yield start


@pytest.fixture
def api_server():
    return ApiServer()


@pytest.fixture
async def client(serve, api_server):
    return await serve(api_server.handle)
