"""Asks the API server which pod a projected token belongs to."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable

from towline.protocol import limits, wire
from towline_operator.core.model.events import Key
from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import TOKEN_REVIEWS, ApiClient, Object

PodIdentity = tuple[Key, str]  # a pod and its UID

_CACHE_SECONDS = 60.0
_CACHED = 4 * limits.WORKERS
_ACCOUNT_PREFIX = "system:serviceaccount:"


class TokenReviewer:
    def __init__(self, api: ApiClient, reachable: Callable[[bool], None]) -> None:
        self._api = api
        self._reachable = reachable
        self._cache: OrderedDict[bytes, tuple[PodIdentity, float]] = OrderedDict()

    async def review(self, token: str) -> PodIdentity | None:
        """None unless the token is valid, was made for workers, and is bound to a pod."""
        if not token or not token.isascii():
            return None
        digest = hashlib.sha256(token.encode()).digest()
        if (cached := self._cache.get(digest)) and time.monotonic() < cached[1]:
            return cached[0]
        review = {"spec": {"token": token, "audiences": [wire.TOKEN_AUDIENCE]}}
        try:
            answer = await self._api.write("POST", TOKEN_REVIEWS.path(), review)
        except Unavailable:
            self._reachable(False)
            raise
        self._cache.pop(digest, None)
        if identity := _identity_of(answer.get("status") or {}):
            self._cache[digest] = identity, time.monotonic() + _CACHE_SECONDS
            if len(self._cache) > _CACHED:
                self._cache.popitem(last=False)
        return identity


def _identity_of(status: Object) -> PodIdentity | None:
    if not status.get("authenticated") or wire.TOKEN_AUDIENCE not in (status.get("audiences") or ()):
        return None
    account, extra = status["user"].get("username", ""), status["user"].get("extra") or {}
    name, uid = (extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
    if not (name and uid and account.startswith(_ACCOUNT_PREFIX)):
        return None
    return Key(account.removeprefix(_ACCOUNT_PREFIX).partition(":")[0], name[0]), uid[0]
