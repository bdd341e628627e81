"""An operator that does only what a test tells it to, and the real agent process that talks to it."""

import asyncio
import itertools
import json
import os
import sys
import textwrap

import msgspec
import psutil
from aiohttp import WSMsgType, web
from tests.waiting import until

from towline.data import encoded, values
from towline.protocol import wire
from towline.store import layout
from towline.store.contents import LogEntry

TOKEN = "a-token"
DISPATCH = "uid-1"
WORKER = "worker-1"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def invocation(call=None, *args, command=None, kwargs=None):
    return wire.Invocation(
        call=call,
        args=json.dumps(args),
        kwargs={name: json.dumps(value) for name, value in (kwargs or {}).items()},
        command=command and json.dumps(command),
    )


def code(source="", **fields):
    return wire.Code(encoded.digest_of(repr((source, fields)).encode()), textwrap.dedent(source), **fields)


class Operator:
    def __init__(self, directory):
        self.directory = directory
        self.received = []
        self.objects = {}  # by Dispatch and name
        self.transfers = []
        self.epoch = 1
        self.link_status = None  # if set, the answer to every try to connect
        self.store_status = None  # likewise, for transfers
        self.locate = lambda dispatch, name: f"{layout.route('ns', dispatch)}/data/{name}"
        self.rendezvous = None  # a barrier for transfers
        self.socket = None
        self.agent = None
        self._ids = itertools.count(1)

    async def listen(self):
        app = web.Application(client_max_size=1 << 28)
        app.router.add_get(wire.LINK_ROUTE, self._link)
        app.router.add_get(wire.LOCATE_ROUTE, self._locate)
        app.router.add_route("*", layout.route("ns", "{dispatch}") + "/data/{name:.*}", self._data)
        app.router.add_route("*", "/bucket/{dispatch}/{name:.*}", self._data)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def start_agent(
        self, *, connects=True, python=(sys.executable,), program=("-m", "towline_worker"), **variables
    ):
        (self.directory / "token").write_text(TOKEN)
        env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"} | {
            wire.URL_VARIABLE: self.url,
            wire.TOKEN_FILE_VARIABLE: str(self.directory / "token"),
            wire.WORKER_VARIABLE: WORKER,
            wire.HOST_VARIABLE: "host-1",
            wire.SCRATCH_VARIABLE: str(self.directory / "scratch"),
            wire.PARENT_VARIABLE: "1",
        }
        self.agent = await asyncio.create_subprocess_exec(
            *python,
            *program,
            env=env | {name: str(value) for name, value in variables.items()},
            stdin=asyncio.subprocess.PIPE,
        )
        return await self.expect(wire.Hello) if connects else None

    async def exit_status(self):
        return await until(lambda: self.agent.returncode is not None) and self.agent.returncode

    async def close(self):
        if self.agent:
            if self.agent.returncode is None:
                self.agent.kill()
            self.agent.stdin.close()
            await self.agent.wait()
        await self._runner.cleanup()

    async def send(self, *messages):
        await self.socket.send_bytes(wire.encode(messages))

    def seen(self, kind, **fields):
        return [
            message
            for message in self.received
            if isinstance(message, kind) and all(getattr(message, key) == fields[key] for key in fields)
        ]

    async def expect(self, kind, **fields):
        """Wait for such a message, and take it out of `received`."""
        message = (await until(lambda: self.seen(kind, **fields)))[0]
        self.received.remove(message)
        return message

    async def settle(self):
        """Wait until the agent has handled all that was sent."""
        probe = f"probe-{next(self._ids)}"
        await self.send(wire.Revoke([probe]))
        await self.expect(wire.Released, ids=[probe])

    async def go_away(self):
        self.link_status = 503
        await self.socket.close()

    async def come_back(self):
        self.link_status = None
        return await self.expect(wire.Hello)

    async def define(self, source="", *, dispatch=DISPATCH, setup=(), parameters=None, root="", **fields):
        parameters = {name: json.dumps(value) for name, value in (parameters or {}).items()}
        await self.send(
            wire.DefineDispatch(dispatch, "flow", "ns", code(source, **fields), parameters, root, setup)
        )

    async def assign(
        self, call=None, *args, command=None, kwargs=None, dispatch=DISPATCH, node=0, assign=None, **fields
    ):
        assignment = f"{self.epoch}-{next(self._ids)}"
        fields["env"] = {name: json.dumps(value) for name, value in fields.get("env", {}).items()}
        called = invocation(call, *args, command=command, kwargs=kwargs)
        await self.send(
            wire.DefineTask(dispatch, node, "My task", called, **fields),
            wire.Assign(assignment, dispatch, node, **{"attempt": 1} | (assign or {})),
        )
        return assignment

    async def outcome(self, assignment):
        return (await self.expect(wire.Finished, id=assignment)).outcome

    async def result(self, assignment, dispatch=DISPATCH):
        outcome = await self.outcome(assignment)
        assert outcome.failure is None, outcome.failure
        return self.decode(outcome.result, dispatch)

    async def run(self, *args, **fields):
        return await self.result(await self.assign(*args, **fields), fields.get("dispatch", DISPATCH))

    async def failure(self, *args, **fields):
        outcome = await self.outcome(await self.assign(*args, **fields))
        assert outcome.result is None
        return outcome.failure

    def decode(self, text, dispatch=DISPATCH):
        def fetch(digest):
            (self.directory / digest).write_bytes(self.objects[dispatch, layout.object_name(digest)])
            return self.directory / digest

        return values.decode(text, fetch)

    def store(self, value, split=False):
        result = values.encode(value, self.directory, split=split)
        for digest, path in result.objects.items():
            self.objects[DISPATCH, layout.object_name(digest)] = path.read_bytes()
        return result.text

    def log_entries(self, node=0):
        names = sorted(name for _, name in self.objects if name.startswith(layout.logs_prefix(node)))
        decoder = msgspec.json.Decoder(LogEntry)
        return [entry for name in names for entry in decoder.decode_lines(self.objects[DISPATCH, name])]

    def log(self, node=0):
        return "".join(entry.text for entry in self.log_entries(node))

    async def _link(self, request):
        if status := self.link_status or (not _is_authorized(request) and 401):
            return web.Response(status=status)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for frame in socket:
            assert frame.type is WSMsgType.BINARY
            for message in wire.decode_from_worker(frame.data):
                if isinstance(message, wire.Hello):
                    self.socket = socket
                    await self.send(wire.Welcome(self.epoch, wire.PROTOCOL))
                self.received.append(message)
        return socket

    async def _locate(self, request):
        if not _is_authorized(request) or not layout.is_name(request.query["name"]):
            return web.Response(status=400)
        return web.json_response({"url": self.locate(request.query["dispatch"], request.query["name"])})

    async def _data(self, request):
        key = request.match_info["dispatch"], request.match_info["name"]
        if _is_authorized(request) == request.path.startswith("/bucket/"):
            return web.Response(status=400, text="the token is for the operator, and for it alone")
        body = await request.read()
        if self.rendezvous:
            await self.rendezvous.wait()
        if self.store_status:
            return web.Response(status=self.store_status, text="as the test wishes")
        self.transfers.append((request.method, *key))
        if request.method == "PUT":
            assert request.content_length == len(body)
            self.objects[key] = body
            return web.Response()
        return web.Response(body=self.objects[key]) if key in self.objects else web.Response(status=404)


def _is_authorized(request):
    return request.headers.get("Authorization") == f"Bearer {TOKEN}"


class Gate:
    """A task that runs until the test lets it end."""

    def __init__(self, path):
        self.path = path
        script = 'echo $$ > "$0.tmp"; mv "$0.tmp" "$0.pid"; until [ -e "$0" ]; do sleep 0.01; done'
        self.command = ["sh", "-c", script, str(path)]

    async def reached(self):
        """The id of the waiting process."""
        await until(self.path.with_suffix(".pid").exists)
        return int(self.path.with_suffix(".pid").read_text())

    def open(self):
        self.path.touch()
