"""The page's routes. Only the page uses them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from towline.errors import Forbidden, NotFound, TowlineError, Unreachable
from towline.ui import auth
from towline.ui.export import STATIC
from towline.ui.session import Session

_STATUSES = {Forbidden: 403, NotFound: 404, Unreachable: 503}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}

Work = Callable[[Session, web.Request], Any]


def required(request: web.Request, name: str) -> str:
    if not request.query.get(name):
        raise TowlineError(f"the request has no {name}")
    return request.query[name]


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name)
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise TowlineError(f"{name} must be a whole number, not {text!r}")
    return None if text is None else int(text)


def _name(request: web.Request) -> str:
    return request.match_info["name"]


def _job(request: web.Request) -> tuple[str, str, int | None]:
    return _name(request), required(request, "task"), _number(request, "index")


def _run(request: web.Request) -> tuple[str, str]:
    return _name(request), required(request, "uid")


_READS: dict[str, Work] = {
    "pools": lambda it, _: it.runs.pools(),
    "runs": lambda it, _: it.runs.listing(),
    "runs/{name}": lambda it, request: it.runs.run(_name(request), request.query.getall("unfold", [])),
    "runs/{name}/task": lambda it, request: it.runs.task(*_job(request), request.query.get("child")),
    "runs/{name}/logs": lambda it, request: it.runs.logs(*_job(request)),
}
_CHANGES: dict[str, Work] = {
    "runs/{name}/cancel": lambda it, request: it.runs.cancel(*_run(request), request.query.get("task")),
    "runs/{name}/approve": lambda it, request: it.runs.approve(
        *_run(request), required(request, "task"), request.query.get("value", "null")
    ),
    "runs/{name}/reject": lambda it, request: it.runs.reject(
        *_run(request), required(request, "task"), request.query.get("reason")
    ),
    "runs/{name}/retry": lambda it, request: it.runs.retry(*_run(request)),
}


def _json_handler(work: Callable[[web.Request], Any]) -> Handler:
    def answer(request: web.Request) -> web.Response:
        return web.json_response(work(request))

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(answer, request)

    return handle


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except auth.Unauthenticated as error:
        return auth.error_response(401, str(error), needs="token")
    except TowlineError as error:
        return auth.error_response(_STATUSES.get(type(error), 400), str(error))


def make_app(
    guard: Middleware, about: Callable[[web.Request], Any], session_of: Callable[[web.Request], Session]
) -> web.Application:
    """`guard` sees every request first. `about` and `session_of` may block."""
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in _TYPES}

    async def file(request: web.Request) -> web.Response:
        if (path := files.get(request.match_info.get("file", "index.html"))) is None:
            raise NotFound("the page has no such file")
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    def in_session(work: Work, request: web.Request) -> Any:
        return work(session_of(request), request)

    app = web.Application(middlewares=[guard, _explain_errors])
    app.on_response_prepare.append(auth.add_headers)
    app.router.add_get("/api/about", _json_handler(about))
    for add, table in ((web.get, _READS), (web.post, _CHANGES)):
        app.add_routes(
            add(f"/api/{path}", _json_handler(partial(in_session, each))) for path, each in table.items()
        )
    app.router.add_get("/static/{file}", file, name="file")
    # The page finds the view for an address itself.
    app.router.add_get("/{address:(?!api/|static/).*}", file, name="page")
    return app
