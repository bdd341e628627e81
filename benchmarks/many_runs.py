"""The workloads of `page` with 5,000 runs. Those are copies of one real run, and every tenth has failed."""

import contextlib
import json
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import rounds
from playwright.sync_api import Browser, Page
from tests.e2e.kubectl import Operator, fresh_namespace, resource
from tests.e2e.shared_page import forwarded, token_for
from tests.integration.served import serving
from tests.integration.shell import Shell

from towline.client.api import Api
from towline.client.cluster_resources import MERGE
from towline.local.home import Home

RUNS = 5_000
SPEC = {
    "parameters": {"day": "2026-03-04"},
    "tasks": [{"name": f"step-{at}", "command": ["echo", {"$param": "day"}]} for at in range(10)],
}
# Gives the link to the list for a viewer for whom nothing is cached yet.
NewViewer = Callable[[], contextlib.AbstractContextManager[str]]


def _status(real: dict[str, Any], at: int) -> dict[str, Any]:
    return real | ({"phase": "Failed", "message": f"no quote for day {at}"} if at % 10 == 0 else {})


def _metadata(at: int) -> dict[str, Any]:
    return {"name": f"run-{at}", "labels": {"team": f"team-{at % 50}"}}


@contextlib.contextmanager
def local() -> Iterator[NewViewer]:
    with tempfile.TemporaryDirectory(prefix="towline-") as folder:
        shell = Shell(Path(folder))
        shell.towline("run", shell.manifest("real", **SPEC))
        home = Home(shell.home)
        (real,) = home.dispatches()
        for at in range(1, RUNS):
            home.add(real["metadata"] | _metadata(at) | {"uid": (uid := str(uuid.uuid4()))}, SPEC, [])
            home.write_status(uid, _status(real["status"], at))

        @contextlib.contextmanager
        def new_viewer() -> Iterator[str]:
            with serving("--local", env=shell.env) as served:
                yield served.link

        yield new_viewer


@contextlib.contextmanager
def shared() -> Iterator[NewViewer]:
    """The operator is stopped meanwhile, or it would run the copies."""
    operator, api = Operator(), Api(None)
    operator.upgrade({"ui": {"enabled": True}})
    with fresh_namespace() as kubectl:
        path = f"/apis/towline.dev/v1alpha1/namespaces/{kubectl.namespace}/dispatches"
        token_for(kubectl, "viewer", "towline-view")
        kubectl.dispatch("real", **SPEC)
        real = kubectl.finished("real")

        def copy(at: int) -> None:
            api.call("POST", path, json=resource("Dispatch", "", SPEC) | {"metadata": _metadata(at)})
            api.call("PATCH", f"{path}/run-{at}/status", json={"status": _status(real, at)}, headers=MERGE)

        @contextlib.contextmanager
        def new_viewer() -> Iterator[str]:
            token = kubectl("create", "token", "viewer").strip()
            yield f"{origin}/namespaces/{kubectl.namespace}/runs#key={token}"

        with operator.away(), forwarded() as origin:
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(copy, range(1, RUNS)))
            yield new_viewer
            api.call("DELETE", path)


def _seconds_until(page: Page, text: str, act: Callable[[], object]) -> float:
    started = time.perf_counter()
    act()
    page.wait_for_function(f"() => document.body.textContent.includes({json.dumps(text)})")
    return time.perf_counter() - started


def measure(stage: Callable[[], NewViewer], browser: Browser) -> rounds.Figures:
    """A search includes the 0.2 s for which the page waits for more typing."""
    with stage()() as link, browser.new_context(bypass_csp=True) as context:
        page, everything = context.new_page(), f"100 of {RUNS:,}"
        search, parameters = page.get_by_label("Search runs"), page.get_by_label("Show parameters")
        return {
            "First list, s": _seconds_until(page, everything, lambda: page.goto(link)),
            "Loaded again, s": _seconds_until(page, everything, page.reload),
            "With parameters, s": _seconds_until(page, "day=2026-03-04", parameters.check),
            "A search, s": _seconds_until(page, f"1 of {RUNS:,} runs", lambda: search.fill("quote day 1230")),
        }
