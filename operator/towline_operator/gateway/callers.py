"""Authenticates workers and clients, and decides which Dispatch's data they may access."""

import hmac
from collections.abc import Awaitable, Callable

from aiohttp import web

from towline.data import encoded
from towline.store import layout
from towline_operator.core.model.events import DispatchRef, Key
from towline_operator.engine.engine import Engine, TrackedDispatch
from towline_operator.engine.template_catalog import TrackedTemplate
from towline_operator.gateway.access_keys import AccessKeys

Authenticate = Callable[[str], Awaitable[Key | None]]


class Callers:
    def __init__(self, engine: Engine, authenticate: Authenticate, keys: AccessKeys) -> None:
        self._engine, self._authenticate, self._keys = engine, authenticate, keys

    async def worker(self, request: web.Request) -> Key:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        worker = await self._authenticate(token) if scheme == "Bearer" and token.isascii() and token else None
        if worker is None:
            raise web.HTTPUnauthorized(text="this needs the token of a worker that the operator created")
        return worker

    def dispatch(self, namespace: str, uid: str) -> TrackedDispatch:
        tracked = self._engine.dispatches.get(uid)
        if tracked is None or tracked.ref.namespace != namespace:
            raise web.HTTPNotFound(text="there is no such Dispatch")
        return tracked

    async def reader(self, request: web.Request) -> TrackedDispatch:
        """The Dispatch in a request's path, for a client with its key or a worker of its namespace."""
        namespace, uid = request.match_info["namespace"], request.match_info["uid"]
        if is_client(request):
            self._check_key(request, DispatchRef(namespace, "", uid))
        elif (await self.worker(request)).namespace != namespace:
            raise web.HTTPForbidden(text="a worker reaches only the data of its own namespace")
        return self.dispatch(namespace, uid)

    async def uploader(self, request: web.Request) -> TrackedDispatch | TrackedTemplate:
        """As `reader`, or the template in the path for a client with its key, which opens nothing else."""
        template = self._engine.templates.by_uid.get(request.match_info["uid"])
        if template is None or not is_client(request):
            return await self.reader(request)
        self._check_key(request, template.ref)
        return template

    def _check_key(self, request: web.Request, ref: DispatchRef) -> None:
        if not self._keys.is_valid(request.headers[layout.KEY_HEADER], ref):
            raise web.HTTPForbidden(text="this is not the key in that Dispatch's status.access")


def is_client(request: web.Request) -> bool:
    return layout.KEY_HEADER in request.headers


def check_token(request: web.Request, tracked: TrackedDispatch) -> None:
    """Every reader of a Dispatch has its key. Only one who may create or patch it can know this secret."""
    token = request.headers.get(layout.TOKEN_HEADER, "")
    digest = encoded.digest_of(token.encode(errors="replace"))
    if not (token and hmac.compare_digest(digest, tracked.client_token or "")):
        raise web.HTTPForbidden(text=layout.WRONG_TOKEN)
