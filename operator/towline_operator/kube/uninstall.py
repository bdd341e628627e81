"""Removes the workers of a release that is gone: `python -m towline_operator.kube.uninstall [NAMESPACE...]`.

The chart runs it after `helm uninstall`. Pools stay, so the next operator starts their workers again.
"""

import asyncio
import sys
import time
from collections.abc import Sequence

from towline.protocol import names
from towline_operator.engine.retries import retry_forever
from towline_operator.kube.api import PODS, ApiClient, Cluster, Object, ignoring
from towline_operator.kube.pod_status import owning_pool

_GRACE_SECONDS = 30  # enough for executors to tear down; no operator is left to record outcomes
_TIMEOUT_SECONDS = 45  # a pod on an unreachable host is never removed


async def remove_workers(
    api: ApiClient, namespaces: Sequence[str], timeout: float = _TIMEOUT_SECONDS
) -> list[str]:
    """Delete the worker pods, in all namespaces if none is named.

    Returns those that are still terminating.
    """
    deadline, deleted = time.monotonic() + timeout, set[str]()
    while pods := await _workers(api, namespaces):
        if fresh := [pod for pod in pods if pod["metadata"]["uid"] not in deleted]:
            await asyncio.gather(*(_delete(api, pod) for pod in fresh))
            deleted |= {pod["metadata"]["uid"] for pod in fresh}
        elif time.monotonic() >= deadline:
            break
        else:
            await asyncio.sleep(0.5)
    return [f"{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in pods]


async def _workers(api: ApiClient, namespaces: Sequence[str]) -> list[Object]:
    return [
        pod
        for namespace in namespaces or [""]
        async for pod in api.list(PODS, namespace, metadata_only=True, labelSelector=names.POOL_LABEL)
        if owning_pool(pod)
    ]


async def _delete(api: ApiClient, pod: Object) -> None:
    metadata = pod["metadata"]
    path = PODS.path(metadata["namespace"], metadata["name"])
    with ignoring(404, 409):
        await api.delete(path, preconditions={"uid": metadata["uid"]}, gracePeriodSeconds=_GRACE_SECONDS)


async def _main(namespaces: Sequence[str]) -> None:
    async with ApiClient(Cluster.from_inside(), 16) as api:
        for pod in await retry_forever(lambda: remove_workers(api, namespaces)):
            print(f"{pod} is deleted, but its host has not confirmed its end")


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1:]))
