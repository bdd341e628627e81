"""Reports the cluster's hosts. They are polled: a watch would bring every status report of every kubelet."""

from collections.abc import Callable

from towline_operator.core.events import Event, HostsSeen
from towline_operator.kube.api import HOSTS, Api


class Hosts:
    def __init__(self, api: Api, submit: Callable[[Event], None]) -> None:
        self._api = api
        self._submit = submit
        self._reported: dict[str, dict[str, str]] | None = None

    async def poll(self) -> None:
        """A cordoned or unready host counts too: a task that needs it should wait for it, not fail."""
        listed = [host["metadata"] async for host in self._api.list(HOSTS, brief=True)]
        hosts = {host["name"]: host.get("labels") or {} for host in listed}
        if hosts != self._reported:
            self._reported = hosts
            self._submit(HostsSeen(hosts))
