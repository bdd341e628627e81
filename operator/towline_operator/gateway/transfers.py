"""Serves the objects of a store that is a directory at signed URLs, as a bucket would.

It needs no engine, so it can run in a process of its own, where large values take no time from scheduling.
"""

import hashlib
import hmac
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from towline.protocol import limits
from towline_operator.gateway import bodies
from towline_operator.store.base import StoreError, StoreFull
from towline_operator.store.directory import DirectoryStore

LEAST_BYTES = limits.MIB  # a smaller object costs the operator less than a second request does

# Given a key and a method, it returns a signed URL, or None if the operator must serve the object itself.
Sign = Callable[[str, str], Awaitable[str | None]]
SIGN: web.AppKey[Sign] = web.AppKey("sign")

_SIGNED_SECONDS = 300  # a transfer need only begin within this


def _signature(secret: str, method: str, key: str, expires: str) -> str:
    text = f"{method} {expires} {key}".encode(errors="replace")
    return hmac.new(secret.encode(), text, hashlib.sha256).hexdigest()


def signed_path(secret: str, key: str, method: str) -> str:
    expires = str(int(time.time()) + _SIGNED_SECONDS)
    return f"/{key}?expires={expires}&signature={_signature(secret, method, key, expires)}"


def make_app(root: Path, secret: str) -> web.Application:
    store = DirectoryStore(root)

    @web.middleware
    async def authorize(request: web.Request, handler: Handler) -> web.StreamResponse:
        expires, given = request.query.get("expires", ""), request.query.get("signature", "")
        expected = _signature(secret, request.method, request.path[1:], expires)
        if not (given.isascii() and hmac.compare_digest(given, expected) and time.time() < int(expires)):
            raise web.HTTPForbidden(text="this needs a URL that the operator has lately signed")
        return await handler(request)

    async def get(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(root / request.match_info["key"], chunk_size=limits.MIB)

    async def put(request: web.Request) -> web.Response:
        key = request.match_info["key"]
        bodies.check_size(request.content_length or 0)
        try:
            await store.put(key, bodies.checked(request, digest=key.rpartition("/")[2]))
        except StoreFull as error:
            raise web.HTTPInsufficientStorage(text=str(error)) from None
        except StoreError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        except ConnectionError:
            raise web.HTTPBadRequest(text="the connection broke") from None
        return web.Response(status=204)

    app = web.Application(middlewares=[authorize], handler_args={"read_bufsize": limits.MIB})
    app.add_routes([web.get("/{key:.+}", get, allow_head=False), web.put("/{key:.+}", put)])
    return app
