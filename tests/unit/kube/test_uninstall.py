"""Which pods go after `helm uninstall`."""

from aiohttp import web

from towline_operator.kube.api import owner_reference
from towline_operator.kube.uninstall import remove_workers


def pod(namespace, name, owned=True):
    owners = [owner_reference("WorkerPool", "default", "u")] if owned else []
    return {"metadata": {"namespace": namespace, "name": name, "uid": name, "ownerReferences": owners}}


async def test_only_workers_of_the_served_namespaces_go_and_a_dead_host_holds_nothing_up(serve):
    pods = {"lab": [pod("lab", "worker"), pod("lab", "stuck"), pod("lab", "lookalike", owned=False)]}
    pods["other"] = [pod("other", "neighbour")]
    deleted = []

    async def handler(request):
        namespace, _, *name = request.path.removeprefix("/api/v1/namespaces/").split("/")
        if request.method == "DELETE":
            deleted.extend(name)
            pods[namespace] = [each for each in pods[namespace] if each["metadata"]["name"] != "worker"]
        return web.json_response({"metadata": {}, "items": pods.get(namespace)})

    assert await remove_workers(await serve(handler), ["gone", "lab"], timeout=0) == ["lab/stuck"]
    assert sorted(deleted) == ["stuck", "worker"]
