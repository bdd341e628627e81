"""One run as a single file, which needs no server and no network.

The file is for passing on, so it holds no output of a task, and no argument or result.
"""

import base64
import hashlib
import html
import json
import re
from pathlib import Path
from typing import Any

from towline.profile.report import Report
from towline.ui.views import RunView

STATIC = Path(__file__).with_name("static")

_DETAILED = 500  # this many tasks have details; the others have only their row in the list
_LISTED = 100  # of the failures, and of a task's items
# Towline's own messages quote what a command printed in place of JSON, and a value of the wrong type.
_EXCERPT = re.compile(r"; it begins ['\"].*|( needs [a-z ]+), and got .*", re.DOTALL)
_HEAD = b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src data: """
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
    wanted = [(each["dispatch"], each["task"], each["index"]) for each in report.failures[:_LISTED]]
    wanted += [
        (each.dispatch, each.state.name, None) for each in tasks if each.state.status.phase == "Failed"
    ]
    longest = sorted(report.data["criticalPath"], key=lambda interval: -interval["seconds"])
    wanted += [(each["dispatch"], each["task"], each["index"]) for each in longest]
    wanted += [(each.dispatch, each.state.name, None) for each in tasks[:_DETAILED]]
    return {
        f"{'' if dispatch == top else dispatch}/{'' if index is None else index}/{name}": view.task(
            name, index, dispatch, _LISTED
        )
        for dispatch, name, index in list(dict.fromkeys(wanted))[:_DETAILED]
    }


def _without_output(data: Any, key: str = "") -> Any:
    """Unless a task raised an exception, the `traceback` of its error may be the end of its output."""
    if isinstance(data, dict):
        hidden = {"item"} | (set() if data.get("reason") == "Exception" else {"traceback"})
        return {name: _without_output(each, name) for name, each in data.items() if name not in hidden}
    if isinstance(data, list):
        return [_without_output(each, key) for each in data]
    is_message = isinstance(data, str) and key in ("message", "detail", "tasks")
    return _EXCERPT.sub(r"\1", data) if is_message else data


def would_destroy(path: Path) -> bool:
    """Whether a file is there that holds something other than an earlier report."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HEAD)) not in (b"", _HEAD)


def page(report: Report, trace_url: str | None) -> str:
    view = RunView(report)
    run = {
        key: each if key == "timeline" else _without_output(each, key)
        for key, each in view.run((), _LISTED).items()
    }
    details = {key: _without_output(each) for key, each in _details(report, view).items()}
    saved = {"run": run, "details": details, "traceUrl": trace_url}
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
