"""Dispatches and Nodes in SQLite. All that gathers during one commit goes into the next."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from towline.home import Home
from towline.resources.dispatch import DispatchStatus
from towline.resources.node import NodeStatus
from towline_operator.core.commands import WriteNode, WritePool
from towline_operator.core.events import DispatchRef, Key, StoredNode
from towline_operator.engine.platform import Unavailable

T = TypeVar("T")
_VERSION = "1"  # a run's lock admits one writer, so no write can conflict


class LocalRecords:
    def __init__(self, home: Home, uid: str, provide_pool: Callable[[Key], None]) -> None:
        self.finished = asyncio.Event()
        self._home, self._uid, self._provide_pool = home, uid, provide_pool
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._gathered: list[tuple[int, str, dict[str, Any]]] = []
        self._next_commit: asyncio.Task[None] | None = None
        self._committing = asyncio.Lock()

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *args)
        except sqlite3.Error as error:
            raise Unavailable(f"the database in {self._home.path} cannot be used: {error}") from error

    async def is_cancelled(self) -> bool | None:
        return await self._call(self._home.is_cancelled, self._uid)

    async def read_nodes(self, dispatch: DispatchRef) -> list[StoredNode]:
        rows = await self._call(self._home.nodes, dispatch.uid)
        return [
            StoredNode(node_id, NodeStatus.model_validate(status), _VERSION) for node_id, _, status in rows
        ]

    async def write_node(self, write: WriteNode) -> str:
        self._gathered.append((write.node_id, write.task, write.status.to_json()))
        self._next_commit = self._next_commit or asyncio.create_task(self._commit())
        await self._next_commit
        return _VERSION

    async def _commit(self) -> None:
        async with self._committing:
            rows, self._gathered, self._next_commit = self._gathered, [], None
            await self._call(self._home.write_nodes, self._uid, rows)

    async def write_dispatch(self, dispatch: DispatchRef, status: DispatchStatus) -> None:
        await self._call(self._home.write_status, dispatch.uid, status.to_json())
        if status.phase.terminal:
            self.finished.set()

    async def write_pool(self, write: WritePool) -> None:
        """A local pool lasts for one run, and what holds it up is in the Dispatch's status."""

    async def provide_pool(self, pool: Key) -> None:
        self._provide_pool(pool)
