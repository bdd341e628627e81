"""Reports the cluster's hosts. They are polled, since a watch would deliver every kubelet status update."""

import time
from collections.abc import Callable

from towline_operator.core.model.events import Event, HostsSeen
from towline_operator.kube.api import HOSTS, ApiClient

_SUSPECT_SECONDS = 120.0


class Hosts:
    def __init__(self, api: ApiClient, submit: Callable[[Event], None]) -> None:
        self._api = api
        self._submit = submit
        self._reported: dict[str, dict[str, str]] | None = None

    async def poll(self) -> None:
        """A cordoned or unready host counts too: a task that needs it should wait for it, not fail."""
        listed = [host["metadata"] async for host in self._api.list(HOSTS, metadata_only=True)]
        hosts = {host["name"]: host.get("labels") or {} for host in listed}
        if hosts != self._reported:
            self._reported = hosts
            self._submit(HostsSeen(hosts))


class SuspectHosts:
    """Hosts that may be dead, which new pods should avoid.

    Kubernetes keeps scheduling pods to a dead host for most of a minute, and evicts them only after five.
    """

    WORKER_SILENT, KUBELET_SILENT = 40, 60  # weights of the node anti-affinity, out of 100

    def __init__(self) -> None:
        self._until: dict[tuple[str, int], float] = {}

    def add(self, host: str | None, weight: int) -> None:
        if host:
            self._until[host, weight] = time.monotonic() + _SUSPECT_SECONDS

    def weights(self) -> dict[str, int]:
        self._until = {each: end for each, end in self._until.items() if time.monotonic() < end}
        return {
            host: sum(weight for other, weight in self._until if other == host) for host, _ in self._until
        }
