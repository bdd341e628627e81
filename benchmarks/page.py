"""Measures how quickly large runs are reported and drawn in Chromium, and how quickly many runs are listed.

Each large run is really run, once. `5000-runs-shared` needs a cluster: put `tests/e2e/on-cluster` in front.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import many_runs, rounds, wfformat
from playwright.sync_api import Browser, sync_playwright

TOWLINE = [sys.executable, "-m", "towline"]
# The graph and the timeline are made in one go, and are on the screen by the frame after the next.
DRAWN = """() => new Promise(resolve => {
    const look = () => document.querySelector(".box")
        ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
    look();
})"""


def towline(*arguments: str, stdin: str | None = None) -> str:
    return subprocess.run(
        [*TOWLINE, *arguments], input=stdin, capture_output=True, text=True, check=True
    ).stdout


def montage() -> dict[str, Any]:
    if not (path := next(wfformat.INSTANCES.glob("montage-*"), None)):
        raise SystemExit(f"Montage is not in {wfformat.INSTANCES}; name its folder in WFINSTANCES")
    return wfformat.dispatch("montage", wfformat.scaled(wfformat.read(path), seconds=3, slots=16))


def plain(*tasks: dict[str, Any]) -> dict[str, Any]:
    return wfformat.dispatch("plain", []) | {
        "spec": {"tasks": [each | {"call": "builtins:int"} for each in tasks]}
    }


MANIFESTS = {
    "montage": montage,
    "10000-tasks": lambda: plain(*({"name": f"task-{at}"} for at in range(10_000))),
    "100000-items": lambda: plain({"name": "items", "forEach": {"range": 100_000}}),
}


@functools.cache
def finished_run(workload: str) -> str:
    towline("run", "-", "--workers", "2", "--slots", "2", stdin=json.dumps(MANIFESTS[workload]()))
    return str(json.loads(towline("list", "--local", "-o", "json"))[-1]["metadata"]["name"])


def seconds_to_draw(browser: Browser, *addresses: str) -> float:
    """From the start of the last navigation."""
    with browser.new_context() as context:
        for address in addresses:
            (page := context.new_page()).goto(address)
        return float(page.evaluate(DRAWN)) / 1000


def measure(workload: str, browser: Browser) -> rounds.Figures:
    name, file = finished_run(workload), Path(os.environ["TOWLINE_HOME"], "report.html")
    started = time.perf_counter()
    towline("report", "--local", name)
    figures = {"`towline report`, s": time.perf_counter() - started}
    towline("report", "--local", name, "--html", str(file))
    figures |= {
        "`--html`, KiB": file.stat().st_size / 1024,
        "That file drawn, s": seconds_to_draw(browser, file.as_uri()),
    }
    # A new server each time, so that it has to read the run and lay it out.
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*TOWLINE, "ui", "--local"], **pipes) as server:
        try:
            assert server.stdout
            link = server.stdout.readline().strip()
            address = f"{link.partition('#')[0]}#/runs/{name}"
            return figures | {"Page drawn, s": seconds_to_draw(browser, link, address)}
        finally:
            server.terminate()


def main() -> None:
    workloads = {name: functools.partial(measure, name) for name in MANIFESTS}
    stack = ExitStack()
    local, shared = (
        functools.cache(functools.partial(stack.enter_context, each()))
        for each in (many_runs.local, many_runs.shared)
    )
    workloads["5000-runs"] = functools.partial(many_runs.measure, local)
    default = list(workloads)
    workloads["5000-runs-shared"] = functools.partial(many_runs.measure, shared)
    chosen = rounds.choose(__doc__, workloads, default)
    if not (chromium := shutil.which("chromium")):
        raise SystemExit("chromium is not on the PATH")
    with tempfile.TemporaryDirectory(prefix="towline-") as home, sync_playwright() as playwright, stack:
        os.environ["TOWLINE_HOME"] = home
        rounds.measure(playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"]), *chosen)


if __name__ == "__main__":
    main()
