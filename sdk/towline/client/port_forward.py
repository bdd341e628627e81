"""Connections to the pod behind a Service, through the API server's port-forward.

The port-forward of the `kubernetes` package drops impersonation and SOCKS, and holds uploads in memory.
"""

import select
import socket
import ssl
import threading
from contextlib import suppress
from typing import Any

import websocket
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection
from urllib3.util import create_urllib3_context

from towline.client import connections
from towline.client.api import Api, request
from towline.errors import Forbidden, Unreachable

_DATA, _ERROR = b"\0", b"\1"  # each message begins with its channel
_CHUNK = 64 * 1024
_HANDSHAKE_SECONDS = 30


def open_pool(api: Api, namespace: str, service: str) -> HTTPConnectionPool:
    """Each new connection looks the pod up, and so follows a change of leader."""

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock = _start_tls(_open_stream(api, namespace, service))

    pool = HTTPConnectionPool(f"{service}.{namespace}.svc")
    pool.ConnectionCls = Connection
    return pool


def _open_stream(api: Api, namespace: str, service: str) -> websocket.WebSocket:
    identity, root = api.identity(), f"{api.server}/api/v1/namespaces/{namespace}"
    # The stream takes over this request's connection, and with it the kubeconfig's proxy and certificates.
    with connections.open_pool(api.credentials) as pool:
        response: Any = request(pool, "GET", f"{root}/endpoints/{service}", identity)
        connection = response.connection
        if response.status != 200:
            raise api.error_for(response)
        subset = next((each for each in response.json().get("subsets") or () if each.get("addresses")), None)
        if not subset or "targetRef" not in subset["addresses"][0]:
            raise Unreachable(f"no pod of the Service {namespace}/{service} is ready")
        taken, connection.sock = connection.sock, None
    if taken is None:
        raise Unreachable(f"{api.server} closed the connection")
    pod, port = subset["addresses"][0]["targetRef"]["name"], subset["ports"][0]["port"]
    try:
        return websocket.create_connection(
            f"ws{root.removeprefix('http')}/pods/{pod}/portforward?ports={port}",
            socket=taken,
            header=[f"{name}: {value.encode('latin-1').decode()}" for name, value in identity.items()],
            subprotocols=["v4.channel.k8s.io"],
            suppress_origin=True,
            redirect_limit=0,
        )
    except (websocket.WebSocketException, OSError) as error:
        taken.close()
        if getattr(error, "status_code", None) == 403:
            raise Forbidden(f"you may not port-forward to the pod {namespace}/{pod}") from None
        raise Unreachable(f"the pod {namespace}/{pod} cannot be reached: {error}") from None


def _start_tls(stream: websocket.WebSocket) -> ssl.SSLSocket:
    """Like the API server's proxy, this verifies no certificate: the API server has chosen the pod."""
    ours, theirs = socket.socketpair()
    errors: list[str] = []
    threading.Thread(target=_relay, args=(stream, theirs, errors), daemon=True).start()
    ours.settimeout(_HANDSHAKE_SECONDS)
    try:
        return create_urllib3_context(cert_reqs=ssl.CERT_NONE).wrap_socket(ours)
    except OSError as error:
        raise Unreachable("".join(errors) or f"the pod does not answer: {error}") from None


def _relay(stream: Any, local: socket.socket, errors: list[str]) -> None:
    """Copies both ways until either side closes. Each send blocks, so little is held in memory."""
    opened = set()
    with local, stream.sock as remote, suppress(OSError, websocket.WebSocketException):
        while not errors:
            is_buffered = isinstance(remote, ssl.SSLSocket) and remote.pending()
            if not is_buffered and local in select.select([local, remote], [], [])[0]:
                if not (data := local.recv(_CHUNK)):
                    return
                stream.send_binary(_DATA + data)
                continue
            kind, message = stream.recv_data(control_frame=True)
            if kind == websocket.ABNF.OPCODE_CLOSE:
                return
            if kind != websocket.ABNF.OPCODE_BINARY:
                continue
            channel, data = message[:1], message[1:]
            if channel not in opened:
                opened.add(channel)  # a channel's first message is the number of its port
            elif channel == _DATA:
                local.sendall(data)
            elif channel == _ERROR and data:
                errors.append(data.decode(errors="replace"))
