"""Commands that take several steps against the records and the store."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

from towline import encoded, limits
from towline.resources.dispatch import Archive
from towline.store import archive, layout
from towline_operator.core.commands import ArchiveDispatch, CreateChild
from towline_operator.engine import cache
from towline_operator.engine.loading import object_key
from towline_operator.engine.platform import Records, Rejected, Unavailable
from towline_operator.store.base import NoSuchObject, Store, StoreError, read_whole

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_WAIT = 5.0
_QUIET_FAILURES = 2
_CHILD_BYTES = 1 * limits.MIB  # the API server takes little more


async def persist(
    attempt: Callable[[], Awaitable[T]], report: Callable[[str | None], None] = lambda _: None
) -> T:
    """Try until it succeeds. After a few failures `report` hears of each, and then None at the end."""
    wait, failures = 0.1, 0
    try:
        while True:
            try:
                return await attempt()
            except (StoreError, Unavailable) as error:
                log.warning("Trying again in %.1f s: %s", wait, error)
                if (failures := failures + 1) > _QUIET_FAILURES:
                    report(str(error))
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT)
    finally:
        if failures > _QUIET_FAILURES:
            report(None)


async def create_child(records: Records, store: Store, create: CreateChild) -> None:
    spec = json.loads(create.spec)
    try:
        if encoded.marker_of(spec) == encoded.STORED:
            key = object_key(create.parent, spec[encoded.STORED]["digest"])
            if (await store.size(key) or 0) > _CHILD_BYTES:
                raise Rejected(f"its spec is over the limit of {_CHILD_BYTES >> 20} MiB; pack its tasks")
            spec = json.loads(await read_whole(store, key))
        if limits.is_too_deep(spec):
            raise Rejected(f"its spec is nested more than {limits.NESTING} deep, which is the limit")
        spec = _completed(spec, create)
        encoded.dumps(spec)  # the API server would not take a NaN
    except (NoSuchObject, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Rejected(f"its spec cannot be read: {error!r}") from None
    await records.create_child(create.parent, create.name, spec)


def _completed(spec: dict[str, Any], create: CreateChild) -> dict[str, Any]:
    inherited = dict(create.inherited)
    if spec.get("source") is not None:
        inherited.pop("setup", None)  # its steps are functions of the parent's source
    parameters = inherited.pop("parameters", None)  # those that the setup uses
    if parameters and "setup" in inherited and "setup" not in spec:
        spec = spec | {"parameters": parameters | (spec.get("parameters") or {})}
    if functions := inherited.get("functions", {}) | spec.get("functions", {}):
        spec = spec | {"functions": functions}
    return inherited | spec | create.imposed


async def archive_nodes(
    records: Records,
    store: Store,
    command: ArchiveDispatch,
    report: Callable[[str | None], None] = lambda _: None,
) -> None:
    """The archive, then the pointer to it, and only then the deletion of the Nodes."""
    dispatch, pointer = command.dispatch, command.archive
    if pointer is None:
        nodes = await persist(lambda: records.read_nodes(dispatch), report)
        listed = (
            {
                "metadata": {"name": node.name},
                "spec": node.spec | {"nodeId": node.node_id},
                "status": node.status.to_json(),
            }
            for node in nodes
        )
        data = await asyncio.to_thread(archive.pack, listed)
        written = pointer = Archive(digest=encoded.digest_of(data))
        await persist(lambda: store.put(object_key(dispatch, written.digest), data), report)
        await persist(lambda: records.write_archive(dispatch, written), report)
    await persist(lambda: records.delete_nodes(dispatch), report)
    pruned = Archive(digest=pointer.digest, pruned=True)
    await persist(lambda: records.write_archive(dispatch, pruned), report)


async def sweep(
    store: Store, live_uids: Callable[[], Awaitable[set[str]]], only: Collection[str] = ()
) -> None:
    """Delete expired cache entries, and the data of Dispatches that are gone (in `only`, if given).

    The store is listed before the Dispatches, so that none can be too new to be known.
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
