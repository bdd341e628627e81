"""A real Prometheus on loopback, and its promtool."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import requests
from tests.integration.store.backings import http
from tests.programs import CACHE, cache_lock, find_program, give_up


@cache_lock()
def find_promtool():
    """conda-forge has none. Installing Debian's package would start a server, so it is only unpacked."""
    prefix = CACHE / "promtool"
    if found := shutil.which("promtool") or shutil.which("promtool", path=prefix / "usr/bin"):
        return found
    if not shutil.which("apt-get"):
        give_up("this needs promtool, or apt-get to fetch it")
    prefix.mkdir(parents=True, exist_ok=True)
    if os.getuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"], check=True)
    # Newer releases have it in a package of its own.
    for package in ("promtool", "prometheus"):
        if subprocess.run(["apt-get", "download", "-qq", package], cwd=prefix, check=False).returncode == 0:
            for archive in prefix.glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", archive, prefix], check=True)
                archive.unlink()
            return str(prefix / "usr/bin/promtool")
    give_up("this needs promtool, which apt-get did not find")


class Prometheus:
    def __init__(self, directory, target, rules):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        job = {"job_name": "towline", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
        (directory / "config.json").write_text(
            json.dumps({"scrape_configs": [job], "rule_files": [str(rules)]})
        )
        options = ["--config.file=config.json", f"--web.listen-address={self._address}", "--log.level=warn"]
        program = find_program("prometheus", "prometheus")
        self._process = subprocess.Popen([program, *options], cwd=directory, env={})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def query(self, expression):
        """The labels and the value of each series; none while the server is starting."""
        assert self._process.poll() is None, "Prometheus has exited"
        with contextlib.suppress(requests.ConnectionError):
            answer = http().get(f"http://{self._address}/api/v1/query", params={"query": expression})
            if answer.status_code != 503:
                assert answer.ok, f"{expression}: {answer.text}"
                return [(each["metric"], float(each["value"][1])) for each in answer.json()["data"]["result"]]
        return []

    def value(self, expression):
        return next((value for _, value in self.query(expression)), None)
