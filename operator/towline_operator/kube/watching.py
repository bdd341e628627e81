"""Feeds the informers from kopf's watches. Only `on.event` is used: other handlers write to objects."""

import asyncio
import itertools
import ssl
from collections.abc import Iterable, Sequence
from typing import Any, cast

import kopf

from towline_operator.kube.api import Cluster, Object
from towline_operator.kube.informer import Informer


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would copy and compare the whole object on each event: 0.8 s for 10,000 inline tasks."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # so that no right to watch CRDs and namespaces is needed
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.watching.chunk_size = 50
    settings.queueing.idle_timeout = 0.1  # for this long, kopf keeps a task and an event for each object
    # By default a watch that goes silent is never given up.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 30
    # By default it waits up to 21 s between tries, and ends the operator after a minute of errors.
    settings.networking.error_backoffs = itertools.repeat(2)
    return settings


def _follow(informer: Informer, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
    # The group and version are given, because kopf takes a bare plural for the core resource of that name.
    group, _, version = informer.resource.prefix.split("/", 2)[2].rpartition("/")
    plural = informer.resource.plural
    if informer.selector:
        settings.watching.label_selectors[group, version, plural] = informer.selector

    @kopf.on.event(group, version, plural, registry=registry, id=plural)
    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        informer.watched(cast(Object, event["object"]), deleted=event["type"] == "DELETED")


async def watch(
    cluster: Cluster, informers: Iterable[Informer], namespaces: Sequence[str], ready: asyncio.Event
) -> None:
    """Returns only if kopf gives up. By the time it is `ready`, kopf has taken over SIGTERM and SIGINT."""
    registry, settings = kopf.OperatorRegistry(), _settings()

    class Connection(kopf.ConnectionInfo):
        def as_ssl_context(self) -> ssl.SSLContext:
            return cluster.tls

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        cluster.forget_token()  # kopf logs in again only when its token was refused
        return Connection(server=cluster.url, token=cluster.token())

    for informer in informers:
        _follow(informer, registry, settings)
    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        # Without one, kopf asks for the name of the user, which an assigned UID does not have.
        identity=cast(Any, "towline"),
        clusterwide=not namespaces,
        namespaces=namespaces,
        ready_flag=ready,
    )
