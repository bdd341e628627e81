"""Plain requests to the API server, with retries and errors that say what to do."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from towline import limits
from towline.client import credentials
from towline.client.backend import Json
from towline.errors import Forbidden, InvalidWorkflow, NotFound, TowlineError, Unreachable
from towline.version import VERSION

RETRY_WAITS = (0.2, 0.5, 1, 2, 4)  # before each further attempt
_TIMEOUTS = (10, 90)  # to connect, and between bytes
_PAGE = 500
_ERRORS: dict[int, type[TowlineError]] = {400: InvalidWorkflow, 403: Forbidden, 404: NotFound}
_ERRORS |= {422: InvalidWorkflow} | dict.fromkeys((429, 500, 502, 503, 504), Unreachable)


class Conflict(TowlineError):
    """The object exists already, or is not the one that the request was meant for."""


class Expired(TowlineError):
    """A watch or a paged list must start again."""


_ERRORS |= {409: Conflict, 410: Expired}


class _Adapter(HTTPAdapter):
    """Honours the kubeconfig's `tls-server-name`."""

    def __init__(self, server_name: str) -> None:
        self._server_name = server_name
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, server_hostname=self._server_name, **kwargs)


class Api:
    def __init__(self, context: str | None) -> None:
        self.credentials = credentials.load(context)
        self.server = str(self.credentials.configuration.host).rstrip("/")
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"towline/{VERSION}"
        self._session.auth = self._authorize  # set even without a token, or requests would use ~/.netrc
        if server_name := self.credentials.configuration.tls_server_name:
            self._session.mount("https://", _Adapter(server_name))

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if authorization := self.credentials.authorization():
            request.headers["Authorization"] = authorization
        return request

    def call(self, method: str, path: str, **options: Any) -> Any:
        with self.stream(method, path, **options) as response:
            return response.json()

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        parameters = query | {"limit": str(_PAGE)}
        while True:
            page = self.call("GET", path, params=parameters)
            yield from page["items"]
            if not (token := page["metadata"].get("continue")):
                return
            parameters["continue"] = token

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[requests.Response]:
        """A successful response, whose body is still to be read. The request must be safe to repeat."""
        try:
            with self._respond(method, path, options) as response:
                yield response
        except requests.RequestException as error:
            raise Unreachable(f"the answer from {self.server} broke off: {_root_cause(error)}") from error

    def _respond(self, method: str, path: str, options: dict[str, Any]) -> requests.Response:
        waits, logged_in_again = iter(RETRY_WAITS), False
        while True:
            pause = 0
            try:
                response = self._send(method, path, **options)
            except requests.RequestException as error:
                failure: TowlineError = Unreachable(f"cannot reach {self.server}: {_root_cause(error)}")
            except OSError as error:
                raise TowlineError(
                    f"a file for the request to {self.server} cannot be read: {error}"
                ) from error
            else:
                if response.status_code < 300:
                    return response
                with response:
                    failure = self._refusal(response)
                if response.status_code == 401 and not logged_in_again:
                    self.credentials, logged_in_again = credentials.load(self.credentials.context), True
                    continue
                asked = response.headers.get("Retry-After", "")
                pause = min(int(asked), 30) if asked.isdecimal() else 0
            if not isinstance(failure, Unreachable) or (wait := next(waits, None)) is None:
                raise failure
            time.sleep(max(wait, pause))

    def _send(self, method: str, path: str, file: Path | None = None, **options: Any) -> requests.Response:
        settings = self.credentials.configuration
        with ExitStack() as stack:
            if file:
                options["data"] = stack.enter_context(file.open("rb"))
            return self._session.request(
                method,
                self.server + path,
                stream=True,
                timeout=_TIMEOUTS,
                allow_redirects=False,
                verify=settings.verify_ssl and (settings.ssl_ca_cert or True),
                cert=(settings.cert_file, settings.key_file) if settings.cert_file else None,
                proxies=dict.fromkeys(("http", "https"), settings.proxy) if settings.proxy else None,
                **options,
            )

    def _refusal(self, response: requests.Response) -> TowlineError:
        if response.status_code == 401:
            return Forbidden(f"{self.server} does not accept your credentials; log in to the cluster again")
        try:
            message = str(response.json()["message"])
        except (ValueError, LookupError, TypeError, requests.RequestException):
            message = response.text.strip() or f"{response.status_code} {response.reason}"
        return _ERRORS.get(response.status_code, TowlineError)(limits.head(message, limits.TRACEBACK_CHARS))


def _root_cause(error: BaseException) -> str:
    """requests wraps the one useful sentence in three layers."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error)
