"""Rotates the gateway's certificate, and gives workers a new CA before it is used."""

import base64
import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import astuple

from towline_operator.engine.platform import Unavailable
from towline_operator.kube import certificates
from towline_operator.kube.api import SECRETS, ApiClient, Object
from towline_operator.kube.certificates import Certificate
from towline_operator.kube.settings import Settings

logger = logging.getLogger(__name__)

_PARTS = ("tls.crt", "tls.key", "ca.crt")


class Tls:
    """Serves the certificate in the administrator's Secret, or else issues one from the operator's own CA."""

    def __init__(
        self,
        api: ApiClient,
        settings: Settings,
        publish: Callable[[str], Awaitable[None]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`publish` tells all workers, present and future, which authorities to trust."""
        self._api, self._settings, self._publish, self._clock = api, settings, publish, clock
        self._secret = settings.tls_secret or f"{settings.service}-ca"
        self._served: Certificate | None = None
        self._announced = ""
        # A listening socket cannot change its context, so this one switches each connection to the latest.
        self.context = self._latest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._latest)

    def served(self) -> Certificate:
        """Call it after the first `refresh`."""
        assert self._served
        return self._served

    async def refresh(self) -> None:
        """Renew the certificate if needed.

        A new CA is published by one call and used from the next, and open connections are kept.
        """
        served = self._served
        try:
            wanted = await (self._given() if self._settings.tls_secret else self._issued())
            context = self._latest if wanted == served else wanted.server_context(self._settings.gateway_host)
        except (ssl.SSLError, ValueError) as error:
            raise Unavailable(f"the Secret {self._secret} cannot be used for TLS: {error}") from None
        if served and wanted.authority not in (served.authority, self._announced):
            await self._publish(f"{served.authority}\n{wanted.authority}")
            self._announced = wanted.authority
            return
        if wanted != served:
            logger.info("Serving a new certificate, from the Secret %s", self._secret)
        self._served, self._latest, self._announced = wanted, context, ""
        await self._publish(wanted.authority)

    async def _read(self) -> Object | None:
        return await self._api.get(SECRETS.path(self._settings.namespace, self._secret))

    async def _given(self) -> Certificate:
        if (found := await self._read()) is None:
            raise ValueError("it does not exist")
        return _certificate_in(found)

    async def _issued(self) -> Certificate:
        found, now, served = await self._read(), self._clock(), self._served
        if found is None or (authority := _certificate_in(found)).needs_renewal(now):
            authority = certificates.new_authority(now)
            secret = {
                "metadata": found["metadata"] if found else {"name": self._secret},
                "type": "kubernetes.io/tls",
                "data": {
                    part: base64.b64encode(text.encode()).decode()
                    for part, text in zip(_PARTS, astuple(authority), strict=True)
                },
            }
            path = SECRETS.path(self._settings.namespace, self._secret if found else None)
            await self._api.write("PUT" if found else "POST", path, secret)
        if served and served.authority == authority.certificate and not served.needs_renewal(now):
            return served
        return certificates.issue(authority, self._settings.gateway_host, now)


def _certificate_in(secret: Object) -> Certificate:
    data = secret.get("data") or {}
    if missing := [part for part in _PARTS if not data.get(part)]:
        raise ValueError(f"it lacks {' and '.join(missing)}")
    return Certificate(*(base64.b64decode(data[part]).decode("ascii") for part in _PARTS))
