"""An operator is replaced under a busy worker: the real engine, gateway and records, on a mock API server.

python -m tests.integration.upgrade FOLDER   records this release's sample, with a real worker
"""

import asyncio
import base64
import io
import json
import os
import shutil
import socket
import sys
import tempfile
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import create_autospec, patch

import msgspec
from aiohttp import web
from tests.waiting import until

from towline.graph import pack_tasks
from towline.manifest.submission import Submission
from towline.protocol import formats, names, wire
from towline.resources.dispatch import Access
from towline.store import layout
from towline_operator.core.model import events
from towline_operator.core.model.config import Config
from towline_operator.core.scheduler import Scheduler
from towline_operator.engine.engine import Engine
from towline_operator.engine.platform import Workers
from towline_operator.gateway.access_keys import AccessKeys
from towline_operator.gateway.app import make_app
from towline_operator.kube.api import DISPATCHES, NODES, POOLS, ApiError
from towline_operator.kube.records import KubeRecords
from towline_operator.store.directory import DirectoryStore

WORKER = events.Key("sample", "default-worker")
KEYS = AccessKeys(b"sample")
_RESOURCES = {"Dispatch": DISPATCHES, "Node": NODES, "WorkerPool": POOLS}


class MockApi:
    def __init__(self, objects):
        self.objects = {}
        for body in objects:
            self._put(body)

    def _put(self, body):
        metadata = body["metadata"]
        metadata["resourceVersion"] = str(int(metadata.get("resourceVersion", 0)) + 1)
        self.objects[_RESOURCES[body["kind"]].path(WORKER.namespace, metadata["name"])] = body
        metadata["namespace"] = WORKER.namespace
        return body

    def of_kind(self, kind):
        return [body for body in self.objects.values() if body["kind"] == kind]

    @property
    def status(self):
        return self.of_kind("Dispatch")[0].get("status", {})

    def node(self, task):
        return next((each["status"] for each in self.of_kind("Node") if each["spec"]["task"] == task), {})

    async def get(self, path, **_):
        return self.objects.get(path)

    async def list(self, resource, *_, **__):
        for path, body in list(self.objects.items()):
            if path.startswith(resource.path(WORKER.namespace)):
                yield body

    async def write(self, method, path, body, **_):
        if method == "PATCH":
            body = self.objects[path.removesuffix("/status")] | {"status": body[-1]["value"]}
        elif method == "POST" and f"{path}/{body['metadata']['name']}" in self.objects:
            raise ApiError(409, "it exists")
        return self._put(body)


async def _authenticate(token):
    return WORKER


def _revision(spec):
    """Today's, so that the worker is not retired, and goes on to take new tasks."""
    core = Scheduler(Config(1))
    core.step(0, [events.PoolSeen(WORKER, spec)])
    return core.state.pools[WORKER].revision


@asynccontextmanager
async def operator(api, folder, epoch, port=0):
    """Gives the engine and its address. The worker's pod is there, and was let in before."""
    store = DirectoryStore(folder)
    records = KubeRecords(api, api, lambda event: engine.submit(event), None)

    def access(ref):
        return Access(url=layout.route(ref.namespace, ref.uid), key=KEYS.key_for(ref))

    engine = Engine(records, create_autospec(Workers, instance=True), store, epoch=epoch, access=access)
    records.pools.observe(pool := api.of_kind("WorkerPool")[0])
    engine.submit(events.WorkerSeen(WORKER, "default", _revision(pool["spec"]), host="host", admitted=True))
    records.dispatches.observe(api.of_kind("Dispatch")[0])
    running = asyncio.create_task(engine.run())
    server = web.AppRunner(
        make_app(engine, store, _authenticate, KEYS), access_log=None, shutdown_timeout=0.1
    )
    try:
        await until(engine.accepting_workers.is_set)
        await server.setup()
        await web.SockSite(server, listener := socket.create_server(("127.0.0.1", port))).start()
        yield engine, f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        running.cancel()
        await asyncio.wait([running])
        await server.cleanup()


MODULE = """
import os, time
import towline

def _wait(gate):
    open(f"{os.environ['GATES']}/{gate}.reached", "w").close()
    while not os.path.exists(f"{os.environ['GATES']}/{gate}"):
        time.sleep(0.01)

def ticket():
    return towline.counter("tickets").next() >= 0

def square(value):
    if value == 3:
        _wait("between")
    return value * value

def slow():
    _wait("after")
    return {"numbers": [4, 5]}

def flaky(task_metadata):
    if task_metadata["attempt"] == 1:
        raise ValueError("once")
    return "twice"
"""
TASKS = [
    {"name": "first", "call": "lab:ticket"},
    {"name": "squares", "call": "lab:square", "forEach": [1, 2, 3], "args": [{"$item": "value"}]},
    {"name": "slow", "call": "lab:slow", "dependsOn": ["first"], "retries": {"onLoss": 0}},
    {"name": "flaky", "call": "lab:flaky", "dependsOn": ["slow"], "retries": {"onError": 1, "backoff": "0s"}},
    {"name": "second", "call": "lab:ticket", "dependsOn": ["slow"]},
    {"name": "file", "command": ["echo", {"$from": "squares"}], "stdout": "out", "outputs": {"out": "out"}},
    {"name": "read", "command": ["cat", "in"], "inputs": {"in": {"$from": "file", "file": "out"}}},
]


def _objects():
    bundle, payload = io.BytesIO(), Submission({}).payload
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("lab.py", MODULE)
    picked = {"$from": "slow", "path": ["numbers", 1]}
    spec = {
        "bundle": payload(bundle.getvalue(), formats.BUNDLE),
        "packedTasks": payload(pack_tasks(TASKS), formats.PACKED_TASKS),
        "result": [picked, *({"$from": name} for name in ("first", "second", "flaky", "read"))],
    }
    metadata = {"generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return [
        {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata | identity, "spec": spec}
        for kind, identity, spec in [
            (
                "WorkerPool",
                {"name": "default", "uid": "pool-uid"},
                {"slots": 2, "maxWorkers": 1, "prefetch": 0},
            ),
            ("Dispatch", {"name": "sample", "uid": "dispatch-uid"}, spec),
        ]
    ]


def plain(frame):
    """The messages of a frame as JSON has them."""
    return json.loads(
        json.dumps(msgspec.msgpack.decode(frame), default=lambda data: base64.b64encode(data).decode())
    )


async def _record(sample, scratch):
    api, lines = MockApi(_objects()), []
    encode, decode = wire.encode, wire.decode_from_worker

    def sending(messages):
        frame = encode(messages)
        if isinstance(messages, list) and all(isinstance(each, wire.Message) for each in messages):
            lines.extend({"operator": each} for each in plain(frame))
        return frame

    def hearing(frame):
        lines.extend({"worker": each} for each in plain(frame))
        return decode(frame)

    (scratch / "token").write_text("token")
    env = {"GATES": scratch, wire.TOKEN_FILE_VARIABLE: scratch / "token", wire.SCRATCH_VARIABLE: scratch}
    env |= {wire.WORKER_VARIABLE: WORKER.name, wire.SLOTS_VARIABLE: "2", wire.PARENT_VARIABLE: "1"}
    async with operator(api, scratch / "store", 1) as (_, url):
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "towline_worker"),
            env=os.environ | env | {wire.URL_VARIABLE: url},
            stdin=asyncio.subprocess.PIPE,
        )
        await until(lambda: len(list(scratch.glob("*.reached"))) == 2)
        await until(lambda: api.node("squares").get("items", {}).get("succeeded") == 2)
        await until(lambda: api.status.get("progress") == "1/7")
    shutil.copytree(scratch / "store", sample / "store")
    (sample / "objects.json").write_text(json.dumps(list(api.objects.values()), indent=1) + "\n")
    (scratch / "between").touch()
    await asyncio.sleep(1)  # nobody is there to hear that the item has ended
    with patch.object(wire, "encode", sending), patch.object(wire, "decode_from_worker", hearing):
        async with operator(api, scratch / "store", 2, int(url.rpartition(":")[2])):
            await until(lambda: lines)
            (scratch / "after").touch()
            await until(lambda: api.status.get("finishedAt"))
    worker.stdin.close()
    await worker.wait()
    assert api.status["phase"] == "Succeeded", api.status
    (sample / "conversation.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (sample / "finished.json").write_text(json.dumps(list(api.objects.values()), indent=1) + "\n")
    (sample / "protocol.json").write_text(json.dumps(messages_and_fields(), indent=0) + "\n")


def messages_and_fields():
    """For each structure of the protocol, the type of each field and its default, if it has one."""
    _, schemas = msgspec.json.schema_components([wire.ToWorker, wire.FromWorker], ref_template="{name}")
    # Only a message's class name goes on the wire. The samples know a setup step by this one.
    schemas = json.loads(json.dumps(schemas).replace('"SetupStep"', '"Step"'))
    return {
        name: {
            field: f"{'required ' * (field in schema['required'])}{json.dumps(kind, sort_keys=True)}".replace(
                '"', ""
            )
            for field, kind in schema["properties"].items()
        }
        for name, schema in schemas.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(_record(Path(sys.argv[1]), Path(scratch)))
