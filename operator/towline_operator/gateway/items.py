"""The routes of `towline.protocol.open_items`. Each request is held until there is something to say."""

import time
from typing import TypeVar

import msgspec
from aiohttp import web

from towline.data import encoded
from towline.protocol import limits, open_items
from towline.protocol.open_items import Add, Poll, Progress
from towline_operator.core.model import events
from towline_operator.engine.engine import Engine, TrackedDispatch
from towline_operator.gateway.callers import Callers, check_token

T = TypeVar("T", Add, Poll)

_LOOK_SECONDS = 0.05  # a start is not written, so nothing announces it


class ItemRoutes:
    def __init__(self, engine: Engine, callers: Callers) -> None:
        self._engine, self._callers = engine, callers

    async def add(self, request: web.Request) -> web.Response:
        tracked, asked = await self._read(request, Add)
        for item in asked.items:
            try:
                encoded.check(item.value, limits.ITEM_BYTES)
            except ValueError as error:
                raise web.HTTPBadRequest(text=f"an item cannot be read: {error}") from None
        deadline, wanted = time.monotonic() + open_items.POLL_SECONDS, asked.start + len(asked.items)
        while True:
            found = await self._progress(request, tracked, asked.task, running=False)
            if found.recorded and found.total < asked.start:
                raise web.HTTPBadRequest(text=f"the next item is {found.total}, not {asked.start}")
            found.recorded &= found.total >= wanted
            if found.recorded or found.ended or time.monotonic() > deadline:
                return _respond(found)
            self._engine.submit(events.ItemsAdded(tracked.ref.uid, asked.task, asked.start, asked.items))
            await tracked.feed(asked.task).wait(_LOOK_SECONDS)

    async def poll(self, request: web.Request) -> web.Response:
        tracked, asked = await self._read(request, Poll)
        deadline = time.monotonic() + open_items.POLL_SECONDS
        while True:
            now, feed = time.monotonic(), tracked.feed(asked.task)
            looks = bool(asked.cancel) or now >= feed.looked_at + _LOOK_SECONDS
            found = await self._progress(request, tracked, asked.task, running=looks)
            if looks and not asked.cancel:
                feed.looked_at = now
            has_news = found.segment not in (None, asked.segment) or set(found.running) - {*asked.running}
            if has_news or found.ended or now > deadline:
                found.segments = feed.after(asked.segment)
                return _respond(found)
            if asked.cancel:
                self._engine.submit(events.ItemsCancelled(tracked.ref.uid, asked.task, asked.cancel))
            await tracked.feed(asked.task).wait(_LOOK_SECONDS)

    async def _read(self, request: web.Request, kind: type[T]) -> tuple[TrackedDispatch, T]:
        tracked = await self._callers.reader(request)
        check_token(request, tracked)
        try:
            asked = msgspec.json.decode(await request.read(), type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=f"the body cannot be read: {error}") from None
        tracked.client_seen_at = time.monotonic()
        self._engine.submit(events.ClientSeen(tracked.ref.uid))
        return tracked, asked

    async def _progress(
        self, request: web.Request, tracked: TrackedDispatch, task: str, *, running: bool
    ) -> Progress:
        async with self._engine.state_lock:
            check_token(request, tracked)  # another client may have taken over while this request waited
            return self._engine.core.open_items(tracked.ref.uid, task, tracked.client_token, running=running)


def _respond(progress: Progress) -> web.Response:
    return web.Response(body=open_items.encode(progress), content_type="application/json")
