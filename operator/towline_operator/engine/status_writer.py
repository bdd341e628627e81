"""Writes Nodes and Dispatch statuses. Each write is tried once, and the core decides when to repeat it."""

import logging
from collections.abc import Callable, Container

from towline.data import encoded
from towline.resources.dispatch import Access
from towline_operator.core.model import commands, events
from towline_operator.core.model.events import DispatchRef
from towline_operator.engine import cache, loading
from towline_operator.engine.input_digests import DigestMemo
from towline_operator.engine.platform import Conflict, Records, Unavailable
from towline_operator.engine.write_metrics import WriteMetrics
from towline_operator.store.base import Store, StoreError

log = logging.getLogger(__name__)


class StatusWriter:
    """Stores the objects that a status refers to before the status itself."""

    def __init__(
        self,
        records: Records,
        store: Store,
        memo: DigestMemo,
        *,
        live_uids: Container[str],
        submit: Callable[[events.Event], None],
        access: Callable[[DispatchRef], Access],
        log_fields: Callable[[DispatchRef], dict[str, str]],
    ) -> None:
        self.metrics = {"Node": WriteMetrics(), "Dispatch": WriteMetrics()}
        self._records, self._store, self._memo, self._live_uids = records, store, memo, live_uids
        self._submit, self._access, self._log_fields = submit, access, log_fields

    async def _store_objects(self, dispatch: DispatchRef, objects: list[bytes]) -> None:
        for data in objects if dispatch.uid in self._live_uids else ():
            await self._store.put(loading.object_key(dispatch, encoded.digest_of(data)), data)

    async def write_node(self, write: commands.WriteNode) -> None:
        uid = write.dispatch.uid
        try:
            await self._store_objects(write.dispatch, write.objects)
            for entry in write.cached:
                await cache.save(self._store, write.dispatch, entry, self._memo)
            version = await self.metrics["Node"].timed(self._records.write_node(write))
            self._submit(events.NodeWritten(uid, write.node_id, version))
        except Conflict as conflict:
            self._submit(events.NodeConflict(uid, write.node_id, conflict.found))
        except (StoreError, Unavailable) as error:
            log.warning(
                "Task %r of %s was not recorded: %s",
                write.task,
                write.dispatch.name,
                error,
                extra=self._log_fields(write.dispatch),
            )
            self._submit(events.WriteFailed(uid, write.node_id, str(error)))

    async def write_dispatch(self, write: commands.WriteDispatch) -> bool:
        """Returns whether the status was written."""
        dispatch = write.dispatch
        try:
            await self._store_objects(dispatch, write.objects)
            status = write.status.model_copy(update={"access": self._access(dispatch)})
            await self.metrics["Dispatch"].timed(self._records.write_dispatch(dispatch, status))
        except (StoreError, Unavailable) as error:
            log.warning(
                "The status of %s was not written: %s", dispatch.name, error, extra=self._log_fields(dispatch)
            )
            self._submit(events.WriteFailed(dispatch.uid, None, str(error)))
            return False
        self._submit(events.DispatchWritten(dispatch.uid))
        return True
