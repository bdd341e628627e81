"""The routes of `towline ui`. Only the page uses them, so they may change with it."""

import asyncio
import os
import secrets
import socket
import webbrowser
from collections.abc import Callable
from contextlib import closing
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from towline.client.backend import Backend
from towline.errors import Forbidden, NotFound, TowlineError, Unreachable
from towline.text import say
from towline.ui import auth
from towline.ui.export import STATIC
from towline.ui.runs import Runs

_STATUSES = {NotFound: 404, Forbidden: 403, Unreachable: 503}
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}


def _json_handler(work: Callable[[web.Request], Any]) -> Handler:
    def answer(request: web.Request) -> web.Response:
        try:
            return web.json_response(work(request))
        except TowlineError as error:
            return auth.error_response(_STATUSES.get(type(error), 400), str(error))

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(answer, request)

    return handle


def _required(request: web.Request, name: str) -> str:
    if name not in request.query:
        raise TowlineError(f"the request has no {name}")
    return request.query[name]


def _job_of(request: web.Request) -> tuple[str, str, int | None]:
    index = request.query.get("index")
    if index is not None and not (index.isascii() and index.isdecimal() and len(index) < 10):
        raise TowlineError(f"{index!r} is not the index of an item")
    return request.match_info["run"], _required(request, "task"), None if index is None else int(index)


def _task_of(request: web.Request) -> tuple[str, str, str]:
    return request.match_info["run"], _required(request, "uid"), _required(request, "task")


def make_app(backend: Backend, runs: Runs, secret: str, trace_url: str | None) -> web.Application:
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in _TYPES}

    async def file(request: web.Request) -> web.Response:
        if (path := files.get(request.match_info.get("file", "index.html"))) is None:
            return auth.error_response(404, "the page has no such file")
        return web.Response(body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8")

    about = {"namespace": backend.namespace, "local": backend.is_local, "traceUrl": trace_url}
    reads: dict[str, Callable[[web.Request], Any]] = {
        "about": lambda _: about,
        "pools": lambda _: runs.pools(),
        "runs": lambda _: runs.listing(),
        "runs/{run}": lambda request: runs.run(request.match_info["run"], request.query.getall("unfold", [])),
        "runs/{run}/task": lambda request: runs.task(*_job_of(request), request.query.get("child")),
        "runs/{run}/logs": lambda request: runs.logs(*_job_of(request)),
    }
    changes: dict[str, Callable[[web.Request], Any]] = {
        "cancel": lambda request: runs.cancel(
            request.match_info["run"], _required(request, "uid"), request.query.get("task")
        ),
        "approve": lambda request: runs.approve(*_task_of(request), request.query.get("value", "null")),
        "reject": lambda request: runs.reject(*_task_of(request), request.query.get("reason")),
        "retry": lambda request: runs.retry(request.match_info["run"], _required(request, "uid")),
    }
    app = web.Application(middlewares=[auth.require_secret(secret)])
    app.on_response_prepare.append(auth.add_headers)
    app.add_routes([web.get("/", file, name="page"), web.get("/static/{file}", file, name="file")])
    app.add_routes(web.get(f"/api/{path}", _json_handler(work)) for path, work in reads.items())
    app.add_routes(
        web.post(f"/api/runs/{{run}}/{verb}", _json_handler(work)) for verb, work in changes.items()
    )
    return app


def serve(backend: Backend, port: int, trace_url: str | None, open_browser: bool) -> None:
    """Serve the page on loopback until Ctrl-C."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TowlineError(
            f"port {port} cannot be used: {reason}; choose another, or leave --port out"
        ) from None
    secret = secrets.token_urlsafe(24)
    with listener, closing(Runs(backend)) as runs:
        backend.dispatches()  # so that bad credentials show here, and not first in the browser
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/#key={secret}"

        def announce(_: str) -> None:
            what = "this machine" if backend.is_local else f"the namespace {backend.namespace!r}"
            say(f"The runs of {what} are at this link until Ctrl-C. Whoever has it acts as you.")
            print(link, flush=True)
            if open_browser:
                asyncio.get_event_loop().run_in_executor(None, webbrowser.open, link)

        app = make_app(backend, runs, secret, trace_url)
        web.run_app(app, sock=listener, print=announce, access_log=None, shutdown_timeout=1)
