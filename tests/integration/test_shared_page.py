"""The server of the shared page, in front of a stand-in for the API server. tests/e2e has the real one."""

import json
import queue
import socket
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from tests import api_server
from tests.waiting import wait_until

RUNS = 5_000


def dispatch(at, phase="Succeeded"):
    created = f"2027-01-15T{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}Z"
    metadata = {"name": f"run-{at}", "uid": f"uid-{at}", "creationTimestamp": created, "resourceVersion": "2"}
    spec = {"parameters": {"at": at}, "tasks": [{"name": "a", "command": ["true"]}]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


class Cluster(api_server.Handler):
    """A token is its user's name. `server.readers` may read Dispatches, and `server.events` are watched."""

    def user(self):
        return self.headers["Authorization"].removeprefix("Bearer ")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        is_known = self.user() in ("ada", "bob", "eve")
        self.reply(201 if is_known else 401, {"status": {"userInfo": {"username": self.user()}}})

    def do_GET(self):
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        if self.user() not in self.server.readers or name == "namespaces":
            return self.reply(403, {"message": f"{self.user()} may not"})
        if "watch" in query:
            return self.reply(200, json.dumps(self.server.events[self.user()].get()).encode() + b"\n")
        if name.startswith("run-"):
            return self.reply(200, dispatch(int(name.removeprefix("run-"))))
        if " in (" in query.get("labelSelector", ""):  # no run has children
            return self.reply(200, {"metadata": {}, "items": []})
        start = int(query.get("continue", 0))
        end = min(RUNS, start + int(query["limit"])) if name == "dispatches" else 0
        self.server.seen.append(end - start)
        metadata = {"resourceVersion": "1"} | ({"continue": str(end)} if 0 < end < RUNS else {})
        self.reply(200, {"metadata": metadata, "items": [dispatch(at) for at in range(start, end)]})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    api_server.write_certificates(folder := tmp_path_factory.mktemp("cluster"))
    with api_server.serving(Cluster, folder) as server:
        server.ca_file, server.readers = folder / "ca.crt", {"ada", "bob"}
        server.events = {user: queue.Queue() for user in server.readers}
        yield server


@pytest.fixture(scope="module")
def origin(cluster):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "towline.ui.shared", "--host=127.0.0.1", f"--port={port}"]
    command += [f"--api-server=https://127.0.0.1:{cluster.server_port}", f"--ca-file={cluster.ca_file}"]

    def is_listening():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, "--token-header=X-Forwarded-Access-Token"]) as server:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def ask(origin):
    """`ask(USER, PATH, ...)` calls the server as its page does."""
    session = requests.Session()
    session.trust_env = False

    def ask(user, path, headers=None, method="GET", **query):
        own = {"Authorization": user and f"Bearer {user}", "X-Requested-With": "XMLHttpRequest"}
        url, query = origin + path, {"namespace": "team"} | query
        return session.request(method, url, params=query, headers=own | (headers or {}), timeout=60)

    return ask


def test_thousands_of_runs_are_listed_once_and_then_watched(ask, cluster):
    def names(**query):
        return [each["name"] for each in ask("ada", "/api/search", **query).json()["runs"]]

    cluster.seen.clear()
    assert names(limit=100) == [f"run-{at}" for at in range(RUNS - 1, RUNS - 101, -1)]
    assert sum(cluster.seen) == RUNS
    cluster.seen.clear()
    found = ask("ada", "/api/search", name="run-123?", limit=3, parameters="true").json()
    assert [each["parameters"] for each in found["runs"]] == [{"at": "1239"}, {"at": "1238"}, {"at": "1237"}]
    assert (found["matching"], found["total"], cluster.seen) == (10, RUNS, [1])

    cluster.events["ada"].put({"type": "MODIFIED", "object": dispatch(7, "Failed")})
    wait_until(lambda: names(phase="Failed") == ["run-7"])
    cluster.events["ada"].put({"type": "DELETED", "object": dispatch(7, "Failed")})
    wait_until(lambda: not names(name="run-7"))
    assert set(cluster.seen) == {1}
    cluster.events["ada"].put({"type": "ERROR", "object": {"code": 410}})
    wait_until(lambda: names(name="run-7"))  # it has listed again


@pytest.mark.parametrize(
    "path", ["/api/search", "/api/runs/run-1", "/api/runs/run-1/outputs", "/api/runs/run-1/size"]
)
def test_what_one_viewer_has_read_opens_to_no_other_and_not_after_their_role_is_gone(ask, cluster, path):
    assert ask("bob", path).ok
    assert ask("eve", path).json() == {"error": "eve may not"}
    cluster.readers.remove("bob")
    try:
        assert ask("bob", path).status_code == 403
    finally:
        cluster.readers.add("bob")


def test_a_request_needs_a_token_that_the_cluster_accepts(ask):
    for user in (None, "made-up", "two words", "é"):
        answer = ask(user, "/api/about")
        assert (answer.status_code, answer.json()["needs"]) == (401, "token")
    assert ask("eve", "/api/about").json()["user"] == "eve"
    assert ask("eve", "/api/about", {"X-Forwarded-Access-Token": "ada"}).json()["user"] == "ada"
    assert ask(None, "/healthz").text == "ok"
    assert ask(None, "/namespaces/team/runs/run-1").text.startswith("<!doctype html>")
    for namespace in ("", "../secrets", "a/b"):
        assert ask("ada", "/api/search", namespace=namespace).status_code == 400


@pytest.mark.parametrize(
    "headers", [{"X-Requested-With": None}, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_a_request_that_another_site_could_send_is_refused_though_it_has_a_token(ask, headers):
    for method, path in [("GET", "search"), ("POST", "runs/run-1/cancel"), ("OPTIONS", "runs/run-1/cancel")]:
        answer = ask("ada", f"/api/{path}", headers, method, uid="uid-1")
        assert (answer.status_code, answer.json()["error"][:11]) == (403, "other sites")
        assert not any(name.startswith("Access-Control") for name in answer.headers)
    assert ask("ada", "/api/runs/run-1/cancel", {"Sec-Fetch-Site": "same-origin"}, "POST", uid="uid-1").ok
