"""The page's routes. Only the page uses them."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from towline.client import schedules
from towline.client.backend import Json
from towline.client.run import Run
from towline.client.selecting import Selector
from towline.errors import Forbidden, NotFound, TowlineError, Unreachable
from towline.text import byte_size
from towline.ui import auth, deployed, runs
from towline.ui.export import STATIC
from towline.ui.session import Session
from towline.ui.views import LISTED

_STATUSES = {Forbidden: 403, NotFound: 404, Unreachable: 503}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_MOST_LISTED = 100_000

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


def _limit(request: web.Request) -> int:
    """How many entries each list of the answer has at most."""
    return min(_number(request, "limit") or LISTED, _MOST_LISTED)


def _job(request: web.Request) -> runs.JobAddress:
    return runs.JobAddress(required(request, "task"), _number(request, "index"), request.query.get("child"))


def _run(session: Session, request: web.Request) -> Run[Any]:
    return session.runs.with_uid(_name(request), required(request, "uid"))


def _search(session: Session, request: web.Request, limit: int | None) -> Json:
    query = request.query
    selector = Selector.parse(
        phase=query.get("phase"),
        labels=query.get("label"),
        name=query.get("name"),
        template=query.get("template"),
        schedule=query.get("schedule"),
        older_than=query.get("olderThan"),
        newer_than=query.get("newerThan"),
    )
    return session.listing.runs(selector, query.get("q", ""), limit, query)


def _file(session: Session, request: web.Request) -> web.Response:
    """Never with a type that a browser would show, since a task may have written anything."""
    file = session.runs.open_file(_name(request), _job(request), required(request, "file"))
    headers = {"Content-Type": "application/octet-stream", "Content-Disposition": "attachment"}
    return web.Response(body=file, headers=headers)


_READS: dict[str, Work] = {
    "runs": lambda it, request: _search(it, request, None)["runs"],
    "search": lambda it, request: _search(it, request, _limit(request)),
    "runs/{name}": lambda it, request: it.runs.run(
        _name(request), request.query.getall("unfold", []), _limit(request)
    ),
    "runs/{name}/outputs": lambda it, request: it.runs.outputs(_name(request), _limit(request)),
    "runs/{name}/retries": lambda it, request: it.listing.retries(_name(request)),
    "runs/{name}/size": lambda it, request: it.listing.size(_name(request)),
    "runs/{name}/retry-plan": lambda it, request: it.starter.plan_retry(_run(it, request)),
    "runs/{name}/task": lambda it, request: it.runs.task(_name(request), _job(request), _limit(request)),
    "runs/{name}/logs": lambda it, request: it.runs.logs(_name(request), _job(request)),
    "runs/{name}/file": _file,
    "approvals": lambda it, _: it.listing.approvals(),
    "templates": lambda it, _: deployed.templates(it.backend),
    "templates/{name}": lambda it, request: deployed.template(it.backend, _name(request)),
    "schedules": lambda it, _: deployed.all_schedules(it.backend),
    "schedules/{name}": lambda it, request: deployed.schedule(
        it.backend, it.index, _name(request), _limit(request)
    ),
    "pools": lambda it, _: deployed.pools(it.backend),
}
_CHANGES: dict[str, Work] = {
    "runs/{name}/cancel": lambda it, request: _run(it, request).cancel(request.query.get("task")),
    "runs/{name}/suspend": lambda it, request: _run(it, request).suspend(),
    "runs/{name}/resume": lambda it, request: _run(it, request).resume(),
    "runs/{name}/approve": lambda it, request: runs.approve(
        _run(it, request), required(request, "task"), request.query.get("value", "null")
    ),
    "runs/{name}/reject": lambda it, request: {
        "name": _run(it, request).reject(required(request, "task"), request.query.get("reason"))
    },
    "runs/{name}/retry": lambda it, request: it.starter.retry(_run(it, request)),
    "schedules/{name}/trigger": lambda it, request: it.starter.trigger(_name(request)),
    "schedules/{name}/suspend": lambda it, request: schedules.set_suspended(it.backend, _name(request), True),
    "schedules/{name}/resume": lambda it, request: schedules.set_suspended(it.backend, _name(request), False),
}


def _handler(work: Callable[[web.Request], Any]) -> Handler:
    def answer(request: web.Request) -> web.Response:
        found = work(request)
        return found if isinstance(found, web.Response) else web.json_response({} if found is None else found)

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(answer, request)

    return handle


async def _body(request: web.Request) -> Any:
    try:
        return await request.json()
    except web.HTTPRequestEntityTooLarge:
        raise TowlineError(f"the request is larger than {byte_size(request.client_max_size)}") from None
    except (ValueError, RecursionError) as error:
        raise TowlineError(f"the request is not JSON: {error}") from None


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

    async def run_template(request: web.Request) -> web.Response:
        starter = (await asyncio.to_thread(session_of, request)).starter
        values = await _body(request)
        return web.json_response(await asyncio.to_thread(starter.run_template, _name(request), values))

    app = web.Application(middlewares=[guard, _explain_errors])
    app.on_response_prepare.append(auth.add_headers)
    app.router.add_get("/api/about", _handler(about))
    for add, table in ((web.get, _READS), (web.post, _CHANGES)):
        app.add_routes(
            add(f"/api/{path}", _handler(partial(in_session, each))) for path, each in table.items()
        )
    app.router.add_post("/api/templates/{name}/run", run_template)
    app.router.add_get("/static/{file}", file, name="file")
    # The page finds the view for an address itself.
    app.router.add_get("/{address:(?!api/|static/).*}", file, name="page")
    return app
