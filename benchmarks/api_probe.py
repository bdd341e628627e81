"""Runs in a pod, with the operator's client and token, and creates Nodes. Prints one line of JSON.

api_probe.py TOKEN NAMESPACE time TOGETHER IN_TURN    times bare creates of finished Nodes
api_probe.py TOKEN NAMESPACE fill NAME UID COUNT      writes the pending Nodes that a long run has
"""

import asyncio
import contextlib
import json
import sys
import time
import uuid

import uvloop

from towline.resources.node import NodeStatus
from towline_operator.core.model.commands import WriteNode
from towline_operator.core.model.events import DispatchRef
from towline_operator.kube.api import NODES, ApiClient, ApiError, Cluster
from towline_operator.kube.nodes import node_manifest

AT_ONCE = 32


async def time_creates(api: ApiClient, namespace: str, together: str, in_turn: str) -> dict[str, float]:
    async def create(number: int) -> None:
        node = {
            "apiVersion": "towline.dev/v1alpha1",
            "kind": "Node",
            "metadata": {"name": f"probe-{uuid.uuid4()}"},
            "spec": {"dispatch": "probe", "task": f"t{number}", "nodeId": number},
            "status": {"phase": "Succeeded", "result": str(number + 1)},
        }
        await api.write("POST", NODES.path(namespace), node, metadata_only=True)

    await asyncio.gather(*map(create, range(AT_ONCE)))  # opens the connections
    started = time.perf_counter()
    for number in range(int(in_turn)):
        await create(number)
    middle = time.perf_counter()
    await asyncio.gather(*map(create, range(int(together))))
    return {
        "write_seconds": (middle - started) / int(in_turn),
        "rate": int(together) / (time.perf_counter() - middle),
    }


async def fill(api: ApiClient, namespace: str, name: str, uid: str, count: str) -> dict[str, float]:
    story = [{"at": time.time(), "event": "Queued"}]
    status = NodeStatus(phase="Pending", queued_at=time.time(), story=story, epoch=1)

    async def create(number: int) -> None:
        node = node_manifest(WriteNode(DispatchRef(namespace, name, uid), number, f"t{number}", status, None))
        with contextlib.suppress(ApiError):  # the operator has written some
            await api.write("POST", NODES.path(namespace), node, metadata_only=True)

    await asyncio.gather(*map(create, range(int(count))))
    return {}


async def main(token: str, namespace: str, job: str, *arguments: str) -> dict[str, float]:
    cluster = Cluster.from_inside()
    cluster.token = lambda: token
    async with ApiClient(cluster, AT_ONCE) as api:
        return await {"time": time_creates, "fill": fill}[job](api, namespace, *arguments)


if __name__ == "__main__":
    print(json.dumps(uvloop.run(main(*sys.argv[1:]))))
