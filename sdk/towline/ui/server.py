"""`towline ui`: the page on loopback, with the credentials of whoever started it."""

import asyncio
import os
import secrets
import socket
import webbrowser
from contextlib import closing

from aiohttp import web

from towline.client.backend import Backend
from towline.errors import TowlineError
from towline.text import say
from towline.ui import auth, routes
from towline.ui.session import Session


def serve(backend: Backend, port: int, trace_url: str | None, open_browser: bool) -> None:
    """Serve the page until Ctrl-C."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TowlineError(
            f"port {port} cannot be used: {reason}; choose another, or leave --port out"
        ) from None
    secret = secrets.token_urlsafe(24)
    with listener, closing(Session(backend)) as session:
        session.index.runs()  # so that bad credentials show here, and not first in the browser
        link = f"http://127.0.0.1:{listener.getsockname()[1]}/#key={secret}"

        def announce(_: str) -> None:
            what = "this machine" if backend.is_local else f"the namespace {backend.namespace!r}"
            say(f"The runs of {what} are at this link until Ctrl-C. Whoever has it acts as you.")
            print(link, flush=True)
            if open_browser:
                asyncio.get_event_loop().run_in_executor(None, webbrowser.open, link)

        about = {"namespace": backend.namespace, "local": backend.is_local, "traceUrl": trace_url}
        app = routes.make_app(auth.require_secret(secret), lambda _: about, lambda _: session)
        web.run_app(app, sock=listener, print=announce, access_log=None, shutdown_timeout=1)
