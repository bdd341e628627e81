"""The real operator's process, against an API server whose watches go wrong."""

import asyncio
import json
import os
import sys

import pytest
from aiohttp import test_utils, web
from tests.unit.kube.objects import Objects

from towline.protocol import names

PROGRAM = """
import pathlib, sys
from towline_operator.kube import __main__, api, service

service._RELIST_SECONDS = float(sys.argv[3])
api.Cluster.from_inside = lambda: api.Cluster(sys.argv[1], pathlib.Path(sys.argv[2]))
__main__.main()
"""
VERSION = {"groupVersion": names.API_VERSION, "version": "v1alpha1"}
PLURALS = ("pods", "dispatches", "dispatchnodes", "dispatchschedules", "dispatchtemplates", "workerpools")


def discovered(*plurals):
    common = {"singularName": "", "namespaced": True, "verbs": ["list", "watch", "patch"]}
    return {"resources": [common | {"name": plural, "kind": plural.title()} for plural in plurals]}


DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/api/v1": discovered("namespaces", *PLURALS[:1]),
    "/apis": {"groups": [{"name": names.GROUP, "preferredVersion": VERSION, "versions": [VERSION]}]},
    f"/apis/{names.API_VERSION}": discovered(*PLURALS[1:]),
}


class Server(Objects):
    """A pod appears once pods are watched. All that the watch says is `event`."""

    def __init__(self, event):
        super().__init__()
        self.event, self.pods = event, []

    async def handle(self, request):
        plural = request.path.rpartition("/")[2]
        if request.query.get("watch"):
            response = web.StreamResponse()
            await response.prepare(request)
            if plural == "pods":
                self.pods = [{"metadata": {"namespace": "a", "name": "new", "uid": "1"}}]
                self.put("/api/v1/namespaces/a/pods/new", *self.pods)
                await response.write(json.dumps(self.event).encode() + b"\n")
            await asyncio.Event().wait()
        if request.method == "GET" and plural in PLURALS:
            items = self.pods if request.path == "/api/v1/pods" else []
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})
        if request.path in DISCOVERY or request.method == "PATCH":
            return web.json_response(DISCOVERY.get(request.path, {}))
        return await super().handle(request)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "relist_seconds", "why"),
    [
        ({"type": "BOOKMARK", "object": {"metadata": {}}}, "0.2", "Stopping: the watch of pods is stuck"),
        ({"type": "ERROR", "object": {"code": 500}}, "600", "Stopping: Error in the watch-stream"),
    ],
    ids=["stuck", "dead"],
)
async def test_an_operator_does_not_outlive_a_watch(tmp_path, capfd, event, relist_seconds, why):
    (tmp_path / "token").write_text("token")
    settings = dict.fromkeys(("NAMESPACE", "SERVICE", "POD_NAME", "POD_UID"), "towline")
    settings |= dict.fromkeys(("LISTEN_PORT", "PROBE_PORT", "READ_HOSTS"), "0")
    settings |= {"STORE_URL": str(tmp_path / "store"), "WORKER_IMAGE": '{"name": "worker"}'}
    async with test_utils.RawTestServer(Server(event).handle) as server:
        operator = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", PROGRAM, str(server.make_url("")), tmp_path / "token", relist_seconds),
            env=os.environ | {f"TOWLINE_{name}": value for name, value in settings.items()},
        )
        try:
            assert await asyncio.wait_for(operator.wait(), 60) == 1
        finally:
            if operator.returncode is None:
                operator.kill()
    assert why in capfd.readouterr().err
