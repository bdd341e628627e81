"""Dispatches, Nodes and pools, as objects in the API server."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from towline import names
from towline.resources.dispatch import DispatchPhase, DispatchStatus
from towline.resources.node import NodeStatus
from towline_operator.core.commands import WriteNode, WritePool
from towline_operator.core.events import (
    DispatchDeleted,
    DispatchRef,
    DispatchSeen,
    Event,
    Key,
    PoolDeleted,
    PoolSeen,
    StoredNode,
)
from towline_operator.engine.platform import Conflict, Unavailable
from towline_operator.kube.api import (
    DISPATCHES,
    JSON_PATCH,
    NODES,
    POOLS,
    Api,
    Object,
    Refused,
    owner_reference,
)
from towline_operator.kube.mirror import Mirror, key_of

logger = logging.getLogger(__name__)

_TERMINAL = [phase for phase in DispatchPhase if phase.terminal]
_AWAITING_REMOVAL = 10_000


class KubeRecords:
    """Implements `Records`, and reports Dispatches and pools.

    Nodes are not watched: only the operator writes them, and its next write finds out if one was deleted.
    """

    def __init__(
        self, api: Api, node_api: Api, submit: Callable[[Event], None], default_pool: dict[str, Any] | None
    ) -> None:
        self._api = api
        self._node_api = node_api
        self._submit = submit
        self._default_pool = default_pool
        self._generations: dict[str, int] = {}  # of the Dispatches and pools that were reported, by UID
        self._deleted: asyncio.Queue[tuple[str, str]] = asyncio.Queue(_AWAITING_REMOVAL)
        self.pool_uids: dict[Key, str] = {}
        self.dispatches = Mirror(DISPATCHES, self._dispatch_changed, self._dispatch_gone)
        self.pools = Mirror(POOLS, self._pool_changed, self._pool_gone)

    async def read_nodes(self, dispatch: DispatchRef) -> list[StoredNode]:
        found = self._api.list(NODES, dispatch.namespace, labelSelector=_nodes_of(dispatch.uid))
        return [
            _stored(node)
            async for node in found
            if "status" in node
            and node["metadata"]["name"] == names.node_name(dispatch.name, dispatch.uid, node["spec"]["task"])
        ]

    async def write_node(self, write: WriteNode) -> str:
        node, namespace = node_manifest(write), write.dispatch.namespace
        path = NODES.path(namespace, node["metadata"]["name"])
        try:
            if write.version is None:
                written = await self._node_api.write("POST", NODES.path(namespace), node, brief=True)
            else:
                written = await self._node_api.write("PUT", path, node, brief=True)
        except Refused as refusal:
            if refusal.status == 409 or (refusal.status == 404 and write.version is not None):
                found = await self._node_api.get(path)
                raise Conflict(_stored(found) if found else None) from None
            raise
        return str(written["metadata"]["resourceVersion"])

    async def write_dispatch(self, dispatch: DispatchRef, status: DispatchStatus) -> None:
        path = DISPATCHES.path(dispatch.namespace, dispatch.name)
        try:
            await self._replace_status(path, dispatch.uid, status.to_json())
        except Refused as refusal:
            if refusal.status not in (404, 409, 422):
                raise
            # The UID differs, or the CRD's rule guards a terminal status, or the status is at fault.
            found = await self._api.get(path)
            ours = found and found["metadata"]["uid"] == dispatch.uid
            if found and ours and found.get("status", {}).get("phase") not in _TERMINAL:
                raise

    async def write_pool(self, write: WritePool) -> None:
        if uid := self.pool_uids.get(write.pool):
            selector = f"{names.POOL_LABEL}={names.label_value(write.pool.name)}"
            try:
                await self._replace_status(
                    POOLS.path(*write.pool), uid, write.status.to_json() | {"selector": selector}
                )
            except Refused as refusal:
                if refusal.status != 404:
                    raise

    async def provide_pool(self, pool: Key) -> None:
        if pool.name != names.DEFAULT_POOL or self._default_pool is None:
            return
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": "WorkerPool",
            "metadata": {"name": pool.name},
            "spec": self._default_pool,
        }
        try:
            self.pools.observe(await self._api.write("POST", POOLS.path(pool.namespace), manifest))
        except Refused as refusal:
            if refusal.status != 409:
                raise

    async def live_uids(self) -> set[str]:
        return {each["metadata"]["uid"] async for each in self._api.list(DISPATCHES, brief=True)}

    async def remove_nodes_of_deleted(self) -> None:
        """Runs for ever. The garbage collector is the backstop, but takes minutes for a large Dispatch."""
        while True:
            namespace, uid = await self._deleted.get()
            try:
                while await self._api.delete_page(NODES, namespace, _nodes_of(uid)):
                    pass
            except Unavailable as error:
                logger.warning("Leaving the Nodes of Dispatch %s to the garbage collector: %s", uid, error)

    async def _replace_status(self, path: str, uid: str, status: Object) -> None:
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        await self._api.write("PATCH", f"{path}/status", patch, content_type=JSON_PATCH, brief=True)

    def _spec_is_new(self, body: Object) -> bool:
        """Most changes are our own status writes, coming back."""
        uid, generation = body["metadata"]["uid"], body["metadata"]["generation"]
        known, self._generations[uid] = self._generations.get(uid), generation
        return bool(known != generation)

    def _dispatch_changed(self, body: Object) -> None:
        key, uid = key_of(body), body["metadata"]["uid"]
        if "deletionTimestamp" in body["metadata"]:  # a foreground deletion, or another's finalizer
            self.dispatches.remove(key, uid)
        elif self._spec_is_new(body):
            self._submit(DispatchSeen(DispatchRef(*key, uid), body["spec"], body.get("status")))

    def _dispatch_gone(self, key: Key, uid: str) -> None:
        self._generations.pop(uid, None)
        self._submit(DispatchDeleted(uid))
        if not self._deleted.full():
            self._deleted.put_nowait((key.namespace, uid))

    def _pool_changed(self, body: Object) -> None:
        key, uid = key_of(body), body["metadata"]["uid"]
        if "deletionTimestamp" in body["metadata"]:
            self.pools.remove(key, uid)
        elif self._spec_is_new(body):
            self.pool_uids[key] = uid
            self._submit(PoolSeen(key, body["spec"]))

    def _pool_gone(self, key: Key, uid: str) -> None:
        self._generations.pop(uid, None)
        if self.pool_uids.pop(key, None):
            self._submit(PoolDeleted(key))


def node_manifest(write: WriteNode) -> Object:
    dispatch = write.dispatch
    labels = {names.DISPATCH_LABEL: names.label_value(dispatch.name), names.DISPATCH_UID_LABEL: dispatch.uid}
    if write.status.phase.terminal:
        labels[names.FINISHED_LABEL] = "true"
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Node",
        "metadata": {
            "name": names.node_name(dispatch.name, dispatch.uid, write.task),
            "labels": labels,
            "ownerReferences": [owner_reference("Dispatch", dispatch.name, dispatch.uid)],
            **({"resourceVersion": write.version} if write.version else {}),
        },
        "spec": {"dispatch": dispatch.name, "task": write.task, "nodeId": write.node_id},
        "status": write.status.to_json(),
    }


def _nodes_of(dispatch_uid: str) -> str:
    return f"{names.DISPATCH_UID_LABEL}={dispatch_uid}"


def _stored(node: Object) -> StoredNode:
    try:
        status = NodeStatus.model_validate(node.get("status") or {"phase": "Waiting"})
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise Unavailable(f"Node {node['metadata']['name']} cannot be read ({problem}); delete it") from None
    return StoredNode(node["spec"]["nodeId"], status, node["metadata"]["resourceVersion"])
