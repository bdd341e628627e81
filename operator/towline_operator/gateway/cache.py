"""The routes of `towline cache`. Each is reached through a Dispatch, and acts on that one's namespace."""

import hmac

import msgspec
from aiohttp import web

from towline.data import encoded
from towline_operator.engine import cache
from towline_operator.gateway.callers import Callers
from towline_operator.store.base import Store


class _Clearing(msgspec.Struct):
    token: str
    task: str | None = None


class CacheRoutes:
    def __init__(self, store: Store, callers: Callers) -> None:
        self._store, self._callers = store, callers

    async def entries(self, request: web.Request) -> web.Response:
        tracked = await self._callers.reader(request)
        return web.json_response(
            [each.to_json() for each in await cache.summaries(self._store, tracked.ref.namespace)]
        )

    async def clear(self, request: web.Request) -> web.Response:
        """Clearing needs the secret behind `spec.cacheToken`, which only the Dispatch's creator has.

        The access key would not be enough, since every reader of the Dispatch has it.
        """
        tracked = await self._callers.reader(request)
        try:
            asked = msgspec.json.decode(await request.read(), type=_Clearing)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=f"the body cannot be read: {error}") from None
        if not hmac.compare_digest(encoded.digest_of(asked.token.encode()), tracked.cache_token or ""):
            raise web.HTTPForbidden(
                text="clearing the cache takes the right to create Dispatches in its namespace"
            )
        return web.json_response(
            {"removed": await cache.clear(self._store, tracked.ref.namespace, asked.task)}
        )
