"""Garbage collection of the store."""

import logging
from collections.abc import Awaitable, Callable, Collection

from towline.store import layout
from towline_operator.engine import cache
from towline_operator.engine.platform import Unavailable
from towline_operator.store.base import Store, StoreError

log = logging.getLogger(__name__)


async def sweep(
    store: Store, live_uids: Callable[[], Awaitable[set[str]]], only: Collection[str] = ()
) -> None:
    """Delete expired cache entries, and the data of Dispatches that are gone (in `only`, if given).

    The store is listed before the Dispatches, so that a new Dispatch's data is never taken for garbage.
    """
    try:
        namespaces = only or await store.folders(layout.ROOT)
        stored = [(each, uid) for each in namespaces for uid in await store.folders(f"{layout.ROOT}{each}/")]
        live = await live_uids()
        for namespace, uid in stored:
            if uid == layout.CACHE:
                await cache.sweep(store, namespace)
            elif uid not in live:
                await store.delete(layout.prefix(namespace, uid))
    except (StoreError, Unavailable) as error:
        log.warning("The store was not swept: %s", error)
