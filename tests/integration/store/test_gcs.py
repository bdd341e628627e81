"""A `gs://` store, against a stand-in for Cloud Storage's XML API. It does not verify signatures."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from tests.integration.store import clouds


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        objects, url = self.server.objects, urlsplit(self.path)
        key, query = unquote(url.path).removeprefix("/bucket").lstrip("/"), parse_qs(url.query)
        if "X-Goog-Signature" in query:
            self.server.signed.add(self.command)
        if source := self.headers["x-goog-copy-source"]:
            key, target = unquote(source).removeprefix("bucket/"), key
        if not key:
            self.answer(200, listing(objects, query["prefix"][0], "delimiter" in query))
        elif self.command == "PUT" and not source:
            objects[key] = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(200)
        elif key not in objects:
            self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif source:
            objects[target] = objects[key]
            self.answer(200)
        elif self.command == "DELETE":
            del objects[key]
            self.answer(204)
        else:
            self.answer(200, objects[key])

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def listing(objects, prefix, by_folder):
    keys = sorted(key for key in objects if key.startswith(prefix))
    if by_folder:
        folders = sorted({prefix + key.removeprefix(prefix).partition("/")[0] for key in keys})
        entries = [f"<CommonPrefixes><Prefix>{each}/</Prefix></CommonPrefixes>" for each in folders]
    else:
        about = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        entries = [f"<Contents><Key>{key}</Key>{about}</Contents>" for key in keys]
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.objects, server.signed, server.url = {}, set(), "gs://bucket/some/prefix"
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"private_key": pem.decode(), "private_key_id": "1", "client_email": "store@example.com"}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))  # so no metadata server is asked
    monkeypatch.setenv("GOOGLE_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield server
    server.shutdown()
    server.server_close()


async def test_objects_are_stored_listed_copied_and_deleted(bucket):
    await clouds.check_operations(bucket.url)


def test_workers_pass_a_value_by_signed_urls(bucket, tmp_path):
    clouds.check_a_value_passes_between_workers(tmp_path, bucket)
    assert bucket.signed == {"GET", "PUT"}


def test_a_task_reads_what_another_published(bucket, tmp_path):
    clouds.check_a_task_reads_what_another_published(tmp_path, bucket)
