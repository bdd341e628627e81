"""Requests to the operator: through the API server's service proxy or, where that fails, a port-forward."""

import json
import re
from contextlib import AbstractContextManager
from typing import Any

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from towline.client import port_forward
from towline.client.api import Api, request, root_cause
from towline.errors import Forbidden, TowlineError, Unreachable

_SERVICE = re.compile(r"/api/v1/namespaces/([-a-z0-9]+)/services/https:([-a-z0-9]+):[-a-z0-9]+/proxy")

# The (server, proxy path) pairs that need port-forward. The whole process shares them, because a proxy behind
# a firewall takes half a minute to fail.
_forwarded: set[tuple[str, str]] = set()


class Gateway:
    def __init__(self, api: Api, proxy_path: str) -> None:
        self._api, self._proxy_path = api, proxy_path
        self._key = (api.server, proxy_path)
        self._pool: HTTPConnectionPool | None = None
        if service := _SERVICE.fullmatch(proxy_path):
            self._pool = port_forward.open_pool(api, service[1], service[2])

    @property
    def is_forwarded(self) -> bool:
        """Whether the last answer came through a port-forward."""
        return self._key in _forwarded

    def stream(self, method: str, route: str, **options: Any) -> AbstractContextManager[BaseHTTPResponse]:
        """As `Api.stream`, for a route of the operator."""
        if self._pool is None:
            return self._api.stream(method, self._proxy_path + route, **options)
        return self._api.stream(method, route, send=self._send, **options)

    def _send(self, method: str, route: str, **options: Any) -> BaseHTTPResponse:
        """Try the service proxy and port-forward, beginning with the one that worked last."""
        self._api.identity()  # a failed login must not be reported as a failure of both routes
        failures: dict[bool, TowlineError] = {}
        for forward in (self.is_forwarded, not self.is_forwarded):
            try:
                response = (self._forward if forward else self._proxy)(method, route, **options)
            except TowlineError as error:
                failures[forward] = error
            else:
                (_forwarded.add if forward else _forwarded.discard)(self._key)
                return response
        is_transient = any(isinstance(each, Unreachable) for each in failures.values())
        hint = (
            "; the chart's rbac.portForwardClients allows it" if isinstance(failures[True], Forbidden) else ""
        )
        raise (Unreachable if is_transient else Forbidden)(
            f"the service proxy failed ({failures[False]}), and so did port-forward ({failures[True]}{hint})"
        )

    def _proxy(self, method: str, route: str, **options: Any) -> BaseHTTPResponse:
        try:
            response = self._api.send(method, self._proxy_path + route, **options)
        except (ReadTimeoutError, ProtocolError) as error:
            raise Unreachable(f"no answer: {root_cause(error)}") from error
        if response.status in (502, 504) or (response.status in (403, 500, 503) and _is_status(response)):
            raise self._api.error_for(response)
        return response

    def _forward(self, method: str, route: str, **options: Any) -> BaseHTTPResponse:
        try:
            # The caller's credentials are for the API server alone.
            return request(self._pool, method, route, HTTPHeaderDict(), **options)
        except HTTPError as error:
            raise Unreachable(root_cause(error)) from error


def _is_status(response: BaseHTTPResponse) -> bool:
    """Whether an error comes from the API server, which sends a Status in JSON.

    The operator sends plain text.
    """
    try:
        return isinstance(json.loads(response.data), dict)
    except ValueError:
        return False
