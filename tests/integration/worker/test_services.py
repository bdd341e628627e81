"""Tasks that serve until they are stopped."""

import os
import signal
import socket
import sys

import aiohttp
import pytest
from tests.waiting import until

from towline.protocol import wire

SOURCE = """
    import http.server, os, pathlib

    def serve(flag, task_metadata):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if self.path == "/" or pathlib.Path(flag).exists() else 503)
                self.end_headers()
                self.wfile.write(str(os.getpid()).encode())

        http.server.HTTPServer(("127.0.0.1", task_metadata["service_port"]), Handler).serve_forever()
"""


@pytest.fixture
async def defined(operator):
    await operator.start_agent(TOWLINE_ADDRESS="127.0.0.1", TOWLINE_GRACE_SECONDS=0.5)
    await operator.define(SOURCE)
    return operator


async def get(address):
    async with aiohttp.ClientSession() as session, session.get(f"http://{address}/") as response:
        return await response.text()


async def test_a_service_is_announced_and_comes_back_at_the_same_address(defined):
    first = await defined.assign("serve", "", service=wire.Service(30))
    address = (await defined.expect(wire.Ready, id=first)).address
    await defined.go_away()
    assert [holding.address for holding in (await defined.come_back()).holdings] == [address]
    os.kill(int(await get(address)), signal.SIGKILL)
    assert (await defined.outcome(first)).failure.reason == "Crashed"

    await defined.send(wire.Recorded([first]))
    await defined.go_away()
    await defined.come_back()
    await defined.define(SOURCE)
    second = await defined.assign("serve", "", service=wire.Service(30), assign={"attempt": 2})
    assert (await defined.expect(wire.Ready, id=second)).address == address
    await defined.send(wire.Cancel([second]))
    assert (await defined.outcome(second)).failure.reason == "Cancelled"
    with pytest.raises(aiohttp.ClientConnectorError):
        await get(address)


async def test_a_service_is_not_ready_until_its_http_path_answers_well(defined, tmp_path):
    flag = tmp_path / "warm"
    assignment = await defined.assign("serve", str(flag), service=wire.Service(30, http_path="/health"))
    await until(lambda: defined.log().count('"GET /health HTTP/1.1" 503') > 1)
    assert not defined.seen(wire.Ready)
    flag.touch()
    await defined.expect(wire.Ready, id=assignment)


async def test_a_readiness_command_has_the_directory_and_environment_of_its_service(defined, gate):
    script = 'echo starting; "$@"; echo "$WORD$TOWLINE_SERVICE_PORT" > up; exec sleep 60'
    probe = ["sh", "-c", 'grep -qx "$WORD$TOWLINE_SERVICE_PORT" up']
    command, service = ["sh", "-c", script, "sh", *gate.command], wire.Service(30, command=probe)
    assignment = await defined.assign(command=command, env={"WORD": "hi"}, service=service)
    await until(defined.log)
    assert not defined.seen(wire.Ready)
    gate.open()
    await defined.expect(wire.Ready, id=assignment)
    assert defined.log() == "starting\n"


@pytest.mark.parametrize(
    ("service", "words"),
    [
        (wire.Service(0.3), "not ready within 0.3s: nothing answers at 127.0.0.1:"),
        (wire.Service(3, command=["sh", "-c", "echo cold; exit 4"]), "exited with status 4: cold"),
    ],
)
async def test_a_service_that_is_never_ready_is_stopped_with_the_reason(defined, service, words):
    failure = await defined.failure(command=["sleep", "60"], service=service)
    assert failure.reason == "NotReady"
    assert words in failure.message
    assert await defined.run(command=["sh", "-c", "echo ${TOWLINE_SERVICE_PORT-unset}"]) == "unset"


async def test_another_program_on_the_port_is_not_taken_for_the_service(defined):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        failure = await defined.failure("serve", "", service=wire.Service(30, port=port))
    assert f"port {port} is in use" in failure.message
    assert not defined.seen(wire.Ready)
    assignment = await defined.assign("serve", "", service=wire.Service(30, port=port))
    assert (await defined.expect(wire.Ready, id=assignment)).address == f"127.0.0.1:{port}"


async def test_a_service_may_print_more_than_a_result_holds_and_must_not_end(defined):
    flood = "import os\nfor _ in range(260): os.write(1, b'x' * 2**20)"
    failure = await defined.failure(command=[sys.executable, "-c", flood], service=wire.Service(60))
    assert failure.reason == "Crashed"
    assert "ended by itself" in failure.message
