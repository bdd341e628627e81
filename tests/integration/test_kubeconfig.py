"""Towline and the real kubectl, on the same kubeconfigs: who does the API server take each of them for?"""

import asyncio
import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from tests.api_server import NOT_LOOPBACK, Handler, Proxy, serving, write_certificates
from tests.programs import find_program

from towline import TowlineError
from towline.client import api, credentials
from towline.client.api import Api
from towline_operator.kube import api as operator_api

EXEC = "client.authentication.k8s.io/v1"


class WhoAmI(Handler):
    def do_GET(self):
        seen = {}
        for name, value in self.headers.items():
            if name.lower().startswith(("authorization", "impersonate-")):
                seen.setdefault(name.lower(), []).append(value.encode("latin-1").decode())
        if certificate := getattr(self.connection, "getpeercert", dict)():
            seen["certificate"] = certificate["subject"][0][0][1]
        if self.path == "/who":
            self.server.seen.append(seen)
        self.reply(200, seen)


class Bench:
    def __init__(self, folder, server, proxy):
        self.folder, self.server, self.proxy = folder, server, proxy

    def write(
        self, file="config", user=(), cluster=(), host="127.0.0.1", name="c", namespace=None, current=True
    ):
        path = self.folder / file
        path.parent.mkdir(exist_ok=True)
        address = {
            "server": f"https://{host}:{self.server.server_port}",
            "certificate-authority": os.path.relpath(self.folder / "ca.crt", path.parent),
        }
        config = {
            "current-context": name if current else "",
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "clusters": [{"name": name, "cluster": address | dict(cluster)}],
            "users": [{"name": name, "user": dict(user) or {"token": name}}],
        }
        path.write_text(json.dumps(config))

    def plugin(self, status=None, script=""):
        """A user whose plugin, at a relative path, adds a character to the file `runs` each time."""
        answer = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
        program = self.folder / "plugin"
        program.write_text(
            f"#!/bin/sh\nprintf x >>{self.folder}/runs\n{script}\ncat <<'END'\n{answer}\nEND\n"
        )
        program.chmod(0o755)
        return {"exec": {"apiVersion": EXEC, "command": "./plugin", "interactiveMode": "Never"}}

    def kubectl(self, *arguments):
        command = [find_program("kubectl", "kubernetes-client"), *arguments]
        env = os.environ | {"HOME": str(self.folder)}
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def agreed(self):
        """What the API server saw, and the proxy if it was used, which must be the same for both."""
        done = self.kubectl("get", "--raw", "/who")
        assert done.returncode == 0, done.stderr
        theirs = json.loads(done.stdout), set(self.proxy.seen)
        self.proxy.seen.clear()
        assert (Api(None).call("GET", "/who"), set(self.proxy.seen)) == theirs
        return theirs[0] | ({"proxy": self.proxy.seen[0]} if self.proxy.seen else {})

    def both_refuse(self, words):
        assert self.kubectl("get", "--raw", "/who").returncode
        with pytest.raises(TowlineError, match=words):
            Api(None).call("GET", "/who")
        assert not self.server.seen


@pytest.fixture
def bench(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setattr(api, "TRIES", 1)
    write_certificates(tmp_path)
    with serving(WhoAmI, tmp_path) as server, serving(Proxy) as proxy:
        proxy.upstream = server.server_port
        yield Bench(tmp_path, server, proxy)


def bearer(token):
    return {"authorization": [f"Bearer {token}"]}


def test_the_first_file_wins_and_empty_and_missing_ones_are_passed_over(bench, monkeypatch):
    (bench.folder / "empty").touch()
    bench.write("unset", name="other", current=False)
    bench.write("a/dev", {"tokenFile": "token", "token": ""}, name="dev", namespace="lab")
    (bench.folder / "a/token").write_text("first\n")
    bench.write("namesake", name="dev", namespace="wrong")
    bench.write("prod", name="prod")
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("KUBECONFIG", "missing:empty::unset:a/dev:namesake:prod")
    assert bench.agreed() == bearer("first")
    theirs = bench.kubectl("config", "view", "--minify", "-o", "jsonpath={..namespace}").stdout
    assert Api(None).credentials.namespace == theirs == "lab"
    assert Api("prod").call("GET", "/who") == bearer("prod")


def test_a_user_acts_as_another(bench):
    acting = {
        "as": "zoë",
        "as-uid": "7",
        "as-groups": ["a", "b,c"],
        "as-user-extra": {"x.io/scope": ["1", "2"]},
    }
    bench.write(user={"token": "t"} | acting)
    assert bench.agreed() == bearer("t") | {
        "impersonate-user": ["zoë"],
        "impersonate-uid": ["7"],
        "impersonate-group": ["a", "b,c"],
        "impersonate-extra-x.io%2fscope": ["1", "2"],
    }


def test_groups_without_a_user_to_act_as_are_refused(bench):
    bench.write(user={"token": "t", "as-groups": ["a"]})
    bench.both_refuse("need `as`")


@pytest.mark.parametrize(
    ("user", "seen"),
    [
        ({"username": "a", "password": "b"}, {"authorization": ["Basic YTpi"]}),
        ({"client-certificate": "client.crt", "client-key": "client.key"}, {"certificate": "client"}),
        ({"token": "inline", "tokenFile": "token"}, bearer("filed")),
        (
            {"token": "inline", "exec": {"apiVersion": EXEC, "command": "false", "interactiveMode": "Never"}},
            bearer("inline"),
        ),
    ],
)
def test_each_kind_of_user_is_the_same_user(bench, user, seen):
    (bench.folder / "token").write_text("filed")
    bench.write(user=user)
    assert bench.agreed() == seen


@pytest.mark.parametrize(
    ("host", "proxy_url", "variables", "route"),
    [
        ("api.test", "socks5://{}", {}, "socks api.test"),
        ("api.test", "http://a:b%40@{}", {"NO_PROXY": "*"}, "connect api.test YTpiQA=="),
        (NOT_LOOPBACK, None, {"HTTPS_PROXY": "{}", "https_proxy": "socks5://{}"}, f"connect {NOT_LOOPBACK}"),
        (NOT_LOOPBACK, None, {"HTTPS_PROXY": "{}", "NO_PROXY": f"a.test, {NOT_LOOPBACK}"}, None),
        (NOT_LOOPBACK, None, {"HTTPS_PROXY": "{}", "no_proxy": f"{NOT_LOOPBACK}/8"}, None),
        (NOT_LOOPBACK, None, {"HTTP_PROXY": "{}", "ALL_PROXY": "{}"}, None),
        ("127.0.0.1", None, {"HTTPS_PROXY": "{}"}, None),
    ],
)
def test_the_same_proxy_is_used_or_none(bench, monkeypatch, host, proxy_url, variables, route):
    address = f"127.0.0.1:{bench.proxy.server_port}"
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(address))
    bench.write(host=host, cluster={"proxy-url": proxy_url and proxy_url.format(address)})
    assert bench.agreed().get("proxy") == route


def test_the_server_is_verified_by_its_authority_and_name_unless_that_is_turned_off(bench):
    for wrong in ({"tls-server-name": "other.test"}, {"certificate-authority": None}):
        bench.write(cluster=wrong)
        bench.both_refuse("certificate")
    for right in (
        {"tls-server-name": "api.test"},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
    ):
        bench.write(cluster=right)
        assert bench.agreed() == bearer("c")


def test_a_plugin_may_give_a_token_and_a_certificate(bench):
    certificate, key = ((bench.folder / name).read_text() for name in ("client.crt", "client.key"))
    bench.write(user=bench.plugin({"token": "t", "clientCertificateData": certificate, "clientKeyData": key}))
    assert bench.agreed() == bearer("t") | {"certificate": "client"}


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo session over >&2; exit 3", "session over"),
        ("echo hello; exit", "decode"),
        ("", "neither a token"),
    ],
)
def test_a_failing_plugin_is_shown_and_nothing_is_sent(bench, script, words):
    bench.write(user=bench.plugin({}, script))
    bench.both_refuse(words)


def test_a_missing_plugin_is_named_with_its_hint(bench):
    bench.write(user={"exec": bench.plugin()["exec"] | {"command": "./absent", "installHint": "Ask IT"}})
    bench.both_refuse("absent is not installed. Ask IT")


def test_a_token_is_reused_until_it_expires_and_a_failed_renewal_sends_nothing(bench, monkeypatch):
    expiry = time.time() + 200
    stamp = datetime.fromtimestamp(expiry, UTC).isoformat()
    bench.write(user=bench.plugin({"token": "t", "expirationTimestamp": stamp}))
    client = Api(None)
    assert [client.call("GET", "/who") for _ in range(3)] == [bearer("t")] * 3
    assert (bench.folder / "runs").read_text() == "x"
    monkeypatch.setattr(time, "time", lambda: expiry + 1)
    bench.plugin(script="exit 1")
    with pytest.raises(TowlineError, match="plugin failed"):
        client.call("GET", "/who")
    bench.plugin({"token": "new"})
    assert client.call("GET", "/who") == bearer("new")
    assert len(bench.server.seen) == 4


def test_a_client_stays_with_its_cluster_when_it_renews_its_token(bench, monkeypatch):
    expired = {"expirationTimestamp": "2020-01-01T00:00:00Z"}
    bench.write(user=bench.plugin({"token": "dev"} | expired))
    client = Api(None)
    bench.write("prod", {"token": "prod"})
    monkeypatch.setenv("KUBECONFIG", str(bench.folder / "prod"))
    assert client.call("GET", "/who") == bearer("dev")
    bench.write(host="localhost")
    with pytest.raises(TowlineError, match=r"has changed from .* to https://localhost"):
        client.call("GET", "/who")
    assert len(bench.server.seen) == 1


def test_no_credentials_cross_the_network_without_tls(bench):
    cluster = {"server": "http://api.test", "proxy-url": f"socks5://127.0.0.1:{bench.proxy.server_port}"}
    with serving(WhoAmI) as plain:
        bench.proxy.upstream = plain.server_port
        for user in ({"token": "t"}, {"username": "u", "password": "p"}, bench.plugin({"token": "t"})):
            bench.write(user=user | {"as": "zoe"}, cluster=cluster)
            assert bench.agreed().keys() == {"impersonate-user", "proxy"}


def test_a_pod_with_an_empty_kubeconfig_uses_its_service_account(bench, monkeypatch):
    for name, text in {"config": "", "token": "pod", "namespace": "home"}.items():
        (bench.folder / name).write_text(text)
    monkeypatch.setattr(credentials, "_ACCOUNT", bench.folder)
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_TOKEN_FILENAME", bench.folder / "token")
    monkeypatch.setattr(
        "kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(bench.folder / "ca.crt")
    )
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(bench.server.server_port))
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    client = Api(None)
    assert (client.call("GET", "/who"), client.credentials.namespace) == (
        {"authorization": ["bearer pod"]},
        "home",
    )


def test_the_operator_accepts_an_authority_without_key_identifiers(bench):
    (token := bench.folder / "token").write_text("t")
    url = f"https://127.0.0.1:{bench.server.server_port}"

    async def ask():
        async with operator_api.ApiClient(
            operator_api.Cluster(url, token, str(bench.folder / "ca.crt")), 1
        ) as client:
            return await client.get("/who")

    assert asyncio.run(ask()) == bearer("t")


def test_help_and_a_local_run_do_not_import_the_kubernetes_package(tmp_path):
    task = {"name": "a", "command": ["true"]}
    head = {"apiVersion": "towline.dev/v1alpha1", "kind": "Dispatch", "metadata": {"name": "a"}}
    (file := tmp_path / "a.json").write_text(json.dumps(head | {"spec": {"tasks": [task]}}))
    env = os.environ | {
        "PYTHONPROFILEIMPORTTIME": "1",
        "TOWLINE_HOME": str(tmp_path),
        "KUBECONFIG": os.devnull,
    }
    for arguments in (["--help"], ["run", file]):
        command = [Path(sys.executable).with_name("towline"), *arguments]
        imported = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
        assert " towline.cli" in imported and " kubernetes" not in imported
