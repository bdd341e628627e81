import contextlib

import pytest
from aiohttp import test_utils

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
