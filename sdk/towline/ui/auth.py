"""Authenticates requests, so that only the page itself can act with the user's credentials.

The secret of `towline ui` is no cookie, since a browser would send that to every port of localhost. It
reaches the page in the fragment of a link, and comes back in a header, which no other origin can set without
CORS. In front of the shared page, a proxy may turn a cookie into that header, so there a call must have
another header too.
"""

import hmac
import re

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from towline.errors import TowlineError

_PUBLIC = ("page", "file", "health")  # routes that hold no data
_TOKEN = re.compile(r"(?:[Bb]earer )?([!-~]+)")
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


class Unauthenticated(TowlineError):
    """The request has no token that the cluster accepts."""


def error_response(status: int, message: str, **more: object) -> web.Response:
    return web.json_response({"error": message, **more}, status=status)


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
        if request.match_info.route.name not in _PUBLIC and not hmac.compare_digest(given, expected):
            message = "open the link that `towline ui` printed; each start has a new one"
            return error_response(401, message, needs="key")
        return await handler(request)

    return authenticate


@web.middleware
async def refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Browsers send Sec-Fetch-Site only over HTTPS. There it holds even if a proxy in front allows CORS."""
    is_own = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if request.match_info.route.name in _PUBLIC or (is_own and "X-Requested-With" in request.headers):
        return await handler(request)
    return error_response(403, "other sites may not call this page; its own calls have X-Requested-With")


def token_of(request: web.Request, proxy_header: str) -> str:
    """The token that a proxy has added, or else the one that was pasted."""
    given = request.headers.get(proxy_header) or request.headers.get("Authorization")
    if not given:
        raise Unauthenticated("the request has no token")
    if not (found := _TOKEN.fullmatch(given)):
        raise Unauthenticated("this is not a bearer token")
    return found[1]


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
