import json

import pytest
from aiohttp import web

from towline_operator.core.model.events import HostsSeen, Taint
from towline_operator.engine.platform import Unavailable
from towline_operator.kube.hosts import Hosts


def host(version, spec=None, **metadata):
    return {
        "metadata": {"name": "h", "resourceVersion": str(version), "labels": {"zone": "a"}} | metadata,
        "spec": spec or {},
        "status": {"heartbeat": version, "images": ["x" * 200_000]},
    }


async def test_hosts_are_listed_once_and_only_changes_that_matter_are_reported(serve):
    spot = {"key": "spot", "effect": "NoSchedule"}
    watches = [
        [
            ("MODIFIED", host(2)),
            ("MODIFIED", host(3, {"unschedulable": True})),
            ("BOOKMARK", host(4, name="")),
        ],
        [("MODIFIED", host(5, {"taints": [spot]}, deletionTimestamp="now")), ("DELETED", host(6))],
        [("ERROR", {"metadata": {}, "status": "Failure", "code": 410})],
    ]
    asked, events = [], []

    async def handle(request):
        asked.append(request.query.get("resourceVersion", "list"))
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": [host(1)]})
        if not watches:
            return web.json_response({"message": "may not watch"}, status=403)
        lines = (json.dumps({"type": kind, "object": body}) + "\n" for kind, body in watches.pop(0))
        return web.Response(text="".join(lines))

    hosts = Hosts(await serve(handle), events.append)
    for _ in range(3):
        await hosts.follow()
    with pytest.raises(Unavailable, match="may not watch"):
        await hosts.follow()

    labels = {"h": {"zone": "a"}}
    assert asked == ["list", "1", "4", "6", "list", "1"]
    assert events == [
        HostsSeen(labels),
        HostsSeen(labels, {"h": (Taint("node.kubernetes.io/unschedulable"),)}),
        HostsSeen(labels, {"h": (Taint("spot"),)}, frozenset("h")),
        HostsSeen({}),
        HostsSeen(labels),
    ]
