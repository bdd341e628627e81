"""Plain requests to the API server, with retries and errors that say what to do.

They use the connections of the `kubernetes` package, whose own calls cannot send a file or repeat a write.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential
from urllib3 import BaseHTTPResponse, HTTPHeaderDict, Timeout
from urllib3.exceptions import HTTPError

from towline.client import connections, credentials, kubeconfig
from towline.client.backend import Json
from towline.errors import Forbidden, InvalidWorkflow, NotFound, TowlineError, Unreachable
from towline.protocol import limits
from towline.version import VERSION

TRIES = 6
_TIMEOUT = Timeout(connect=10, read=90)
_BACKOFF = wait_exponential(0.25)
_PAGE = 500
_Send = Callable[..., BaseHTTPResponse]
_ERRORS: dict[int, type[TowlineError]] = {400: InvalidWorkflow, 403: Forbidden, 404: NotFound}
_ERRORS |= {422: InvalidWorkflow} | dict.fromkeys((429, 500, 502, 503, 504), Unreachable)


class Conflict(TowlineError):
    """The object exists already, or is not the one that the request was meant for."""


class Expired(TowlineError):
    """A watch or a paged list must start again."""


_ERRORS |= {409: Conflict, 410: Expired}


class Api:
    def __init__(self, context: str | None) -> None:
        self._kubeconfig = kubeconfig.search_path()
        self.credentials = credentials.load(self._kubeconfig, context)
        self.server = self.credentials.server
        self._pool = connections.open_pool(self.credentials)

    def _log_in_again(self) -> None:
        """Clusters often give their contexts the same name, so the name alone does not fix the cluster."""
        renewed = credentials.load(self._kubeconfig, self.credentials.context)
        if renewed.server != self.server:
            raise TowlineError(
                f"the kubeconfig has changed from {self.server} to {renewed.server}; connect again"
            )
        self.credentials, self._pool = renewed, connections.open_pool(renewed)

    def call(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as response:
            return response.json()

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        """Yield every item of a list request, following its pages."""
        parameters = query | {"limit": str(_PAGE)}
        while True:
            page = self.call("GET", path, params=parameters)
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return
            parameters["continue"] = token

    @contextmanager
    def stream(
        self, method: str, path: str, send: _Send | None = None, **options: Any
    ) -> Iterator[BaseHTTPResponse]:
        """A successful response, whose body is still to be read. The request must be safe to repeat."""
        try:
            with self._respond(send or self.send, method, path, options) as response:
                yield response
        except HTTPError as error:
            raise Unreachable(f"the answer from {self.server} broke off: {root_cause(error)}") from error

    def _respond(self, send: _Send, method: str, path: str, options: dict[str, Any]) -> BaseHTTPResponse:
        logged_in_again, retry_after = False, 0

        def send_once() -> BaseHTTPResponse:
            nonlocal logged_in_again, retry_after
            retry_after = 0
            try:
                response = send(method, path, **options)
                if response.status < 300:
                    return response
                failure = self.error_for(response)
            except HTTPError as error:
                raise Unreachable(f"cannot reach {self.server}: {root_cause(error)}") from error
            except OSError as error:
                raise TowlineError(
                    f"a file for the request to {self.server} cannot be read: {error}"
                ) from error
            if response.status == 401 and not logged_in_again:
                self._log_in_again()
                logged_in_again = True
                return send_once()
            asked = response.headers.get("Retry-After", "")
            retry_after = min(int(asked), 30) if asked.isdecimal() else 0
            raise failure

        return Retrying(
            retry=retry_if_exception_type(Unreachable),
            stop=stop_after_attempt(TRIES),
            wait=lambda state: max(_BACKOFF(state), retry_after),
            reraise=True,
        )(send_once)

    def send(self, method: str, path: str, **options: Any) -> BaseHTTPResponse:
        """Send a request once, and return the response whatever its status."""
        identity = self.identity()
        return request(self._pool, method, self.server + path, identity, **options)

    def identity(self) -> HTTPHeaderDict:
        """The headers that say who calls. Credentials that have expired are loaded again first."""
        if time.time() >= self.credentials.expires:
            self._log_in_again()
        return self.credentials.headers()

    def error_for(self, response: BaseHTTPResponse) -> TowlineError:
        """The exception for a response with an error status."""
        try:
            message = str(json.loads(response.data)["message"])
        except (ValueError, LookupError, TypeError):
            message = response.data.decode(errors="replace").strip() or f"{response.status} {response.reason}"
        if response.status == 401:
            return Forbidden(f"{self.server} does not accept your credentials; log in to the cluster again")
        return _ERRORS.get(response.status, TowlineError)(limits.head(message, limits.TRACEBACK_CHARS))


def request(
    pool: Any,
    method: str,
    url: str,
    identity: HTTPHeaderDict,
    *,
    params: dict[str, str] | None = None,
    headers: dict[str, str] | None = None,
    file: Path | None = None,
    **content: Any,
) -> BaseHTTPResponse:
    """Send a request once on a pool of urllib3. `content` is its `json` or its `body`."""
    sent = identity | {"User-Agent": f"towline/{VERSION}", "Accept-Encoding": "gzip"} | (headers or {})
    url += f"?{urlencode(params)}" if params else ""
    with ExitStack() as stack:
        if file:
            content["body"], sent["Content-Length"] = (
                stack.enter_context(file.open("rb")),
                str(file.stat().st_size),
            )
        response: BaseHTTPResponse = pool.request(
            method, url, headers=sent, timeout=_TIMEOUT, retries=False, preload_content=False, **content
        )
    return response


def root_cause(error: BaseException) -> str:
    """The message of the innermost exception, which urllib3 wraps in several others."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error)
