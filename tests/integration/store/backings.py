"""The two things that a store can stand on, with ways to fill each and to take it away."""

import hashlib
import hmac
import json
import os
import shutil
import socket
import subprocess
import time
import uuid

import requests
from obstore.store import S3Store
from tests.programs import find_program
from tests.waiting import wait_until

FULL_FLAG = "full"


def http():
    session = requests.Session()
    session.trust_env = False  # a proxy cannot reach our loopback
    return session


class Directory:
    def __init__(self, path):
        self.path, self.url, self.env = path, str(path), {}
        path.mkdir()

    def keys(self):
        return sorted(
            os.path.relpath(f"{top}/{name}", self.path)
            for top, _, names in os.walk(self.path)
            for name in names
        )

    def fill(self):
        self.path.with_name(FULL_FLAG).touch()

    def make_room(self):
        self.path.with_name(FULL_FLAG).unlink()

    def go_away(self):
        self.path.rename(self.path.with_name("away"))
        self.path.touch()

    def come_back(self):
        self.path.unlink()
        self.path.with_name("away").rename(self.path)

    def remove(self):
        shutil.rmtree(self.path, ignore_errors=True)


class Minio:
    """A real S3 server on loopback."""

    def __init__(self, directory):
        self._program, self.directory = find_program("minio", "minio-server"), directory
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url, self.user, self.password = f"http://{self._address}", "tester", uuid.uuid4().hex

    def start(self):
        env = {
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": self.user,
            "MINIO_ROOT_PASSWORD": self.password,
        }
        env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        command = [self._program, "server", "--quiet", "--address", self._address, self.directory / "data"]
        self._process = subprocess.Popen(command, env=env | {"PATH": os.defpath})
        wait_until(self._is_ready)

    def _is_ready(self):
        assert self._process.poll() is None, "minio has exited"
        try:
            return self.request("GET", "/").ok
        except requests.ConnectionError:
            return False

    def stop(self):
        self._process.kill()
        self._process.wait()

    def request(self, method, path, query="", body=b""):
        """With a version 4 signature."""
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers = {"host": self._address, "x-amz-content-sha256": digest, "x-amz-date": now}
        signed, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
        lines = [
            method,
            path,
            query,
            *(f"{name}:{value}" for name, value in headers.items()),
            "",
            signed,
            digest,
        ]
        claim = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n" + hashlib.sha256("\n".join(lines).encode()).hexdigest()
        key = f"AWS4{self.password}".encode()
        for part in (*scope.split("/"), claim):
            key = hmac.digest(key, part.encode(), "sha256")
        headers["Authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.user}/{scope}, SignedHeaders={signed}, Signature={key.hex()}"
        )
        with http() as session:
            return session.request(method, f"{self.url}{path}?{query}", data=body, headers=headers)


class Bucket:
    def __init__(self, server):
        self._server, self._name = server, uuid.uuid4().hex
        server.request("PUT", f"/{self._name}").raise_for_status()
        self.url = f"s3://{self._name}/some/prefix"
        self.env = {
            "AWS_ENDPOINT_URL": server.url,
            "AWS_ACCESS_KEY_ID": server.user,
            "AWS_SECRET_ACCESS_KEY": server.password,
            "AWS_REGION": "us-east-1",
        }
        config = {name.lower(): value for name, value in self.env.items()}
        self._client = S3Store.from_url(self.url, config=config, client_options={"allow_http": True})

    def keys(self):
        return sorted(each["path"] for each in self._client.list().collect())

    def put(self, key, data):
        self._client.put(key, data)

    def get(self, key):
        return bytes(self._client.get(key).bytes())

    def fill(self):
        self._set_quota(1)

    def make_room(self):
        self._set_quota(0)

    def _set_quota(self, size):
        route, quota = "/minio/admin/v3/set-bucket-quota", {"quota": size, "size": size, "quotatype": "hard"}
        self._server.request(
            "PUT", route, f"bucket={self._name}", json.dumps(quota).encode()
        ).raise_for_status()

    def go_away(self):
        self._server.stop()

    def come_back(self):
        self._server.start()

    def remove(self):
        shutil.rmtree(self._server.directory / "data" / self._name, ignore_errors=True)
