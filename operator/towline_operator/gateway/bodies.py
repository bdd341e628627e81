"""An object as the body of a request."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from aiohttp import web

from towline.protocol import limits

_HASHED_IN_PLACE_BYTES = 64 * limits.KIB


def check_size(size: int) -> None:
    if size > limits.OBJECT_BYTES:
        text = f"an object has at most {limits.OBJECT_BYTES // limits.GIB} GiB"
        raise web.HTTPRequestEntityTooLarge(limits.OBJECT_BYTES, limits.OBJECT_BYTES + 1, text=text)


async def checked(request: web.Request, digest: str | None) -> AsyncIterator[bytes]:
    """The body, in pieces. Each is hashed in a thread while the caller stores it."""
    hashed, size, loop = hashlib.sha256(), 0, asyncio.get_running_loop()
    async for piece in request.content.iter_chunked(limits.MIB):
        check_size(size := size + len(piece))
        if len(piece) <= _HASHED_IN_PLACE_BYTES:
            hashed.update(piece)
            yield piece
        else:
            hashing = loop.run_in_executor(None, hashed.update, piece)
            yield piece
            await hashing
    if digest and hashed.hexdigest() != digest:
        raise web.HTTPBadRequest(text="the bytes do not have the digest that names them")
