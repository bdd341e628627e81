"""An HTTPS server on loopback, with an authority of its own. It stands in for a user's site or webhook."""

import contextlib
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from towline_operator.kube import certificates


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, path = self.server, self.path.partition("?")[0]
        site.requests.append(self.path)
        if site.statuses.get(path):
            return self.answer(site.statuses[path].pop(0))
        if path in site.redirects:
            return self.answer(302, {"Location": site.redirects[path]})
        if path not in site.files:
            return self.answer(404)
        body = site.files[path]
        headers = {} if path.startswith("/plain") else {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        if headers and self.headers["If-None-Match"] == headers["ETag"]:
            return self.answer(304, headers)
        site.sent.append(path)
        self.answer(200, headers, body)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        statuses = self.server.statuses.get(self.path)
        status = statuses.pop(0) if statuses else 200
        self.server.posts.append((self.path, status, body))
        self.answer(status)

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        with contextlib.suppress(OSError):  # a client that wants only the version hangs up
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(directory):
    """Paths below /plain have no ETag. `statuses` lists, by path, the errors to answer with first."""
    issued = certificates.issue(certificates.new_authority(time.time()), "localhost", time.time())
    (directory / "authority.pem").write_text(issued.authority)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.socket = issued.server_context("localhost").wrap_socket(site.socket, server_side=True)
        site.url = f"https://localhost:{site.server_port}"
        site.env = {"SSL_CERT_FILE": str(directory / "authority.pem")}
        site.env |= dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1,localhost")
        site.files, site.redirects, site.statuses = {}, {}, {}
        site.requests, site.sent, site.posts = [], [], []
        threading.Thread(target=site.serve_forever, args=[0.02]).start()
        try:
            yield site
        finally:
            site.shutdown()
