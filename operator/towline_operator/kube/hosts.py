"""Reports the cluster's hosts, with their labels and taints.

They are not watched through kopf, which would decode and queue every kubelet's status update in full.
"""

import time
from collections.abc import Callable

import msgspec

from towline_operator.core.model.events import Event, HostsSeen, Taint
from towline_operator.kube.api import HOSTS, ApiClient

_SUSPECT_SECONDS = 120.0
_CORDON = Taint("node.kubernetes.io/unschedulable")


class _Taint(msgspec.Struct):
    key: str
    effect: str
    value: str = ""


class _Spec(msgspec.Struct):
    unschedulable: bool = False
    taints: list[_Taint] = []


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _Host(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)

    def taints(self) -> tuple[Taint, ...]:
        given = tuple(Taint(each.key, each.value, each.effect) for each in self.spec.taints)
        return (_CORDON, *given) if self.spec.unschedulable and _CORDON not in given else given


class _Change(msgspec.Struct):
    type: str
    object: _Host


class Hosts:
    """A cordoned or unready host counts too: a task that needs it should wait for it, not fail."""

    def __init__(self, api: ApiClient, submit: Callable[[Event], None]) -> None:
        self._api = api
        self._submit = submit
        self._hosts: dict[str, _Host] = {}
        self._version = ""  # from which the watch resumes; empty if the hosts must be listed first

    async def relist(self) -> None:
        hosts, version = {}, ""
        async for page in self._api.pages(HOSTS):
            version = page["metadata"]["resourceVersion"]
            for host in msgspec.convert(page["items"] or [], list[_Host]):
                host.metadata.resource_version = ""
                hosts[host.metadata.name] = host
        self._hosts, self._version = hosts, version
        self._report()

    async def follow(self) -> None:
        """Report changes until the watch ends. After an error, the next call begins with a listing."""
        if not self._version:
            await self.relist()
        version, self._version = self._version, ""
        async for line in self._api.watch(HOSTS, version):
            try:
                change = msgspec.json.decode(line, type=_Change)
            except msgspec.DecodeError:  # the connection was cut within a line
                return
            if change.type == "ERROR":  # such as a version that is too old
                return
            host, name = change.object, change.object.metadata.name
            version, host.metadata.resource_version = host.metadata.resource_version, ""
            if change.type == "DELETED":
                self._hosts.pop(name, None)
                self._report()
            elif change.type != "BOOKMARK" and host != self._hosts.get(name):
                self._hosts[name] = host
                self._report()
        self._version = version

    def _report(self) -> None:
        hosts = self._hosts.items()
        self._submit(
            HostsSeen(
                {name: host.metadata.labels for name, host in hosts},
                {name: host.taints() for name, host in hosts if host.spec.taints or host.spec.unschedulable},
                frozenset(name for name, host in hosts if host.metadata.deletion_timestamp),
            )
        )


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
