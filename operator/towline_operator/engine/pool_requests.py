"""Carries out the commands about pools and their workers."""

import asyncio
import logging
from collections.abc import Callable

from towline_operator.core.model import commands, events
from towline_operator.core.model.events import Key
from towline_operator.engine.platform import OverQuota, Records, Unavailable, Workers
from towline_operator.engine.retries import reporter, retry_forever

log = logging.getLogger(__name__)


class PoolRequests:
    def __init__(
        self,
        records: Records,
        workers: Workers,
        tasks: asyncio.TaskGroup,
        submit: Callable[[events.Event], None],
    ) -> None:
        self._records, self._workers, self._tasks, self._submit = records, workers, tasks, submit
        self._pool_writes: dict[Key, commands.WritePool] = {}
        self._creating: dict[Key, asyncio.Task[None]] = {}

    def write_pool(self, write: commands.WritePool) -> None:
        if write.pool not in self._pool_writes:
            self._tasks.create_task(self._write_pool(write.pool))
        self._pool_writes[write.pool] = write

    async def _write_pool(self, pool: Key) -> None:
        """Write a pool's latest status until no newer one is pending, so that its writes never overlap."""
        written = None
        while (latest := self._pool_writes[pool]) is not written:
            report = reporter(self._submit, pool, "write its status")
            await retry_forever(lambda: self._records.write_pool(self._pool_writes[pool]), report)
            written = latest
        del self._pool_writes[pool]

    async def provide_pool(self, request: commands.RequestPool) -> None:
        try:
            await self._records.provide_pool(request)
        except Unavailable as error:  # the core asks again
            log.warning("WorkerPool %s/%s was not created: %s", *request.pool, error)
            reporter(self._submit, request.pool, "create it")(str(error))
        else:
            reporter(self._submit, request.pool, "create it")(None)

    async def delete_pool(self, pool: Key) -> None:
        await retry_forever(
            lambda: self._records.delete_pool(pool), reporter(self._submit, pool, "delete it")
        )

    def create_worker(self, create: commands.CreateWorker) -> None:
        self._creating[create.worker] = self._tasks.create_task(self._create_worker(create))

    async def _create_worker(self, create: commands.CreateWorker) -> None:
        try:
            await self._workers.create(create)
        except Unavailable as error:
            self._submit(
                events.WorkerEnded(create.worker, str(error), over_quota=isinstance(error, OverQuota))
            )
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            self._submit(events.WorkerEnded(create.worker, f"the pool's template cannot be used: {error!r}"))
        finally:
            del self._creating[create.worker]

    async def delete_worker(self, delete: commands.DeleteWorker) -> None:
        if creating := self._creating.get(delete.worker):
            await creating
        report = reporter(self._submit, delete.worker, "delete its pod", about_worker=True)
        await retry_forever(lambda: self._workers.delete(delete), report)

    async def protect_worker(self, protect: commands.ProtectWorker) -> None:
        report = reporter(self._submit, protect.worker, "annotate its pod", about_worker=True)
        await retry_forever(lambda: self._workers.protect(protect), report)
