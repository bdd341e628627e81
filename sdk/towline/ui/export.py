"""One run as a single file, which needs no server and no network."""

import base64
import hashlib
import html
import json
import re
from pathlib import Path

from towline.profile.report import Report
from towline.ui.views import RunView

STATIC = Path(__file__).with_name("static")

_DETAILED = 500  # this many tasks have details; the others have only their row in the list
_IMPORT = re.compile(r'(?<=from ")\./(?=[-a-z]+\.js")')


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _hash(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _modules() -> dict[str, str]:
    """The page's scripts as data: URLs.

    Those have no folder, so they import each other through an import map.
    """
    found, wanted = {}, ["saved.js"]
    for name in wanted:
        if f"towline/{name}" not in found:
            source = _IMPORT.sub("towline/", (STATIC / name).read_text("utf-8"))
            found[f"towline/{name}"] = f"data:text/javascript;base64,{_base64(source.encode())}"
            wanted += re.findall(r'from "towline/([-a-z]+\.js)"', source)
    return found


def _details(report: Report, view: RunView) -> dict[str, object]:
    """The details of tasks, keyed by child run, index and name.

    Failed tasks come first, then those on the critical path, and then others up to the limit.
    """
    tasks, top = report.history.tasks, report.history.snapshot.name
    wanted = [(each["dispatch"], each["task"], each["index"]) for each in report.data["failures"]]
    wanted += [
        (each.dispatch, each.state.name, None) for each in tasks if each.state.status.phase == "Failed"
    ]
    longest = sorted(report.data["criticalPath"], key=lambda interval: -interval["seconds"])
    wanted += [(each["dispatch"], each["task"], each["index"]) for each in longest]
    wanted += [(each.dispatch, each.state.name, None) for each in tasks[:_DETAILED]]
    return {
        f"{'' if dispatch == top else dispatch}/{'' if index is None else index}/{name}": view.task(
            name, index, dispatch
        )
        for dispatch, name, index in list(dict.fromkeys(wanted))[:_DETAILED]
    }


def page(report: Report, trace_url: str | None) -> str:
    view = RunView(report)
    saved = {"run": view.run(), "details": _details(report, view), "traceUrl": trace_url}
    data = json.dumps(saved, separators=(",", ":")).replace("<", "\\u003c")
    style = "".join(path.read_text("utf-8") for path in sorted(STATIC.glob("*.css")))
    imports, start = json.dumps({"imports": _modules()}), 'import "towline/saved.js";'
    policy = (
        f"default-src 'none'; script-src data: {_hash(imports)} {_hash(start)}; style-src {_hash(style)}; "
    )
    policy += "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{html.escape(report.history.snapshot.name)} · Towline</title>
<link rel="icon" href="data:image/svg+xml;base64,{_base64((STATIC / "icon.svg").read_bytes())}">
<style>{style}</style>
<script type="application/json" id="saved">{data}</script>
<script type="importmap">{imports}</script>
<script type="module">{start}</script>
<body><noscript>This report needs JavaScript.</noscript></body>
</html>
"""
