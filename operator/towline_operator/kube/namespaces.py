"""Checks in which of its configured namespaces the operator has permissions. An empty list means all."""

import asyncio
import logging
from collections.abc import Sequence

from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import POOLS, ApiClient, ApiError

logger = logging.getLogger(__name__)


class NamespacesChanged(Exception):
    """The operator must restart, because it recovers a namespace's Dispatches only at start-up."""


async def permitted_namespaces(api: ApiClient, named: Sequence[str]) -> list[str]:
    """The named namespaces that the operator may access.

    Deleting a namespace deletes the operator's Role there, which must not block the others.
    """
    found = [namespace for namespace in named if await _is_permitted(api, namespace)]
    if named and not found:
        raise Unavailable(f"the operator has no rights in any of its namespaces: {', '.join(named)}")
    return found


async def _is_permitted(api: ApiClient, namespace: str) -> bool:
    try:
        await api.get(POOLS.path(namespace, "any"), metadata_only=True)
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return True


async def watch_permissions(api: ApiClient, named: Sequence[str], serving: list[str], seconds: float) -> None:
    """Raise `NamespacesChanged` when the permissions change.

    Two checks in a row must agree, since an API server that is starting denies every request.
    """
    if forbidden := [namespace for namespace in named if namespace not in serving]:
        logger.warning("Not serving %s: no rights there; `helm upgrade` grants them", ", ".join(forbidden))
    earlier = serving
    while True:
        await asyncio.sleep(seconds)
        try:
            latest = await permitted_namespaces(api, named)
        except Unavailable:
            continue
        if earlier == latest != serving:
            raise NamespacesChanged(f"the namespaces that it has rights in are now {', '.join(latest)}")
        earlier = latest
