"""The lists that span the runs of a namespace: the runs themselves, and the approvals that they wait for."""

from collections.abc import Collection, Iterable
from functools import partial

from towline.client import child_runs, previews
from towline.client.backend import Backend, Json, Snapshot
from towline.client.labels import is_reserved
from towline.client.run import find_run
from towline.client.run_parameters import ParameterReader
from towline.client.selecting import Selector
from towline.errors import NotFound
from towline.profile.report import describe, message_of
from towline.ui.cache import LruCache
from towline.ui.index import Index
from towline.ui.sizes import Sizes

_KEPT_PARAMETERS = 2_000
_PARAMETER_CHARS = 80


def user_labels(run: Snapshot) -> dict[str, str]:
    return {key: value for key, value in run.labels.items() if not is_reserved(key)}


def row(run: Snapshot) -> Json:
    return describe(run) | {"labels": user_labels(run)}


def _mentions(run: Snapshot, words: Iterable[str]) -> bool:
    labels = (f"{key}={value}" for key, value in user_labels(run).items())
    text = " ".join([run.name, run.status.phase, message_of(run.status) or "", *labels]).casefold()
    return all(word in text for word in words)


class Listing:
    def __init__(self, backend: Backend, index: Index) -> None:
        self._backend, self._index = backend, index
        self._parameters = LruCache[dict[str, str]](_KEPT_PARAMETERS)
        self._sizes = Sizes(backend)

    def runs(self, selector: Selector, text: str, limit: int | None, columns: Collection[str]) -> Json:
        """The newest runs that match, without child runs. Only those that are returned cost a request.

        `columns` may have "parameters" and "size".
        """
        words = text.casefold().split()
        everything = [run for run in reversed(self._index.runs()) if not child_runs.parent_uid(run)]
        found = [run for run in everything if selector.matches(run) and (not words or _mentions(run, words))]
        reader = ParameterReader(self._backend)
        rows = [
            row(run) | ({"parameters": self._parameters_of(run, reader)} if "parameters" in columns else {})
            for run in found[:limit]
        ]
        if "size" in columns:
            for each, size in zip(rows, self._sizes.of(found[:limit]), strict=True):
                each["storedBytes"] = size
        return {"runs": rows, "matching": len(found), "total": len(everything)}

    def size(self, name: str) -> Json:
        return {"storedBytes": self._sizes.of([find_run(self._backend, name).snapshot])[0]}

    def _parameters_of(self, run: Snapshot, reader: ParameterReader) -> dict[str, str]:
        key = run.uid, run.status.templates and run.status.templates.digest
        if (shown := self._parameters.get(key)) is None:
            try:
                values = reader.read(run)
            except NotFound:  # it was deleted just now
                return {}
            shown = {name: previews.as_line(value, _PARAMETER_CHARS) for name, value in values.items()}
        return self._parameters.get_or_create(key, partial(dict, shown))

    def retries(self, name: str) -> list[Json]:
        run = find_run(self._backend, name).snapshot
        created = run.metadata["creationTimestamp"]  # an earlier retry is that of a namesake
        return [
            row(each) for each in self._index.retries_of(run) if each.metadata["creationTimestamp"] >= created
        ]

    def approvals(self) -> list[Json]:
        """Those that wait for a decision, oldest first."""
        found = [
            {
                "run": {"name": name, "uid": uid},
                "task": node["spec"]["task"],
                "since": status.get("startedAt"),
            }
            | status["approval"]
            for name, uid, node in self._index.unfinished_nodes()
            if "approval" in (status := node.get("status") or {}) and "decision" not in node["spec"]
        ]
        return sorted(found, key=lambda each: each["since"] or "")
