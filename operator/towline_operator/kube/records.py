"""Dispatches and pools, as objects in the API server."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from towline.protocol import names
from towline.resources.dispatch import Archive, DispatchPhase, DispatchStatus
from towline.resources.fields import parse_time
from towline_operator.core.model.commands import RequestPool, WritePool
from towline_operator.core.model.events import (
    DispatchDeleted,
    DispatchRef,
    DispatchSeen,
    Event,
    Key,
    PoolDeleted,
    PoolSeen,
)
from towline_operator.engine.platform import Forbidden, Rejected, Unavailable
from towline_operator.kube.api import (
    DISPATCHES,
    JSON_PATCH,
    MERGE_PATCH,
    POOLS,
    TEMPLATES,
    ApiClient,
    ApiError,
    Object,
    ignoring,
    owner_reference,
)
from towline_operator.kube.informer import Informer, key_of
from towline_operator.kube.nodes import KubeNodes

logger = logging.getLogger(__name__)

_TERMINAL = [phase for phase in DispatchPhase if phase.terminal]
_AWAITING_REMOVAL = 10_000
_SWAPS = 3
_ON_CONFLICT = retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409)


class KubeRecords(KubeNodes):
    """Implements `Records`, and reports Dispatches and pools."""

    def __init__(
        self,
        api: ApiClient,
        node_api: ApiClient,
        submit: Callable[[Event], None],
        default_pool: dict[str, Any] | None,
    ) -> None:
        super().__init__(api, node_api, submit)
        self._default_pool = default_pool
        self._generations: dict[str, int] = {}  # of the Dispatches and pools that were reported, by UID
        self._versions: dict[str, int] = {}  # the latest known resourceVersion, by UID
        self._deleted: asyncio.Queue[tuple[str, str]] = asyncio.Queue(_AWAITING_REMOVAL)
        self.pool_uids: dict[Key, str] = {}
        self.dispatches = Informer(DISPATCHES, self._dispatch_changed, self._dispatch_gone)
        self.pools = Informer(POOLS, self._pool_changed, self._pool_gone)

    async def read_dispatch(self, namespace: str, name: str) -> DispatchSeen | None:
        body = await self._api.get(DISPATCHES.path(namespace, name))
        return _seen(body) if body else None

    async def read_template(self, template: Key) -> Object | None:
        return await self._api.get(TEMPLATES.path(*template))

    async def write_template(self, template: DispatchRef, status: Object) -> None:
        patch = {"metadata": {"uid": template.uid}, "status": {"message": None, "access": None} | status}
        path = TEMPLATES.path(template.namespace, template.name) + "/status"
        with ignoring(404, 409, 422):
            await self._api.write("PATCH", path, patch, content_type=MERGE_PATCH, metadata_only=True)

    async def create_child(self, parent: DispatchRef, name: str, spec: Object) -> None:
        manifest = _manifest("Dispatch", name, spec, parent)
        manifest["metadata"]["labels"] = {names.PARENT_UID_LABEL: parent.uid}
        try:
            self.dispatches.observe(
                await self._api.write("POST", DISPATCHES.path(parent.namespace), manifest)
            )
        except ApiError as error:
            if error.status in (400, 413, 422):
                raise Rejected(str(error)) from None
            if error.status == 403:
                raise Forbidden(str(error)) from None
            if error.status != 409:  # 409 means that it exists, and the watch will report it
                raise

    async def cancel_dispatch(self, dispatch: DispatchRef) -> None:
        await self._patch(dispatch, "", "/spec/cancel", True)

    async def write_archive(self, dispatch: DispatchRef, archive: Archive) -> None:
        await self._patch(dispatch, "/status", "/status/archive", archive.to_json())

    async def delete_dispatch(self, dispatch: DispatchRef) -> None:
        with ignoring(404, 409):
            path = DISPATCHES.path(dispatch.namespace, dispatch.name)
            await self._api.delete(path, preconditions={"uid": dispatch.uid})

    async def _patch(self, dispatch: DispatchRef, subresource: str, field: str, value: Any) -> None:
        """Set a field of a Dispatch. Does nothing if that Dispatch is gone."""
        path = DISPATCHES.path(dispatch.namespace, dispatch.name)
        try:
            await self._set(path, subresource, dispatch.uid, field, value)
        except ApiError:
            if (found := await self._api.get(path, metadata_only=True)) and found["metadata"][
                "uid"
            ] == dispatch.uid:
                raise

    async def write_dispatch(self, dispatch: DispatchRef, status: DispatchStatus) -> None:
        path = DISPATCHES.path(dispatch.namespace, dispatch.name)
        try:
            await self._replace_status(path, dispatch.uid, status.to_json())
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            # The error is harmless if the Dispatch is gone, was replaced, or already has a terminal status.
            found = await self._api.get(path)
            ours = found and found["metadata"]["uid"] == dispatch.uid
            if found and ours and found.get("status", {}).get("phase") not in _TERMINAL:
                raise

    async def write_pool(self, write: WritePool) -> None:
        if uid := self.pool_uids.get(write.pool):
            selector = f"{names.POOL_LABEL}={names.label_value(write.pool.name)}"
            with ignoring(404):
                await self._replace_status(
                    POOLS.path(*write.pool), uid, write.status.to_json() | {"selector": selector}
                )

    async def provide_pool(self, request: RequestPool) -> None:
        namespace, name = request.pool
        owner, spec = request.private or (None, self._default_pool if name == names.DEFAULT_POOL else None)
        if spec is not None:
            with ignoring(409):
                manifest = _manifest("WorkerPool", name, spec, owner)
                self.pools.observe(await self._api.write("POST", POOLS.path(namespace), manifest))

    async def delete_pool(self, pool: Key) -> None:
        with ignoring(404):
            await self._api.delete(POOLS.path(*pool))

    async def live_uids(self, namespaces: Sequence[str]) -> set[str]:
        return {
            each["metadata"]["uid"]
            for namespace in namespaces or [""]
            for resource in (DISPATCHES, TEMPLATES)
            async for each in self._api.list(resource, namespace, metadata_only=True)
        }

    async def remove_nodes_of_deleted(self) -> None:
        """Delete the Nodes of deleted Dispatches.

        The garbage collector would too, but takes minutes for many.
        """
        while True:
            namespace, uid = await self._deleted.get()
            try:
                await self.delete_nodes(DispatchRef(namespace, "", uid))
            except Unavailable as error:
                logger.warning("Leaving the Nodes of Dispatch %s to the garbage collector: %s", uid, error)

    async def _replace_status(self, path: str, uid: str, status: Object) -> None:
        await self._set(path, "/status", uid, "/status", status)

    async def _set(self, path: str, subresource: str, uid: str, field: str, value: Any) -> None:
        """Set a field by compare-and-swap, so that a late request cannot undo a later leader's write."""
        async for attempt in AsyncRetrying(retry=_ON_CONFLICT, stop=stop_after_attempt(_SWAPS), reraise=True):
            if attempt.retry_state.attempt_number > 1 and (
                found := await self._api.get(path, metadata_only=True)
            ):
                self._note_version(found)
            version = str(self._versions.get(uid, 1))
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
                {"op": "add", "path": field, "value": value},
            ]
            with attempt:
                self._note_version(
                    await self._api.write(
                        "PATCH", path + subresource, patch, content_type=JSON_PATCH, metadata_only=True
                    )
                )

    def _note_version(self, body: Object) -> None:
        if (uid := body["metadata"]["uid"]) in self._generations:
            self._versions[uid] = max(self._versions.get(uid, 0), int(body["metadata"]["resourceVersion"]))

    def _spec_is_new(self, body: Object) -> bool:
        """Whether the generation has changed. Most watch events only echo our own status writes."""
        uid, generation = body["metadata"]["uid"], body["metadata"]["generation"]
        known, self._generations[uid] = self._generations.get(uid), generation
        self._note_version(body)
        return bool(known != generation)

    def _dispatch_changed(self, body: Object) -> None:
        key, uid = key_of(body), body["metadata"]["uid"]
        if "deletionTimestamp" in body["metadata"]:  # a foreground deletion, or a finalizer that is not ours
            self.dispatches.remove(key, uid)
        elif self._spec_is_new(body):
            self._submit(_seen(body))

    def _dispatch_gone(self, key: Key, uid: str) -> None:
        self._generations.pop(uid, None)
        self._versions.pop(uid, None)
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
        self._versions.pop(uid, None)
        if self.pool_uids.pop(key, None):
            self._submit(PoolDeleted(key))


def _seen(body: Object) -> DispatchSeen:
    ref, created = DispatchRef(*key_of(body), body["metadata"]["uid"]), body["metadata"]["creationTimestamp"]
    return DispatchSeen(ref, body["spec"], body.get("status"), parse_time(created))


def _manifest(kind: str, name: str, spec: Object, owner: DispatchRef | None = None) -> Object:
    owners = {"ownerReferences": [owner_reference("Dispatch", owner.name, owner.uid)]} if owner else {}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name, **owners}, "spec": spec}
