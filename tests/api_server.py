"""Stand-ins on loopback for an API server with TLS, and for the proxies in front of one."""

import contextlib
import datetime
import json
import select
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# Linux takes this address for loopback, though the rules for proxies do not.
NOT_LOOPBACK = "0.0.0.0"


def write_certificates(folder):
    """ca, server and client, each as .crt and .key. As on old clusters, they have no key identifiers."""
    now, authority = datetime.datetime.now(datetime.UTC), ec.generate_private_key(ec.SECP256R1())
    hosts = [
        x509.DNSName("api.test"),
        *(x509.IPAddress(ip_address(each)) for each in ("127.0.0.1", NOT_LOOPBACK)),
    ]
    for name in ("ca", "server", "client"):
        key = authority if name == "ca" else ec.generate_private_key(ec.SECP256R1())
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
        day = datetime.timedelta(days=1)
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        extension = x509.BasicConstraints(True, None) if name == "ca" else x509.SubjectAlternativeName(hosts)
        certificate = draft.add_extension(extension, name == "ca").sign(authority, hashes.SHA256())
        pem = serialization.Encoding.PEM
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(plain)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(handler, certificates=None):
    """The server, with a list `seen` for its handler to fill."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen = []
        if certificates:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.crt")
            tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
            tls.verify_mode, tls.verify_flags = ssl.CERT_OPTIONAL, ssl.VERIFY_DEFAULT
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Proxy(socketserver.StreamRequestHandler):
    """Speaks HTTP's CONNECT and SOCKS 5. Whatever host is asked for, it connects to `server.upstream`."""

    def handle(self):
        if self.rfile.read(1) == b"\x05":
            self.rfile.read(self.rfile.read(1)[0])
            self.wfile.write(b"\x05\x00")
            is_name = self.rfile.read(4)[3] == 3
            host = self.rfile.read(self.rfile.read(1)[0] if is_name else 4)
            self.rfile.read(2)
            self.server.seen.append(f"socks {host.decode() if is_name else ip_address(host)}")
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            lines = [line.decode().split() for line in iter(self.rfile.readline, b"\r\n")]
            login = [line[-1] for line in lines if line[0].lower() == "proxy-authorization:"]
            self.server.seen.append(" ".join(["connect", lines[0][1].partition(":")[0], *login]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with (
            socket.create_connection(("127.0.0.1", self.server.upstream)) as far,
            contextlib.suppress(OSError),
        ):
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
