"""The namespaces that an operator serves. None named means all."""

import asyncio
import logging
from collections.abc import Sequence

from towline_operator.engine.platform import Unavailable
from towline_operator.kube.api import POOLS, Api, Refused

logger = logging.getLogger(__name__)


class ScopeChanged(Exception):
    """Only a fresh start reads a namespace in the order that recovery needs."""


async def served(api: Api, named: Sequence[str]) -> list[str]:
    """Those that it has rights in. A deleted namespace takes its Role along, and must hold up no other."""
    found = [namespace for namespace in named if await _is_open(api, namespace)]
    if named and not found:
        raise Unavailable(f"the operator has no rights in any of its namespaces: {', '.join(named)}")
    return found


async def _is_open(api: Api, namespace: str) -> bool:
    try:
        await api.get(POOLS.path(namespace, "any"), brief=True)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        return False
    return True


async def guard(api: Api, named: Sequence[str], serving: list[str], seconds: float) -> None:
    """Runs until the rights change. It looks twice, since an API server that is starting refuses everyone."""
    if closed := [namespace for namespace in named if namespace not in serving]:
        logger.warning("Not serving %s: no rights there; `helm upgrade` grants them", ", ".join(closed))
    earlier = serving
    while True:
        await asyncio.sleep(seconds)
        try:
            latest = await served(api, named)
        except Unavailable:
            continue
        if earlier == latest != serving:
            raise ScopeChanged(f"the namespaces that it has rights in are now {', '.join(latest)}")
        earlier = latest
