"""Answers that a healthy cluster does not give on demand. The rest is tested on a real one."""

import asyncio

import pytest
from aiohttp import web

from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import ApiError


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
    with pytest.raises(ApiError):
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
