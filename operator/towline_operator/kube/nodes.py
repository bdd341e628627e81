"""Nodes, as objects in the API server."""

from collections.abc import Callable

import msgspec
from pydantic import ValidationError

from towline.protocol import names
from towline.resources import approvals_policy
from towline.resources.node import NodePhase, NodeStatus
from towline_operator.core.model.commands import RefuseNode, WriteNode
from towline_operator.core.model.events import DispatchRef, Event, Key, NodeDeleted, NodeSeen, StoredNode
from towline_operator.engine.platform import Conflict, Rejected, Unavailable
from towline_operator.kube.api import NODES, ApiClient, ApiError, Object, owner_reference
from towline_operator.kube.informer import Informer, key_of

_UNFINISHED = f"{names.FINISHED_LABEL}!=true"


class KubeNodes:
    """The half of `Records` that is about Nodes.

    Only unfinished ones are watched, for what users apply and edit. A short task's Node is created finished,
    so it never comes back as an event. If one is deleted, its next write finds that out; an approval has
    no next write while it waits, so the deletion of its Node is reported.
    """

    def __init__(self, api: ApiClient, node_api: ApiClient, submit: Callable[[Event], None]) -> None:
        self._api, self._node_api, self._submit = api, node_api, submit
        self._approvals: dict[Key, NodeDeleted] = {}
        self._written: dict[Key, bytes] = {}  # unfinished Nodes as this operator left them, without status
        self.nodes = Informer(NODES, self._node_changed, self._node_gone, _UNFINISHED)

    def _node_changed(self, node: Object) -> None:
        seen = _seen(node)
        if seen.uid and _has_asked(node):
            self._approvals[seen.node] = NodeDeleted(seen.uid, seen.spec["task"])
        self._submit(seen)

    def _node_gone(self, key: Key, _: str) -> None:
        self._written.pop(key, None)
        if event := self._approvals.pop(key, None):
            self._submit(event)

    async def _require_approvals_policy(self, namespace: str) -> None:
        """Without the policy anyone could approve in any name, so no approval starts or succeeds.

        A dry run of a forgery shows that it is enforced, and takes no right to read policies.
        """
        spec = {"dispatch": "-", "task": "-", "decision": {"approved": True, "by": "-"}}
        metadata = {"generateName": "dry-run-"}
        forgery = {"apiVersion": names.API_VERSION, "kind": "Node", "metadata": metadata, "spec": spec}
        try:
            await self._api.try_create(NODES.path(namespace), forgery)
        except ApiError as error:
            if error.status == 403 and approvals_policy.NAME in str(error):
                return
            raise
        raise Unavailable(
            f"approvals need the admission policy {approvals_policy.NAME}; upgrade the chart, or apply crds/"
        )

    async def read_nodes(self, dispatch: DispatchRef) -> list[StoredNode]:
        found = self._api.list(NODES, dispatch.namespace, labelSelector=_nodes_of(dispatch.uid))
        nodes = []
        async for node in found:  # one page at a time, since raw objects take several times the memory
            try:
                if _belongs(node, dispatch):
                    nodes.append(_stored(node, node["spec"]["nodeId"]))
            except Unavailable as error:  # retrying would block the operator's recovery for every Dispatch
                raise Rejected(str(error)) from None
        return nodes

    async def read_applied(self, dispatch: DispatchRef) -> list[NodeSeen]:
        unclaimed = f"!{names.DISPATCH_UID_LABEL},{_UNFINISHED}"
        found = self._api.list(NODES, dispatch.namespace, labelSelector=unclaimed)
        return [_seen(node) async for node in found if node["spec"]["dispatch"] == dispatch.name]

    async def write_node(self, write: WriteNode) -> str:
        node, namespace = node_manifest(write), write.dispatch.namespace
        key = Key(namespace, node["metadata"]["name"])
        path = NODES.path(*key)
        if write.status.approval and write.status.phase in (NodePhase.RUNNING, NodePhase.SUCCEEDED):
            await self._require_approvals_policy(namespace)
        try:
            if write.version is None:
                written = await self._node_api.write("POST", NODES.path(namespace), node, metadata_only=True)
            else:
                found = self._remembered(key, write.version) or await self._node_api.get(path)
                if found is None or found["metadata"]["resourceVersion"] != write.version:
                    raise Conflict(_stored(found, write.node_id) if found else None)
                node = _merged(found, node)
                written = await self._node_api.write("PUT", path, node, metadata_only=True)
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and write.version is not None):
                found = await self._node_api.get(path)
                raise Conflict(_stored(found, write.node_id) if found else None) from None
            raise
        if not write.status.phase.terminal:
            asked: Object = {"approval": {}} if _has_asked(node) else {}
            left = {"metadata": _metadata_of(written), "spec": node["spec"], "status": asked}
            self._written[key] = msgspec.json.encode(left)
        return str(written["metadata"]["resourceVersion"])

    def _remembered(self, key: Key, version: str) -> Object | None:
        """The Node at that version, if this operator wrote it. An update then needs no read."""
        node: Object = msgspec.json.decode(self._written.pop(key, b"{}"))
        return node if node and node["metadata"]["resourceVersion"] == version else None

    async def refuse_node(self, refusal: RefuseNode) -> None:
        path = NODES.path(*refusal.node)
        node = await self._api.get(path)
        if node and node["metadata"]["resourceVersion"] == refusal.version:  # a newer version is judged again
            node["metadata"].setdefault("labels", {})[names.FINISHED_LABEL] = "true"
            await self._api.write(
                "PUT", path, node | {"status": refusal.status.to_json()}, metadata_only=True
            )

    async def delete_nodes(self, dispatch: DispatchRef) -> None:
        while await self._api.delete_page(NODES, dispatch.namespace, _nodes_of(dispatch.uid)):
            pass


def node_manifest(write: WriteNode) -> Object:
    dispatch = write.dispatch
    name, spec = write.applied or (names.node_name(dispatch.name, dispatch.uid, write.task), {})
    labels = {names.DISPATCH_LABEL: names.label_value(dispatch.name), names.DISPATCH_UID_LABEL: dispatch.uid}
    if write.status.phase.terminal:
        labels[names.FINISHED_LABEL] = "true"
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": labels,
            "ownerReferences": [owner_reference("Dispatch", dispatch.name, dispatch.uid)],
        },
        "spec": _undecided(spec) | {"dispatch": dispatch.name, "task": write.task, "nodeId": write.node_id},
        "status": write.status.to_json(),
    }


def _merged(found: Object, ours: Object) -> Object:
    """The operator's fields, merged into the existing Node so that users' labels and spec are kept."""
    metadata = _metadata_of(found)
    labels = metadata.get("labels", {}) | ours["metadata"]["labels"]
    spec = _spec_of(found) | {"nodeId": ours["spec"]["nodeId"]}
    return ours | {"metadata": metadata | ours["metadata"] | {"labels": labels}, "spec": spec}


def _metadata_of(node: Object) -> Object:
    return {name: value for name, value in node["metadata"].items() if name != "managedFields"}


def _has_asked(node: Object) -> bool:
    return "approval" in node.get("status", {})


def _undecided(spec: Object) -> Object:
    return {name: value for name, value in spec.items() if name != "decision"}


def _spec_of(node: Object) -> Object:
    """A decision that is older than the request was set while no policy checked it, so it is dropped."""
    return dict(node["spec"]) if _has_asked(node) else _undecided(node["spec"])


def _belongs(node: Object, dispatch: DispatchRef) -> bool:
    """Whether the operator wrote this Node for `dispatch`.

    The label alone may come from a copied manifest.
    """
    spec = node["spec"]
    derived = node["metadata"]["name"] == names.node_name(dispatch.name, dispatch.uid, spec["task"])
    return "status" in node and "nodeId" in spec and (derived or "definition" in spec)


def _nodes_of(dispatch_uid: str) -> str:
    return f"{names.DISPATCH_UID_LABEL}={dispatch_uid}"


def _seen(node: Object) -> NodeSeen:
    uid = node["metadata"].get("labels", {}).get(names.DISPATCH_UID_LABEL)
    return NodeSeen(key_of(node), _spec_of(node), node["metadata"]["resourceVersion"], uid)


def _stored(node: Object, node_id: int) -> StoredNode:
    name = node["metadata"]["name"]
    try:
        status = NodeStatus.model_validate(node.get("status") or {"phase": "Waiting"})
    except ValidationError as error:
        raise Unavailable(f"Node {name} cannot be read ({error.errors()[0]['msg']}); delete it") from None
    return StoredNode(node_id, status, node["metadata"]["resourceVersion"], _spec_of(node), name)
