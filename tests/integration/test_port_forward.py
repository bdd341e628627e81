"""The client's two ways to the operator, against stand-ins for the API server and the operator."""

import base64
import contextlib
import hashlib
import json
import os
import random
import select
import socket

import pytest
from tests.api_server import Handler, Proxy, serving, write_certificates
from websocket import ABNF, WebSocket, WebSocketException

from towline import Forbidden, Unreachable
from towline.client import api, gateway
from towline.client.api import Api
from towline.client.backend import Snapshot
from towline.client.cluster import ClusterBackend
from towline.doctor import operator as doctor
from towline.store import layout
from towline.version import VERSION

PROXY = "/api/v1/namespaces/ops/services/https:towline:8443/proxy"
STATUS = {"kind": "Status", "message": "error trying to reach service"}


class Operator(Handler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        self.reply(200, self.server.stored if "/objects/" in self.path else {"version": VERSION})

    def do_PUT(self):
        self.server.stored = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200, {})


class ApiServer(Handler):
    def do_GET(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        way = (
            "proxy"
            if self.path.startswith(PROXY)
            else "endpoints"
            if "/endpoints/" in self.path
            else "forward"
        )
        server.seen.append(way)
        if (self.headers["Authorization"], self.headers["Impersonate-User"]) != ("Bearer t", "ada"):
            self.reply(401, {})
        elif server.answers.get(way) == "hang up":
            self.close_connection = True
        elif way in server.answers:
            self.reply(*server.answers[way])
        elif way == "endpoints":
            self.reply(
                200,
                {"subsets": [{"addresses": [{"targetRef": {"name": "leader"}}], "ports": [{"port": 10250}]}]},
            )
        elif self.path == "/api/v1/namespaces/ops/pods/leader/portforward?ports=10250":
            self.forward()

    do_PUT = do_GET

    def forward(self):
        """As the kubelet does: each channel begins with the port's number."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        self.end_headers()
        self.close_connection, stream = True, WebSocket()
        near = stream.sock = self.connection

        def send(message):
            near.sendall(ABNF(1, opcode=ABNF.OPCODE_BINARY, mask_value=0, data=message).format())

        for channel in (b"\0", b"\1"):
            send(channel + (10250).to_bytes(2, "little"))
        pod = socket.create_connection(("127.0.0.1", self.server.operator.server_port))
        with pod, contextlib.suppress(OSError, WebSocketException):
            while True:
                if near.pending() or near in select.select([near, pod], [], [])[0]:
                    message = stream.recv()
                    if self.server.error:
                        return send(b"\1" + self.server.error)
                    pod.sendall(message[1:])
                elif data := pod.recv(32768):
                    send(b"\0" + data)
                else:
                    return


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An API server behind a SOCKS proxy. Its `answers` replace those of a way."""
    write_certificates(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setattr(api, "TRIES", 1)
    monkeypatch.setattr(gateway, "_forwarded", set())
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(ApiServer, tmp_path) as server, serving(Operator, tmp_path) as pod, serving(Proxy) as proxy:
        server.operator, server.answers, server.error = pod, {"proxy": (503, STATUS)}, b""
        proxy.upstream = server.server_port
        cluster = {"server": "https://api.test", "certificate-authority": "ca.crt"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "lab"}}],
            "clusters": [
                {"name": "c", "cluster": cluster | {"proxy-url": f"socks5://127.0.0.1:{proxy.server_port}"}}
            ],
            "users": [{"name": "u", "user": {"token": "t", "as": "ada"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        yield server


def examine():
    (finding,) = doctor.gateway(Api(None), "ops", "towline")
    return finding


def ask():
    with gateway.Gateway(Api(None), PROXY).stream("GET", "/healthz") as response:
        return response.json()


@pytest.mark.parametrize(
    "answer", [(503, STATUS), (403, STATUS), (502, b"Bad Gateway"), (504, b""), "hang up"]
)
def test_a_failing_proxy_is_tried_once_in_a_process(server, answer):
    server.answers["proxy"] = answer
    assert ask() == {"version": VERSION}
    assert "through port-forward" in examine().message
    assert server.seen == ["proxy", "endpoints", "forward", "endpoints", "forward"]


def test_a_large_object_goes_up_and_down_one_stream_with_the_key_and_no_credentials(server, tmp_path):
    (file := tmp_path / "large").write_bytes(content := random.Random(0).randbytes(5_000_000))
    digest = hashlib.sha256(content).hexdigest()
    access = {"url": PROXY + layout.route("lab", "u1"), "key": "the-key"}
    dispatch = Snapshot.of({"metadata": {"name": "run", "uid": "u1"}, "status": {"access": access}})
    backend = ClusterBackend()
    backend._upload(dispatch, {digest: file})
    assert backend.fetch(dispatch, digest, tmp_path).read_bytes() == content
    assert server.seen == ["proxy", "endpoints", "forward"]
    (headers,) = server.operator.seen
    assert headers[layout.KEY_HEADER] == "the-key"
    assert "Authorization" not in headers and "Impersonate-User" not in headers


@pytest.mark.parametrize(("status", "error"), [(403, Forbidden), (503, Unreachable)])
def test_the_operators_own_refusal_is_no_reason_to_change_ways(server, status, error):
    server.answers["proxy"] = (status, b"the operator says no")
    with pytest.raises(error, match=r"^the operator says no$"):
        ask()
    assert server.seen == ["proxy"]


def test_the_client_returns_to_the_proxy_when_port_forward_stops_working(server):
    ask()
    server.answers = {"proxy": (200, {"version": VERSION}), "forward": (403, STATUS)}
    assert "through the service proxy" in examine().message


@pytest.mark.parametrize("refused", ["endpoints", "forward"])
def test_with_no_way_left_the_error_and_the_doctor_name_the_charts_value(server, refused):
    server.answers[refused] = (403, STATUS)
    with pytest.raises(Unreachable, match=r"trying to reach service.*rbac\.portForwardClients"):
        ask()
    assert "rbac.portForwardClients" in examine().fix


def test_what_stops_a_port_forward_is_shown(server):
    server.error = b"connection refused in the pod"
    with pytest.raises(Unreachable, match="connection refused in the pod"):
        ask()
    server.answers["endpoints"] = (200, {})
    with pytest.raises(Unreachable, match="no pod of the Service ops/towline is ready"):
        ask()
