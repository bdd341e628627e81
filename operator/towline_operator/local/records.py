"""Dispatches and Nodes in SQLite. Writes that arrive during one commit are batched into the next."""

import asyncio
import sqlite3
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from towline.local import pool_statuses
from towline.local.home import Home
from towline.local.resources import ResourceTable
from towline.protocol import names
from towline.resources.dispatch import Archive, DispatchStatus
from towline.resources.fields import format_time
from towline.resources.node import NodeStatus
from towline.store import layout
from towline_operator.core.model import events
from towline_operator.core.model.commands import RefuseNode, RequestPool, WriteNode, WritePool
from towline_operator.core.model.events import DispatchRef, DispatchSeen, Key, NodeSeen, StoredNode
from towline_operator.engine.platform import Unavailable
from towline_operator.local.outage import Outage

T = TypeVar("T")
Json = dict[str, Any]
_VERSION = "1"  # a run's lock admits one writer, so no write can conflict
_TEMPLATE = "DispatchTemplate"
_QUICK_SECONDS = 0.005


class LocalRecords:
    """The records of one run and its children."""

    def __init__(
        self, home: Home, report: Callable[[events.Event], None], provide_pool: Callable[[RequestPool], None]
    ) -> None:
        self.written = asyncio.Event()  # set when a terminal status has been written
        self.outage = Outage()
        self._home, self._report, self._provide_pool = home, report, provide_pool
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._latest_call: Future[Any] | None = None
        self._commit_seconds = 0.0
        self._unfinished: dict[str, DispatchSeen] = {}
        self._last_edit = 0
        self._pending_rows: dict[str, list[tuple[int, str, str]]] = {}
        self._next_commit: asyncio.Task[None] | None = None
        self._committing = asyncio.Lock()

    async def _call(self, function: Callable[[], T], *, quick: bool = False) -> T:
        """Call `function` in the database thread.

        A `quick` one runs inline if that thread is idle, since switching threads would take longer than the
        call.
        """
        try:
            if quick and (self._latest_call is None or self._latest_call.done()):
                return function()
            self._latest_call = call = self._thread.submit(function)
            return await asyncio.wrap_future(call)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:  # another writer will finish
                self.outage.failed(f"the database in {self._home.path} cannot be written ({error})")
            raise Unavailable(f"the database in {self._home.path} cannot be used: {error}") from error

    def _seen(self, found: Json) -> DispatchSeen:
        metadata = found["metadata"]
        ref = DispatchRef(layout.LOCAL_NAMESPACE, metadata["name"], metadata["uid"])
        return DispatchSeen(ref, self._home.spec(ref.uid)[0], found["status"])

    async def start_reporting(self, uid: str) -> None:
        """Read a Dispatch and report it to the engine, as its later edits will be."""
        self._unfinished[uid] = await self._call(lambda: self._seen(self._home.dispatches(uid=uid)[0]))
        self._report(self._unfinished[uid])

    def change(self, uid: str, fields: Json) -> None:
        if seen := self._unfinished.get(uid):
            self._unfinished[uid] = DispatchSeen(seen.dispatch, seen.spec | fields, seen.status)
            self._report(self._unfinished[uid])

    async def follow_edits(self) -> None:
        """Report the edits, such as a cancellation, that clients have made since the last call."""
        for sequence, uid, task, fields in await self._call(lambda: self._home.edits(self._last_edit)):
            self._last_edit = sequence
            if task is None:
                self.change(uid, fields)
            elif uid in self._unfinished:
                self._report(_node_seen(self._unfinished[uid].dispatch, task, fields))

    async def read_nodes(self, dispatch: DispatchRef) -> list[StoredNode]:
        rows, specs = await self._call(
            lambda: (self._home.nodes(dispatch.uid), self._home.node_specs(dispatch.uid))
        )
        return [
            StoredNode(node_id, NodeStatus.model_validate(status), _VERSION, seen.spec, seen.node.name)
            for node_id, task, status in rows
            for seen in [_node_seen(dispatch, task, specs.get(task, {}))]
        ]

    async def write_node(self, write: WriteNode) -> str:
        self._pending_rows.setdefault(write.dispatch.uid, []).append(
            (write.node_id, write.task, write.status.to_text())
        )
        self._next_commit = self._next_commit or asyncio.create_task(self._commit())
        await self._next_commit
        return _VERSION

    async def _commit(self) -> None:
        async with self._committing:
            pending, self._pending_rows, self._next_commit = self._pending_rows, {}, None
            for uid, rows in pending.items():
                quick = len(rows) == 1 and self._commit_seconds < _QUICK_SECONDS
                await self._call(partial(self._write_nodes, uid, rows), quick=quick)

    def _write_nodes(self, uid: str, rows: list[tuple[int, str, str]]) -> None:
        began = time.monotonic()
        self._home.write_nodes(uid, rows)
        self._commit_seconds = time.monotonic() - began

    async def write_dispatch(self, dispatch: DispatchRef, status: DispatchStatus) -> None:
        await self._call(lambda: self._home.write_status(dispatch.uid, status.to_json()))
        if status.phase.terminal:
            self._unfinished.pop(dispatch.uid, None)
            self.written.set()

    async def write_pool(self, write: WritePool) -> None:
        if uid := next(iter(self._unfinished), None):  # the root Dispatch
            directory = self._home.run_directory(uid)
            await self._call(lambda: pool_statuses.write(directory, write.pool.name, write.status.to_json()))

    async def provide_pool(self, request: RequestPool) -> None:
        self._provide_pool(request)

    async def delete_pool(self, pool: Key) -> None:
        self._report(events.PoolDeleted(pool))

    async def read_dispatch(self, namespace: str, name: str) -> DispatchSeen | None:
        def read() -> DispatchSeen | None:
            for found in self._home.dispatches(name=name):
                status = DispatchStatus.model_validate(found["status"] or {})
                if not (status.phase.terminal or self._home.is_alive(found["metadata"]["uid"])):
                    found["status"] = {"phase": "Failed"}
                return self._seen(found)
            return None

        return await self._call(read)

    async def read_template(self, template: Key) -> Json | None:
        def read() -> Json | None:
            given = self._home.given_templates(root)
            return given.get(template.name) or ResourceTable(self._home.path).get(_TEMPLATE, template.name)

        root = next(iter(self._unfinished), "")
        return await self._call(read)

    async def write_template(self, template: DispatchRef, status: Json) -> None:
        """Does nothing: the client checks a local template before it stores one."""

    async def create_child(self, parent: DispatchRef, name: str, spec: Json) -> None:
        def create() -> str:
            if not self._home.dispatches(name=name):
                metadata = {
                    "name": name,
                    "namespace": parent.namespace,
                    "uid": str(uuid.uuid4()),
                    "creationTimestamp": format_time(time.time()),
                    "labels": {names.PARENT_UID_LABEL: parent.uid},
                }
                self._home.add(metadata, spec, [])
            return str(self._home.dispatches(name=name)[0]["metadata"]["uid"])

        await self.start_reporting(await self._call(create))

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None:
        await self._call(lambda: self._home.patch(dispatch.uid, {"cancel": True}))
        self.change(dispatch.uid, {"cancel": True})

    async def delete_dispatch(self, dispatch: DispatchRef) -> None:
        """Does nothing: no engine is running when a local run expires, so the client deletes it."""

    async def read_applied(self, dispatch: DispatchRef) -> list[NodeSeen]:
        specs = await self._call(lambda: self._home.node_specs(dispatch.uid))
        return [_node_seen(dispatch, task, spec) for task, spec in specs.items()]

    async def refuse_node(self, refusal: RefuseNode) -> None:
        """Does nothing: the client validates a local Node before it adds one."""

    async def write_archive(self, dispatch: DispatchRef, archive: Archive) -> None:
        """Local Nodes are never archived."""

    async def delete_nodes(self, dispatch: DispatchRef) -> None:
        """Local Nodes are never archived."""


def _node_seen(dispatch: DispatchRef, task: str, fields: Json) -> NodeSeen:
    name = names.node_name(dispatch.name, dispatch.uid, task)
    return NodeSeen(
        Key(dispatch.namespace, name), fields | {"dispatch": dispatch.name, "task": task}, _VERSION
    )
