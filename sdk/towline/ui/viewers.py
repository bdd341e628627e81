"""The viewers of the shared page. Each reaches the API server with their own token, and with no other."""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kubernetes import client

from towline.client import connections
from towline.client.api import Api
from towline.client.cluster import ClusterBackend
from towline.client.credentials import Credentials
from towline.errors import Forbidden
from towline.ui.auth import Unauthenticated
from towline.ui.cache import LruCache
from towline.ui.session import Session

_VIEWERS = 64  # whose sessions are kept; one who was dropped gets new ones
_NAMESPACES = 4  # of each viewer
_IDLE_SECONDS = 600


class _TokenApi(Api):
    """Never looks for a kubeconfig or a service account."""

    def __init__(self, anonymous: Credentials, pool: Any, token: str) -> None:
        configuration = copy.copy(anonymous.configuration)
        configuration.api_key = {"BearerToken": f"Bearer {token}"}
        self.credentials = Credentials(configuration, None, anonymous.namespace)
        self.server, self._pool = anonymous.server, pool

    def _log_in_again(self) -> None:
        raise Unauthenticated("the cluster does not accept this token; it may have expired")


class Viewer:
    def __init__(self, api: Api) -> None:
        self._api, self._sessions = api, LruCache[Session](_NAMESPACES)
        self.last_seen = time.monotonic()

    def name(self) -> str:
        return ClusterBackend(api=self._api).user()

    def namespaces(self) -> list[str]:
        """Empty for a viewer who may not list them."""
        with suppress(Forbidden):
            return [each["metadata"]["name"] for each in self._api.pages("/api/v1/namespaces")]
        return []

    def session(self, namespace: str) -> Session:
        backend = ClusterBackend(namespace, api=self._api)
        return self._sessions.get_or_create(backend.namespace, lambda: Session(backend))


class Viewers:
    def __init__(self, server: str, ca_file: str, served: Sequence[str]) -> None:
        """`served` are the namespaces of the operator, or none if it serves all."""
        configuration = client.Configuration(host=server)
        configuration.ssl_ca_cert, configuration.connection_pool_maxsize = ca_file, _VIEWERS
        self._anonymous = Credentials(configuration, None, "default")
        self._pool = connections.open_pool(self._anonymous)
        self._known, self.served = LruCache[Viewer](_VIEWERS), served

    def with_token(self, token: str) -> Viewer:
        self._known.discard(lambda each: time.monotonic() - each.last_seen > _IDLE_SECONDS)
        if (viewer := self._known.get(token)) is None:
            viewer = Viewer(_TokenApi(self._anonymous, self._pool, token))
            viewer.name()  # so that a made-up token cannot push others out of the cache
        kept = self._known.get_or_create(token, lambda: viewer)
        kept.last_seen = time.monotonic()
        return kept
