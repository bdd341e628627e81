"""Reads what the core needs before it can run a Dispatch."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pydantic import ValidationError

from towline.errors import NewerFormat
from towline.protocol import limits
from towline.resources.dispatch import DispatchStatus
from towline.resources.node import NodeStatus
from towline.store import archive, layout
from towline_operator.core.model.commands import LoadDispatch
from towline_operator.core.model.events import DispatchLoaded, DispatchRef, DispatchSeen, StoredNode
from towline_operator.engine import objects, open_items, segments
from towline_operator.engine.platform import Records, Rejected
from towline_operator.engine.reused_objects import ReusedObjects
from towline_operator.store.base import NoSuchObject, Store, copy_all, newer_layout, read_whole

log = logging.getLogger(__name__)

UPLOAD_SECONDS = 3600.0
_POLL_SECONDS = 2.0  # an upload through this operator is noticed without polling
# How far back to follow `retryOf`: an interrupted retry may lack outcomes that an older run has.
_RETRIES_READ = 20


def object_key(dispatch: DispatchRef, digest: str) -> str:
    return layout.key(dispatch.namespace, dispatch.uid, dispatch.root, layout.object_name(digest))


def objects_prefix(dispatch: DispatchRef) -> str:
    return layout.prefix(dispatch.namespace, dispatch.root or dispatch.uid)


async def find_retried(records: Records, store: Store, load: LoadDispatch) -> list[DispatchSeen]:
    """Return the chain of Dispatches that this one retries, newest first, and copy the newest's data."""
    dispatch, name = load.dispatch, load.retry_of
    found: list[DispatchSeen] = []
    while name and len(found) < _RETRIES_READ:
        earlier = await records.read_dispatch(dispatch.namespace, name)
        if earlier is None or earlier.dispatch.uid == dispatch.uid or not _status(earlier).phase.terminal:
            if found or dispatch.root or load.begun:
                break
            why = "does not exist" if earlier is None else "has not finished"
            raise Rejected(f"spec.retryOf names {name!r}, which {why}")
        found.append(earlier)
        name = earlier.spec.get("retryOf")
    if found and not (dispatch.root or load.begun):
        source = found[0].dispatch
        # Damaged uploads are not copied: the client uploads them again, and no task may read them first.
        damaged = [
            each for each in load.uploads if not await objects.is_whole(store, objects_prefix(source), each)
        ]
        await copy_all(store, object_key(source, ""), object_key(dispatch, ""), but=damaged)
    return found


def _status(dispatch: DispatchSeen) -> DispatchStatus:
    return DispatchStatus.salvage(dispatch.status)


async def wait_for_uploads(
    store: Store, load: LoadDispatch, arrived: asyncio.Event, waiting: Callable[[], None]
) -> None:
    """Wait until all of `spec.uploads` is in the store. `waiting` is called whenever one is missing."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + UPLOAD_SECONDS
    for digest in load.uploads:
        while await store.size(object_key(load.dispatch, digest)) is None:
            waiting()
            if loop.time() > deadline:
                raise Rejected("the objects in spec.uploads did not arrive within an hour")
            timer = loop.call_later(_POLL_SECONDS, arrived.set)
            await arrived.wait()
            timer.cancel()
            arrived.clear()


async def read(
    records: Records, store: Store, load: LoadDispatch, retried: list[DispatchSeen]
) -> DispatchLoaded:
    """Read a Dispatch's Nodes, packed graph and reusable outcomes. Raises `Rejected` if they are unusable."""
    dispatch = load.dispatch
    applied = await records.read_applied(dispatch) if load.closed else None
    nodes = await records.read_nodes(dispatch) if load.resumed else []
    loaded = DispatchLoaded(dispatch.uid, nodes, applied=applied)
    try:
        loaded.objects = {digest: await read_object(store, dispatch, digest) for digest in load.objects}
        for node in loaded.nodes:
            items, reader = node.status.items, _reader(store, dispatch)
            if items and items.open and not node.status.phase.terminal:
                await open_items.read_unfinished(node, reader)
            elif items and (items.followed or not node.status.phase.terminal):
                await segments.read_items(node, reader, segments.WHOLE_RECORDS)
            elif items and items.failed > 1 and not node.status.is_good:  # for a `runIf` task's `failures`
                await segments.salvage_items(node, reader, segments.WHOLE_RECORDS)
        loaded.previous = await _read_reusable(records, store, load, retried)
    except NoSuchObject as missing:
        raise Rejected(await newer_layout(store) or f"the store has no object {missing}") from None
    except NewerFormat as error:
        raise Rejected(str(error)) from None
    except (ValidationError, ValueError) as error:
        raise Rejected(f"its records in the store are damaged: {error}") from None
    return loaded


async def read_object(store: Store, dispatch: DispatchRef, digest: str) -> bytes:
    key = object_key(dispatch, digest)
    if (await store.size(key) or 0) > limits.UNPACKED_BYTES:
        raise Rejected(f"its packed graph is over the limit of {limits.UNPACKED_BYTES >> 20} MiB")
    return await read_whole(store, key)


async def _read_reusable(
    records: Records, store: Store, load: LoadDispatch, retried: list[DispatchSeen]
) -> list[tuple[str, StoredNode]]:
    """The Nodes of the retried Dispatches. Outcomes that cannot be read are left out, so they run again."""
    found, is_whole = [], True
    for earlier in retried:
        try:
            nodes = await _read_earlier(records, store, earlier)
        except (NoSuchObject, ValueError):  # its archive is missing or damaged
            nodes, is_whole = [], False
        for node in (each for each in nodes if not (each.status.items and each.status.items.open)):
            is_whole &= await segments.salvage_items(node, _reader(store, earlier.dispatch))
            found.append((earlier.dispatch.name, node))
    reused = ReusedObjects(store, objects_prefix(load.dispatch))
    if found and not load.begun:  # skipped on resuming, when workers are waiting for this load
        prefixes = {earlier.dispatch.name: objects_prefix(earlier.dispatch) for earlier in retried}
        await reused.copy(
            (prefixes[name], record)
            for name, node in found
            for record in (node.items.values() if node.status.items else [node.status])
        )
    if reused.found_damage or not is_whole:
        if newer := await newer_layout(store):
            raise Rejected(newer)
        log.warning("Some outcomes of %s are damaged in the store, so their tasks run again", load.retry_of)
    return found


async def _read_earlier(records: Records, store: Store, earlier: DispatchSeen) -> list[StoredNode]:
    ref = earlier.dispatch
    nodes = await records.read_nodes(ref)
    # Read again, since the pointer to an archive is written before the first Node is removed.
    if archived := _status(await records.read_dispatch(ref.namespace, ref.name) or earlier).archive:
        nodes = [
            StoredNode(each["spec"]["nodeId"], NodeStatus.model_validate(each["status"]), "", each["spec"])
            for each in archive.unpack(await read_whole(store, object_key(ref, archived.digest)))
        ]
    return nodes


def _reader(store: Store, dispatch: DispatchRef) -> Callable[[str], Awaitable[bytes]]:
    return lambda digest: read_whole(store, object_key(dispatch, digest))
