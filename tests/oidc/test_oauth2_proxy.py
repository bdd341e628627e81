"""The shared page behind oauth2-proxy, on a cluster whose API server trusts the same identity provider."""

import contextlib
import functools
import http.server
import json
import os
import re
import secrets
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect
from tests import api_server
from tests.browser.conftest import browser  # noqa: F401 (a fixture)
from tests.browser.looking import confirm, region
from tests.e2e.conftest import chart_values, kubectl, operator  # noqa: F401 (fixtures)
from tests.e2e.kubectl import wait_until

# ruff: noqa: F811
CLIENT = "towline"
PROVIDER = """
import sys, oidc_provider_mock, werkzeug.serving
werkzeug.serving.run_simple(
    "127.0.0.1", int(sys.argv[1]), oidc_provider_mock.app(), threaded=True, ssl_context=tuple(sys.argv[2:])
)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(port, *command):
    def is_listening():
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command))) as process:
        try:
            wait_until(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def certificates(tmp_path):
    api_server.write_certificates(tmp_path)
    return tmp_path


@pytest.fixture
def issuer(certificates):
    """The provider's address. The API server takes its ID tokens, and names each user by their address."""
    port, pair = free_port(), [certificates / "server.crt", certificates / "server.key"]
    config = Path(os.environ["KUBECONFIG"]).with_name("authentication.json")
    before = config.read_text()
    with listening(port, os.environ["PROVIDER_PYTHON"], "-c", PROVIDER, port, *pair) as url:
        trusted = {
            "url": url,
            "audiences": [CLIENT],
            "certificateAuthority": (certificates / "ca.crt").read_text(),
        }
        jwt = {"issuer": trusted, "claimMappings": {"username": {"claim": "email", "prefix": ""}}}
        config.write_text(json.dumps(json.loads(before) | {"jwt": [jwt]}))
        try:
            yield url
        finally:
            config.write_text(before)


@pytest.fixture
def origin(issuer, certificates, operator, chart_values):
    """The proxy's address. Its options for the provider and the page are those of docs/web-page.md."""
    with chart_values({"ui": {"enabled": True}}):
        service, port = operator.kubectl.get("service", "towline-ui")["spec"]["clusterIP"], free_port()
        options = {
            "provider": "oidc",
            "oidc-issuer-url": issuer,
            "client-id": CLIENT,
            "client-secret": "any",
            "cookie-secret": secrets.token_hex(16),
            "email-domain": "*",
            "upstream": f"http://{service}",
            "pass-authorization-header": "true",
            "skip-provider-button": "true",
            "api-route": "^/api/",
            "redirect-url": f"https://127.0.0.1:{port}/oauth2/callback",
            # For this test alone. With the last, the browser sends the cookie whichever site asks.
            "provider-ca-file": certificates / "ca.crt",
            "http-address": "",
            "https-address": f"127.0.0.1:{port}",
            "tls-cert-file": certificates / "server.crt",
            "tls-key-file": certificates / "server.key",
            "cookie-samesite": "none",
        }
        flags = (f"--{name}={value}" for name, value in options.items())
        with listening(port, os.environ["OAUTH2_PROXY"], *flags) as url:
            yield url


def test_a_link_survives_the_login_and_the_users_own_roles_apply(browser, kubectl, origin, tmp_path):
    for user, role in (("ada", "towline-edit"), ("bob", "towline-view")):
        kubectl("create", "rolebinding", user, "--clusterrole", role, f"--user={user}@example.com")
    uid = kubectl.dispatch("release", tasks=[{"name": "ask", "approval": {}}])["metadata"]["uid"]
    link = f"{origin}/namespaces/{kubectl.namespace}/runs/release?task=ask"

    def signed_in(user):
        page = browser.new_context(ignore_https_errors=True).new_page()
        page.route(
            lambda url: not url.startswith("https://127.0.0.1:"), lambda route: route.abort()
        )  # its CDN
        page.goto(link)
        page.locator("input[name=sub][type=text]").fill(f"{user}@example.com")
        page.get_by_role("button", name="Authorize").click()
        expect(page).to_have_url(link)

        def is_known():  # the API server takes a while to see its new configuration
            return page.request.get(f"{origin}/api/about", headers={"X-Requested-With": "test"}).ok

        wait_until(is_known, "the API server to trust the provider")
        page.reload()
        expect(page.get_by_role("banner")).to_contain_text(f"{user}@example.com")
        return page

    ada, bob, eve = map(signed_in, ("ada", "bob", "eve"))
    expect(eve.get_by_text(re.compile("eve@example.com.* cannot get"))).to_be_visible()
    confirm(bob, "Approve", "Approve")
    expect(bob.get_by_role("dialog")).to_contain_text(re.compile("bob@example.com.* cannot patch"))

    cancel = f"{origin}/api/runs/release/cancel?namespace={kubectl.namespace}&uid={uid}"
    (tmp_path / "index.html").write_text(f'<form method="post" action="{cancel}"><button>Win</button></form>')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        other = ada.context.new_page()
        other.goto(f"http://127.0.0.1:{neighbour.server_port}/")
        neighbour.shutdown()
    other.get_by_role("button").click()
    expect(other.get_by_text("other sites may not call this page")).to_be_visible()  # so it passed the proxy
    other.close()

    confirm(ada, "Approve", "Approve")
    expect(region(ada.get_by_role("complementary"), "Result")).to_contain_text("ada@example.com")
    assert kubectl.finished("release")["phase"] == "Succeeded"
    ada.keyboard.press("Escape")
    ada.context.clear_cookies()
    ada.get_by_role("link", name="Runs").click()
    expect(ada.get_by_text("Your session has ended")).to_be_visible()
