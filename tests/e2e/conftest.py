"""Fixtures for tests on a real cluster, where the chart is installed already (see README.md).

Plain functions, such as `wait_until` and `resource`, are in `tests.e2e.kubectl`.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tests.e2e import released_images
from tests.e2e.kubectl import Operator, fresh_namespace
from tests.e2e.witness import Witness

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", autouse=True)
def operator(request):
    """The installed operator: `pod()`, `restart()`, `worker_image()`, and `kubectl` in its namespace."""
    if not os.environ.get("TOWLINE_E2E"):
        pytest.skip("these tests change the cluster of the current kubeconfig: run them with `make e2e`")
    if not os.environ.get("OPERATOR_IMAGE") and any(
        "upgrade" in each.fixturenames for each in request.session.items
    ):
        released_images.start_building()
    installed = Operator()
    installed.wait_until_ready()
    return installed


@pytest.fixture
def kubectl():
    """A `Kubectl` in a fresh `restricted` namespace, with no pool yet. It is deleted after the test."""
    with fresh_namespace() as fresh:
        yield fresh


@pytest.fixture
def namespace(kubectl):
    """The name of that namespace."""
    return kubectl.namespace


@pytest.fixture
def kubeconfig(kubectl, tmp_path, monkeypatch):
    """Points KUBECONFIG at a copy whose namespace is the test's, so the SDK and the CLI need no `-n`."""
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    config["contexts"][0]["context"]["namespace"] = kubectl.namespace
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(path))
    return path


@pytest.fixture
def towline(kubeconfig, tmp_path, monkeypatch):
    """`towline("submit", FILE, "--watch")` runs the CLI in the test's namespace; gives the process.

    It runs in the repository's root unless `cwd` is given, and has a TOWLINE_HOME of its own.
    """
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path / "home"))

    def run(*arguments, cwd=ROOT, timeout=180, **options):
        command = [Path(sys.executable).with_name("towline"), *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, timeout=timeout, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def succeed(towline):
    """The same, for a command that must succeed; gives its standard output."""

    def run(*arguments, **options):
        done = towline(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def witness(kubectl, operator):
    """A server in the test's namespace that sees tasks start and end, and can hold them up."""
    return Witness(kubectl, operator.image())


@pytest.fixture(scope="session")
def chart_values(operator):
    """`with chart_values({...}):` upgrades the release with more values, and rolls it back afterwards."""

    @contextlib.contextmanager
    def changed(values):
        revision = json.loads(operator.helm("get", "metadata", "towline", "-o", "json"))["revision"]
        try:
            operator.upgrade(values)
            yield
        finally:
            operator.helm("rollback", "towline", str(revision), "--wait", "--timeout=3m")
            operator.wait_until_ready()

    return changed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show with a failure what the cluster looked like, before the namespace goes."""
    report = yield
    kubectl = getattr(item, "funcargs", {}).get("kubectl")
    if report.failed and call.when == "call" and kubectl:
        since = f"--since={int(call.duration) + 5}s"
        views = {
            "objects": kubectl.run("get", "dispatches,workerpools,pods", "-o", "wide"),
            "nodes": kubectl.run("get", "dispatchnodes", "-o", "wide"),
            "workers": kubectl.run("logs", "--selector", "towline.dev/pool", "--prefix", "--tail=20"),
            "operator": Operator().kubectl.run("logs", "service/towline", since),
        }
        report.sections += [(name, (done.stdout + done.stderr)[-6000:]) for name, done in views.items()]
    return report
