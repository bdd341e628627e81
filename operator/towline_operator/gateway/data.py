"""The routes of `towline.store.layout`. Bytes are streamed, and never held whole."""

import re
from collections.abc import Iterable
from contextlib import aclosing
from typing import Literal

from aiohttp import web

from towline.store import layout
from towline_operator.engine.engine import Engine, TrackedDispatch
from towline_operator.engine.template_catalog import TrackedTemplate
from towline_operator.gateway import bodies, transfers
from towline_operator.gateway.callers import Callers, check_token, is_client
from towline_operator.store.base import NoSuchObject, Store, StoreError

_OBJECTS = layout.object_name("")


def _key(tracked: TrackedDispatch | TrackedTemplate, name: object) -> str:
    if not isinstance(name, str) or not layout.is_name(name):
        raise web.HTTPBadRequest(text="that is not the name of an object")
    return layout.key(tracked.ref.namespace, tracked.ref.uid, tracked.ref.root, name)


class DataRoutes:
    def __init__(self, engine: Engine, store: Store, callers: Callers) -> None:
        self._engine, self._store, self._callers = engine, store, callers

    async def locate(self, request: web.Request) -> web.Response:
        """Tell a worker where to transfer an object: at the store directly if possible, or else here."""
        worker = await self._callers.worker(request)
        tracked = self._callers.dispatch(worker.namespace, request.query.get("dispatch", ""))
        name = request.query.get("name")
        method: Literal["GET", "PUT"] = "PUT" if request.query.get("method") == "PUT" else "GET"
        key = _key(tracked, name)
        url = await self._store.direct_url(key, method)
        route = f"{layout.route(worker.namespace, tracked.ref.uid)}/data/{name}"
        answer: dict[str, object] = {"url": url or route, "headers": self._store.put_headers}
        if (sign := request.app.get(transfers.SIGN)) and await self._is_large(request, key, method):
            answer["transfer"] = await sign(key, method)
        return web.json_response(answer)

    async def _is_large(self, request: web.Request, key: str, method: str) -> bool:
        """Only a worker that states a size knows what to do with the URL of the transfer process."""
        size = request.query.get("size", "")
        if not (re.fullmatch("[0-9]{1,20}", size) and request.query["name"].startswith(_OBJECTS)):
            return False
        return (int(size) if method == "PUT" else await self._store.size(key) or 0) >= transfers.LEAST_BYTES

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
        bodies.check_size(request.content_length or 0)
        await self._store.put(key, bodies.checked(request, digest))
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

    async def running(self, request: web.Request) -> web.Response:
        tracked = await self._callers.reader(request)
        async with self._engine.state_lock:
            found = self._engine.core.running_items(tracked.ref.uid)
        return web.json_response(
            {task: {index: each.to_json() for index, each in items.items()} for task, items in found.items()}
        )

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
