"""An `az://` store, against Microsoft's emulator Azurite. Only `make test-azure` runs this."""

import base64
import hmac
import os
import socket
import subprocess
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import requests
from tests.integration.store import clouds
from tests.integration.store.backings import http
from tests.programs import CACHE
from tests.waiting import wait_until

ACCOUNT, KEY = "tester", os.urandom(64)


def create_container(endpoint):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    text = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/container", "restype:container"])
    signature = base64.b64encode(hmac.digest(KEY, text.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    try:
        with http() as session:
            session.put(f"{endpoint}/container?restype=container", headers=headers).raise_for_status()
    except requests.ConnectionError:
        return False
    return True


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    program = CACHE / "azurite/node_modules/.bin/azurite-blob"
    if not program.exists():
        options = ["--prefix", CACHE / "azurite", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(["npm", "install", *options, "azurite@3.37.0"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint, key = f"http://127.0.0.1:{port}/{ACCOUNT}", base64.b64encode(KEY).decode()
    command = [program, "--silent", "--disableTelemetry", "--blobPort", str(port), "--location", tmp_path]
    with subprocess.Popen(command, env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"}) as server:
        try:
            wait_until(lambda: create_container(endpoint))
            for name, value in {"ACCOUNT_NAME": ACCOUNT, "ACCOUNT_KEY": key, "ENDPOINT": endpoint}.items():
                monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            yield SimpleNamespace(url="az://container/some/prefix")
        finally:
            server.kill()


async def test_objects_are_stored_listed_copied_and_deleted(bucket):
    await clouds.check_operations(bucket.url)


def test_workers_pass_a_value_by_signed_urls(bucket, tmp_path):
    clouds.check_a_value_passes_between_workers(tmp_path, bucket)


def test_a_task_reads_what_another_published(bucket, tmp_path):
    clouds.check_a_task_reads_what_another_published(tmp_path, bucket)
