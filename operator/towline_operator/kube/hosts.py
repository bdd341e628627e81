"""Reports the cluster's hosts. They are polled: a watch would bring every status report of every kubelet."""

from collections.abc import Callable

from towline_operator.core.events import Event, HostsSeen
from towline_operator.kube.api import HOSTS, Api, Object


class Hosts:
    def __init__(self, api: Api, submit: Callable[[Event], None]) -> None:
        self._api = api
        self._submit = submit
        self._reported: dict[str, dict[str, str]] | None = None

    async def poll(self) -> None:
        listed = self._api.list(HOSTS, fieldSelector="spec.unschedulable=false")
        hosts = {
            host["metadata"]["name"]: host["metadata"].get("labels") or {}
            async for host in listed
            if _ready(host)
        }
        if hosts != self._reported:
            self._reported = hosts
            self._submit(HostsSeen(hosts))


def _ready(host: Object) -> bool:
    conditions = host.get("status", {}).get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
