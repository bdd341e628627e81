"""The routes of `towline.store.layout`. Bytes are streamed, and never held whole."""

import hashlib
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing

from aiohttp import web

from towline.protocol import limits
from towline.store import layout
from towline_operator.engine.engine import Engine, TrackedDispatch
from towline_operator.engine.template_catalog import TrackedTemplate
from towline_operator.gateway.callers import Callers, check_token, is_client
from towline_operator.store.base import NoSuchObject, Store, StoreError

_OBJECTS = layout.object_name("")


def _key(tracked: TrackedDispatch | TrackedTemplate, name: object) -> str:
    if not isinstance(name, str) or not layout.is_name(name):
        raise web.HTTPBadRequest(text="that is not the name of an object")
    return layout.key(tracked.ref.namespace, tracked.ref.uid, tracked.ref.root, name)


def _too_large() -> web.HTTPException:
    text = f"an object has at most {limits.OBJECT_BYTES // limits.GIB} GiB"
    return web.HTTPRequestEntityTooLarge(limits.OBJECT_BYTES, limits.OBJECT_BYTES + 1, text=text)


async def _checked_body(request: web.Request, digest: str | None) -> AsyncIterator[bytes]:
    hashed, size = hashlib.sha256(), 0
    async for piece in request.content.iter_chunked(limits.MIB):
        size += len(piece)
        if size > limits.OBJECT_BYTES:
            raise _too_large()
        hashed.update(piece)
        yield piece
    if digest and hashed.hexdigest() != digest:
        raise web.HTTPBadRequest(text="the bytes do not have the digest that names them")


class DataRoutes:
    def __init__(self, engine: Engine, store: Store, callers: Callers) -> None:
        self._engine, self._store, self._callers = engine, store, callers

    async def locate(self, request: web.Request) -> web.Response:
        """Tell a worker where to transfer an object: at the store directly if possible, or else here."""
        worker = await self._callers.worker(request)
        tracked = self._callers.dispatch(worker.namespace, request.query.get("dispatch", ""))
        name = request.query.get("name")
        url = await self._store.direct_url(
            _key(tracked, name), "PUT" if request.query.get("method") == "PUT" else "GET"
        )
        route = f"{layout.route(worker.namespace, tracked.ref.uid)}/data/{name}"
        return web.json_response({"url": url or route, "headers": self._store.put_headers})

    async def get(self, request: web.Request) -> web.StreamResponse:
        key = _key(await self._callers.reader(request), request.match_info["name"])
        size = await self._store.size(key)
        if size is None:
            raise NoSuchObject(key)
        return await self._stream(request, [key], size)

    async def put(self, request: web.Request) -> web.Response:
        tracked, name = await self._callers.uploader(request), request.match_info["name"]
        key = _key(tracked, name)
        digest = name.removeprefix(_OBJECTS) if name.startswith(_OBJECTS) else None
        if digest and layout.TOKEN_HEADER in request.headers and isinstance(tracked, TrackedDispatch):
            check_token(request, tracked)
        elif is_client(request) and digest not in tracked.uploads:
            raise web.HTTPForbidden(text="a client may upload only the objects in spec.uploads")
        if (request.content_length or 0) > limits.OBJECT_BYTES:
            raise _too_large()
        await self._store.put(key, _checked_body(request, digest))
        if isinstance(tracked, TrackedTemplate):
            self._engine.templates.wake_runs(tracked.ref)
        else:
            tracked.uploaded.set()
        return web.Response(status=204)

    async def names(self, request: web.Request) -> web.Response:
        tracked, prefix = await self._callers.reader(request), request.query.get("prefix", "")
        if not re.fullmatch(r"logs/([0-9]+/)?|objects/", prefix):
            raise web.HTTPBadRequest(text="prefix must be objects/, logs/ or logs/NODE_ID/")
        names = await self._store.names(
            layout.key(tracked.ref.namespace, tracked.ref.uid, tracked.ref.root, prefix)
        )
        return web.json_response([prefix + name for name in names])

    async def size(self, request: web.Request) -> web.Response:
        ref = (await self._callers.reader(request)).ref
        total = await self._store.total_size(layout.prefix(ref.namespace, ref.uid))
        return web.json_response({"bytes": total})

    async def logs(self, request: web.Request) -> web.StreamResponse:
        tracked = await self._callers.reader(request)
        try:
            keys = [_key(tracked, name) for name in await request.json()]
        except (ValueError, TypeError, RecursionError):
            raise web.HTTPBadRequest(text="the body must be a JSON list of names") from None
        return await self._stream(request, keys, None)

    async def explain(self, request: web.Request) -> web.Response:
        tracked = await self._callers.reader(request)
        async with self._engine.state_lock:
            found = self._engine.core.explain(tracked.ref.uid, request.query.get("task", ""))
        if found is None:
            raise web.HTTPNotFound(text="the operator has no such unfinished task")
        return web.json_response({"waitingFor": found[0], "status": found[1].to_json()})

    async def _stream(
        self, request: web.Request, keys: Iterable[str], size: int | None
    ) -> web.StreamResponse:
        """Send objects one after another. Without a `size` they are log chunks, each ended by a newline."""
        response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        response.content_length = size
        try:
            for key in keys:
                async with aclosing(self._store.read(key)) as pieces:
                    async for piece in pieces:
                        await response.prepare(request)
                        await response.write(piece)
                if size is None and response.prepared and not piece.endswith(b"\n"):
                    await response.write(b"\n")  # a truncated log chunk must not corrupt the next line
        except (NoSuchObject, StoreError):
            if not (response.prepared and request.transport):
                raise
            # The status is already sent, so abort to show that the body is incomplete.
            request.transport.abort()
        return response
