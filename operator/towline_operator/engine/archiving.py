"""Replaces the Nodes of a finished Dispatch with one object in the store."""

import asyncio
from collections.abc import Callable

from towline.data import encoded
from towline.resources.dispatch import Archive
from towline.store import archive
from towline_operator.core.model.commands import ArchiveDispatch
from towline_operator.engine.loading import object_key
from towline_operator.engine.platform import Records
from towline_operator.engine.retries import retry_forever
from towline_operator.store.base import Store


async def archive_nodes(
    records: Records,
    store: Store,
    command: ArchiveDispatch,
    report: Callable[[str | None], None] = lambda _: None,
) -> None:
    """Store the archive, record its digest, and only then delete the Nodes, so that a crash loses nothing."""
    dispatch, pointer = command.dispatch, command.archive
    if pointer is None:
        nodes = await retry_forever(lambda: records.read_nodes(dispatch), report)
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
        await retry_forever(lambda: store.put(object_key(dispatch, written.digest), data), report)
        await retry_forever(lambda: records.write_archive(dispatch, written), report)
    await retry_forever(lambda: records.delete_nodes(dispatch), report)
    pruned = Archive(digest=pointer.digest, pruned=True)
    await retry_forever(lambda: records.write_archive(dispatch, pruned), report)
