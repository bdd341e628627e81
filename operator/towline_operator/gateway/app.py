"""Builds the gateway's aiohttp application, and maps exceptions to HTTP statuses."""

from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from towline.protocol import open_items, wire
from towline.store import layout
from towline.version import VERSION
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Unavailable
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.cache import CacheRoutes
from towline_operator.gateway.callers import Authenticate, Callers
from towline_operator.gateway.data import DataRoutes
from towline_operator.gateway.items import ItemRoutes
from towline_operator.gateway.link import WorkerLink, disconnect_all
from towline_operator.gateway.stacks import StackRoutes
from towline_operator.store.base import NoSuchObject, Store, StoreError, StoreFull, newer_layout


def make_app(
    engine: Engine,
    store: Store,
    authenticate: Authenticate,
    keys: AccessKeys,
    leading: Callable[[], bool] = lambda: True,
) -> web.Application:
    callers = Callers(engine, authenticate, keys)
    data, cache = DataRoutes(engine, store, callers), CacheRoutes(store, callers)
    items, stacks = ItemRoutes(engine, callers), StackRoutes(engine, callers)

    @web.middleware
    async def translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1/") and not engine.accepting_workers.is_set():
            raise web.HTTPServiceUnavailable(text="the operator is starting")
        if not leading():
            raise web.HTTPServiceUnavailable(text="this operator is not sure that it is the leader")
        try:
            return await handler(request)
        except NoSuchObject:
            with suppress(StoreError):
                if newer := await newer_layout(store):
                    raise web.HTTPConflict(text=newer) from None
            raise web.HTTPNotFound(text="the store has no such object") from None
        except StoreFull as error:
            raise web.HTTPInsufficientStorage(text=str(error)) from None
        except (StoreError, Unavailable) as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        except ConnectionError:
            raise web.HTTPBadRequest(text="the connection broke") from None

    async def link(request: web.Request) -> web.StreamResponse:
        return await WorkerLink(engine, await callers.worker(request), request, leading).serve()

    async def version(_: web.Request) -> web.Response:
        return web.json_response({"version": VERSION})

    async def disconnect(_: web.Application) -> None:
        disconnect_all(engine)

    dispatch = layout.route("{namespace}", "{uid}")
    app = web.Application(middlewares=[translate_errors])
    app.on_shutdown.append(disconnect)
    app.add_routes(
        [
            web.get(wire.LINK_ROUTE, link),
            web.get(wire.HEALTH_ROUTE, version),
            web.get(wire.LOCATE_ROUTE, data.locate),
            web.get(f"{dispatch}/data", data.names),
            web.get(f"{dispatch}/data/{{name:.+}}", data.get, allow_head=False),
            web.put(f"{dispatch}/data/{{name:.+}}", data.put),
            web.post(f"{dispatch}/logs", data.logs),
            web.get(f"{dispatch}/size", data.size),
            web.get(f"{dispatch}/explain", data.explain),
            web.post(f"{dispatch}/running", data.running),
            web.post(f"{dispatch}/stacks", stacks.stacks),
            web.post(dispatch + open_items.ADD_ROUTE, items.add),
            web.post(dispatch + open_items.POLL_ROUTE, items.poll),
            web.get(f"{dispatch}/cache", cache.entries),
            web.post(f"{dispatch}/cache/clear", cache.clear),
        ]
    )
    return app
