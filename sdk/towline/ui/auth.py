"""Authenticates requests, so that only the page itself can act with the user's credentials.

The secret is no cookie, since a browser would send that to every port of localhost. It reaches the page in
the fragment of a link, and comes back in a header, which no other origin can set without CORS.
"""

import hmac
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")  # any port, for one that is forwarded
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def require_secret(secret: str) -> Middleware:
    expected = f"Bearer {secret}".encode()

    @web.middleware
    async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _HOST.fullmatch(host):  # another site's name may have been pointed at this machine
            return error_response(403, "this page is served only as 127.0.0.1 or localhost")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return error_response(403, "other sites may not call this page")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.match_info.route.name not in ("page", "file") and not hmac.compare_digest(given, expected):
            return error_response(401, "open the link that `towline ui` printed; each start has a new one")
        return await handler(request)

    return authenticate


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
