"""The client against a scripted server on loopback, for faults that a real cluster cannot be asked for."""

import hashlib
import json
import shutil
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

import towline
from towline.client import api, cluster
from towline.store import layout

DATA = "/api/v1/namespaces/towline/services/towline:8080/proxy" + layout.route("lab", "u1")
ACCESS = {"url": DATA, "key": "the-key"}
HANG_UP = object()


def dispatch(version="1", uid="u1", **status):
    metadata = {
        "name": "run",
        "uid": uid,
        "resourceVersion": version,
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    return {"metadata": metadata, "spec": {"tasks": [{"name": "a", "command": ["x"]}]}, "status": status}


def listed(*items, **metadata):
    return {"items": items, "metadata": {"resourceVersion": "5"} | metadata}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            method=self.command,
            path=url.path,
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=body,
        )
        self.server.requests.append(request)
        reply = self.server.replies.pop(0) if self.server.replies else (418, "no reply is scripted")
        if callable(reply):
            reply = reply(request)
        if reply is HANG_UP:
            return
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives its `replies` in order, and keeps the `requests`. `log_in(user)` rewrites the kubeconfig."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.replies, server.requests = [], []

    def log_in(user, scheme="http", trust=()):
        address = {"server": f"{scheme}://127.0.0.1:{server.server_port}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "lab"}}],
            "clusters": [{"name": "c", "cluster": address | dict(trust)}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))

    server.log_in = log_in
    log_in({"token": "first"})
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


measure = towline.task(len)
workflow = towline.workflow(lambda data: measure(data), name="run")


def test_a_quiet_watch_is_one_request_and_still_lets_a_wait_time_out(server, monkeypatch):
    monkeypatch.setattr(cluster, "_REPEAT_SECONDS", 0.01)
    running, answer = dispatch(phase="Running"), threading.Event()
    server.replies += [running, listed(running), lambda _: answer.wait() and b""]
    with pytest.raises(TimeoutError):
        towline.get_run("run").wait(timeout=0.5)
    answer.set()
    (watch,) = [each.query for each in server.requests if "watch" in each.query]
    assert int(watch["timeoutSeconds"]) >= 60


def test_a_wait_outlasts_a_dropped_and_an_expired_watch(server):
    running = dispatch(phase="Running")
    server.replies += [
        running,
        listed(running),
        {"type": "MODIFIED", "object": dispatch("7", phase="Running")},
    ]
    server.replies += [HANG_UP, (503, "restarting"), {"type": "ERROR", "object": {"code": 410}}]
    server.replies += [
        listed(running),
        {"type": "MODIFIED", "object": dispatch(phase="Succeeded", result="14")},
    ]
    assert towline.get_run("run").result() == 14
    assert [request.query.get("resourceVersion") for request in server.requests[2:]] == [*"5777", None, "5"]


def test_a_namesake_is_not_taken_for_the_run(server):
    server.replies += [dispatch(), listed(dispatch(uid="u2", phase="Succeeded"))]
    with pytest.raises(towline.NotFound, match="was deleted"):
        towline.get_run("run").result()


def test_a_create_whose_answer_was_lost_starts_one_run(server):
    def stored(_):
        return {"metadata": json.loads(server.requests[0].body)["metadata"] | {"uid": "u1"}}

    server.replies += [HANG_UP, (409, {"message": "already exists"}), stored]
    run = workflow.submit("abc")
    first, second, _ = server.requests
    assert first.body == second.body
    assert first.query["fieldValidation"] == "Strict"
    assert run.name == json.loads(first.body)["metadata"]["name"]


def test_pools_come_first_and_large_arguments_are_uploaded_with_the_key(server):
    server.replies += [{}, dispatch(), listed(dispatch(access=ACCESS)), (503, "the store is away"), b""]
    workflow.with_options(pools={"big": {"slots": 2}}).submit(bytes(100_000))
    pool, create, _, _, upload = server.requests
    digest = hashlib.sha256(upload.body).hexdigest()
    assert (pool.method, pool.path.split("/")[-3:]) == ("PATCH", ["lab", "workerpools", "big"])
    assert json.loads(create.body)["spec"]["uploads"] == [digest]
    assert (upload.path, upload.headers[layout.KEY_HEADER]) == (f"{DATA}/data/objects/{digest}", "the-key")


def test_a_run_that_no_operator_takes_up_is_withdrawn(server, monkeypatch):
    monkeypatch.setattr(cluster, "OPERATOR_SECONDS", -1)
    server.replies += [dispatch(), {}]
    with pytest.raises(towline.Unreachable, match="no operator has taken it up"):
        workflow.submit(bytes(100_000))
    assert server.requests[-1].method == "DELETE"


def test_a_status_cannot_aim_the_callers_credentials_elsewhere(server):
    server.replies += [
        dispatch(phase="Succeeded", access=ACCESS | {"url": "/api/v1/secrets?" + DATA}),
        listed(),
    ]
    with pytest.raises(towline.Forbidden, match="does not lead to its data"):
        towline.get_run("run").logs()
    assert all(request.path.startswith("/apis/towline.dev/") for request in server.requests)


def test_a_damaged_object_is_not_decoded(server):
    result = json.dumps({"$stored": {"digest": "0" * 64, "size": 1, "format": "json"}})
    server.replies += [dispatch(phase="Succeeded", result=result, access=ACCESS), b"1"]
    with pytest.raises(towline.Unreachable, match="damaged"):
        towline.get_run("run").result()


@pytest.mark.parametrize("reply", [(404, b"no such object"), b"damaged"])
def test_a_retry_whose_upload_is_lost_is_refused_before_it_starts(server, reply):
    failed = dispatch(phase="Failed", access=ACCESS)
    failed["spec"]["uploads"] = [hashlib.sha256(each).hexdigest() for each in (b"whole", b"lost")]
    server.replies += [lambda request: failed if "/data/" not in request.path else answers.pop(0)] * 8
    answers = [b"whole", reply]
    with pytest.raises(
        towline.TowlineError, match=f"missing or damaged .the object {failed['spec']['uploads'][1]}"
    ):
        towline.get_run("run").retry()
    assert {each.method for each in server.requests} == {"GET"}


def test_nodes_are_paged_and_unwritten_ones_come_from_the_graph(server):
    running = dispatch(phase="Running")
    running["spec"]["tasks"] += [
        {"name": name, "command": ["x"], "dependsOn": [parent]} for name, parent in ("ba", "cb")
    ]
    node = {"spec": {"nodeId": 0, "task": "a"}, "status": {"phase": "Succeeded"}}
    server.replies += [running, listed(running), running, listed(**{"continue": "more"}), listed(node)]
    assert [task.status.phase for task in towline.get_run("run").tasks()] == [
        "Succeeded",
        "Pending",
        "Waiting",
    ]
    assert server.requests[-1].query["continue"] == "more"


def test_a_refused_token_is_loaded_again_once(server):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    answer = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "status": {"token": "second"}}

    def expire(_):
        server.log_in({"exec": plugin | {"args": ["-c", f"print({json.dumps(answer)!r})"]}})
        return 401, {}

    server.replies += [expire, (401, {})]
    with pytest.raises(towline.Forbidden, match="log in"):
        towline.get_run("run")
    assert [request.headers["Authorization"] for request in server.requests] == [
        "Bearer first",
        "Bearer second",
    ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes its certificate with openssl")
def test_a_client_certificate_and_a_server_name_are_used(server, tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=DNS:api.test"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], capture_output=True, check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    server.get_request = lambda: (tls.wrap_socket(server.socket.accept()[0], server_side=True), None)
    trust = {"certificate-authority": certificate, "tls-server-name": "api.test"}
    server.log_in({"client-certificate": certificate, "client-key": key}, "https", trust)

    server.replies += [dispatch(phase="Succeeded", result="14")]
    assert towline.get_run("run").result() == 14
    assert "Authorization" not in server.requests[0].headers


def test_a_watcher_is_told_while_the_cluster_is_away(server, monkeypatch):
    monkeypatch.setattr(api, "TRIES", 1)
    server.replies += [dispatch(), listed(dispatch(phase="Running")), HANG_UP]
    statuses = towline.get_run("run").watch()
    assert next(statuses).message is None
    assert "cannot reach" in next(statuses).message


def test_what_is_missing_is_named(server, monkeypatch, tmp_path):
    server.replies += [(404, b"404 page not found")]
    with pytest.raises(towline.NotFound, match="not installed"):
        workflow.submit("abc")
    with pytest.raises(towline.NotFound, match="no run named"):
        towline.get_run("../secrets")
    with pytest.raises(towline.TowlineError, match="context 'other'"):
        towline.get_run("run", context="other")
    assert len(server.requests) == 1
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(towline.TowlineError, match="there is no kubeconfig"):
        towline.get_run("run")


def test_clearing_the_cache_shows_the_secret_of_a_new_dispatch_and_deletes_that(server):
    server.replies += [dispatch(), listed(dispatch(access=ACCESS)), {"removed": 3}, {}]
    assert cluster.ClusterBackend().clear_cache("fit") == 3
    create, _, clear, delete = server.requests
    body = json.loads(clear.body)
    assert json.loads(create.body)["spec"]["cacheToken"] == hashlib.sha256(body["token"].encode()).hexdigest()
    assert (clear.path, body["task"], delete.method) == (f"{DATA}/cache/clear", "fit", "DELETE")
