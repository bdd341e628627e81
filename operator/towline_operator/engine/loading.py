"""Reads what the core needs before it can run a Dispatch."""

import asyncio
from collections.abc import Callable

from pydantic import ValidationError

from towline.resources.node import Record, Segment
from towline.store import layout
from towline_operator.core.commands import LoadDispatch
from towline_operator.core.events import DispatchLoaded, DispatchRef
from towline_operator.engine.platform import Records
from towline_operator.store.base import NoSuchObject, Store, read_whole

UPLOAD_SECONDS = 3600.0
_POLL_SECONDS = 2.0  # an upload that comes through this operator ends the wait at once


def object_key(dispatch: DispatchRef, digest: str) -> str:
    return layout.prefix(dispatch.namespace, dispatch.uid) + layout.object_name(digest)


async def wait_for_uploads(
    store: Store, load: LoadDispatch, arrived: asyncio.Event, waiting: Callable[[], None]
) -> bool:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + UPLOAD_SECONDS
    for digest in load.uploads:
        while await store.size(object_key(load.dispatch, digest)) is None:
            waiting()
            if loop.time() > deadline:
                return False
            timer = loop.call_later(_POLL_SECONDS, arrived.set)
            await arrived.wait()
            timer.cancel()
            arrived.clear()
    return True


async def read(records: Records, store: Store, load: LoadDispatch) -> DispatchLoaded:
    dispatch = load.dispatch
    nodes = await records.read_nodes(dispatch) if load.resumed else []
    try:
        objects = {digest: await read_whole(store, object_key(dispatch, digest)) for digest in load.objects}
        for node in nodes:
            if node.status.items and not node.status.phase.terminal:
                node.items = await _read_items(store, dispatch, node.status.items.segment)
    except NoSuchObject as missing:
        return DispatchLoaded(dispatch.uid, error=f"the store has no object {missing}")
    except ValidationError:
        return DispatchLoaded(dispatch.uid, error="its item records are damaged, or from a newer Towline")
    return DispatchLoaded(dispatch.uid, nodes, objects)


async def _read_items(store: Store, dispatch: DispatchRef, digest: str | None) -> dict[int, Record]:
    records: dict[int, Record] = {}
    while digest:
        segment = Segment.model_validate_json(await read_whole(store, object_key(dispatch, digest)))
        for index, record in segment.records.items():
            records.setdefault(index, record)  # the newest segment comes first
        digest = segment.previous
    return records
