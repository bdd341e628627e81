"""Runs in a pod, as the operator does, and times bare creates of finished Nodes. Prints one line of JSON."""

import asyncio
import json
import sys
import time
import uuid

import uvloop

from towline_operator.kube.api import NODES, Api, Cluster

AT_ONCE = 32


async def measure(namespace: str, together: int, in_turn: int) -> dict[str, float]:
    async with Api(Cluster.from_inside(), AT_ONCE) as api:

        async def create(number: int) -> None:
            node = {
                "apiVersion": "towline.dev/v1alpha1",
                "kind": "Node",
                "metadata": {"name": f"probe-{uuid.uuid4()}"},
                "spec": {"dispatch": "probe", "task": f"t{number}", "nodeId": number},
                "status": {"phase": "Succeeded", "result": str(number + 1)},
            }
            await api.write("POST", NODES.path(namespace), node, brief=True)

        await asyncio.gather(*map(create, range(AT_ONCE)))  # opens the connections
        started = time.perf_counter()
        for number in range(in_turn):
            await create(number)
        middle = time.perf_counter()
        await asyncio.gather(*map(create, range(together)))
        return {
            "write_seconds": (middle - started) / in_turn,
            "rate": together / (time.perf_counter() - middle),
        }


if __name__ == "__main__":
    print(json.dumps(uvloop.run(measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))))
