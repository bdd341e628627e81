"""The shared page, which the chart runs in the cluster: `python -m towline.ui.shared`.

It has no credentials. Each request goes to the API server with the token that came with it.
"""

import argparse
import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from towline.client.backend import Json
from towline.ui import auth, routes
from towline.ui.session import Session
from towline.ui.viewers import Viewer, Viewers

_THREADS = 32  # they mostly wait for the API server
_HEADER_BYTES = 32 * 1024  # an ID token with many groups, or the cookies that hold one


def make_app(viewers: Viewers, token_header: str, trace_url: str | None) -> web.Application:
    def viewer_of(request: web.Request) -> Viewer:
        return viewers.with_token(auth.token_of(request, token_header))

    def session_of(request: web.Request) -> Session:
        return viewer_of(request).session(routes.required(request, "namespace"))

    def about(request: web.Request) -> Json:
        viewer = viewer_of(request)
        return {
            "shared": True,
            "local": False,
            "user": viewer.name(),
            "namespaces": viewers.served or viewer.namespaces(),
            "traceUrl": trace_url,
        }

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def add_threads(_: web.Application) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))

    app = routes.make_app(auth.refuse_other_sites, about, session_of)
    app.router.add_get("/healthz", health, name="health")
    app.on_startup.append(add_threads)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api-server", default="https://kubernetes.default.svc", metavar="URL")
    parser.add_argument("--ca-file", required=True, help="the API server's certificate authority")
    parser.add_argument("--host", help="default: every address")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--token-header", default="Authorization", help="where a proxy puts the token")
    parser.add_argument("--namespace", action="append", default=[], help="one to offer; default: all")
    parser.add_argument("--trace-url", metavar="URL")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # a large run has millions of objects, which need not be scanned often
    viewers = Viewers(options.api_server, options.ca_file, options.namespace)
    web.run_app(
        make_app(viewers, options.token_header, options.trace_url),
        host=options.host,
        port=options.port,
        access_log=None,
        shutdown_timeout=5,
        max_field_size=_HEADER_BYTES,
    )


if __name__ == "__main__":
    main()
