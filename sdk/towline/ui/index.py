"""The runs of a namespace, for a page that asks for them every few seconds."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from towline.client.backend import Backend, Json, Snapshot
from towline.client.cluster import ClusterBackend
from towline.client.local import LocalBackend
from towline.errors import TowlineError
from towline.protocol import names

_IDLE_SECONDS = 300  # a watch ends when nobody has asked for this long
_WATCH_SECONDS = 60
_PAGE = 1000
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class UnfinishedNode(NamedTuple):
    dispatch: str
    dispatch_uid: str
    node: Json


class Index(Protocol):
    def runs(self) -> list[Snapshot]:
        """All of them, with child runs, oldest first. They may lack their results and tracebacks."""

    def retries_of(self, run: Snapshot) -> list[Snapshot]:
        """The runs whose `retryOf` is this name."""

    def unfinished_nodes(self) -> Iterator[UnfinishedNode]: ...


def index_of(backend: Backend) -> Index:
    if isinstance(backend, ClusterBackend):
        return ClusterIndex(backend)
    assert isinstance(backend, LocalBackend)
    return LocalIndex(backend)


class LocalIndex:
    def __init__(self, backend: LocalBackend) -> None:
        self._backend = backend

    def runs(self) -> list[Snapshot]:
        return self._backend.dispatches()

    def retries_of(self, run: Snapshot) -> list[Snapshot]:
        return self._backend.retries_of(run)

    def unfinished_nodes(self) -> Iterator[UnfinishedNode]:
        for run in (each for each in self.runs() if not each.status.phase.terminal):
            for node in self._backend.nodes(run, applied=False):
                if "finishedAt" not in node.get("status", ()):
                    yield UnfinishedNode(run.name, run.uid, node)


class _Entry(NamedTuple):
    run: Snapshot
    retry_of: str | None

    @classmethod
    def of(cls, dispatch: Json) -> "_Entry":
        dispatch["metadata"].get("annotations", {}).pop(_LAST_APPLIED, None)
        status = dispatch.get("status") or {}
        for field in ("result", "conditions"):
            status.pop(field, None)
        for field in ("traceback", "exception"):
            status.get("error", {}).pop(field, None)
        return cls(Snapshot.of(dispatch), dispatch["spec"].get("retryOf"))


class ClusterIndex:
    """Lists the Dispatches once, and then watches them: the API server can neither sort nor search them."""

    def __init__(self, backend: ClusterBackend) -> None:
        self._backend, self._api = backend, backend.api
        self._root = f"/apis/{names.API_VERSION}/namespaces/{backend.namespace}"
        self._entries: dict[str, _Entry] = {}  # by UID
        self._watcher: threading.Thread | None = None
        self._lock, self._asked_at = threading.Lock(), 0.0

    def runs(self) -> list[Snapshot]:
        return [each.run for each in self._current()]

    def retries_of(self, run: Snapshot) -> list[Snapshot]:
        return [each.run for each in self._current() if each.retry_of == run.name]

    def unfinished_nodes(self) -> Iterator[UnfinishedNode]:
        selector = f"{names.DISPATCH_UID_LABEL},{names.FINISHED_LABEL}!=true"
        with self._backend.resources.explaining_not_found("Dispatch"):
            for node in self._api.pages(f"{self._root}/dispatchnodes", labelSelector=selector):
                uid = node["metadata"]["labels"][names.DISPATCH_UID_LABEL]
                yield UnfinishedNode(node["spec"]["dispatch"], uid, node)

    def _current(self) -> list[_Entry]:
        with self._lock, self._backend.resources.explaining_not_found("Dispatch"):
            self._asked_at = time.monotonic()
            if self._watcher and self._watcher.is_alive():
                # A watch outlives the token and the role that began it, so the API server is asked anew.
                self._api.call("GET", f"{self._root}/dispatches", params={"limit": "1"})
            else:
                self._watcher = threading.Thread(target=self._watch, args=[self._list()], daemon=True)
                self._watcher.start()
            entries = self._entries.copy()
        return sorted(entries.values(), key=lambda each: each.run.creation_order)

    def _list(self) -> str:
        """Returns the resourceVersion from which to watch."""
        entries, query = dict[str, _Entry](), {"limit": str(_PAGE)}
        while True:
            page = self._api.call("GET", f"{self._root}/dispatches", params=query)
            entries |= {each["metadata"]["uid"]: _Entry.of(each) for each in page["items"]}
            if not (token := page["metadata"].get("continue")):
                self._entries = entries
                return str(page["metadata"]["resourceVersion"])
            query["continue"] = token

    def _watch(self, version: str) -> None:
        """After any error this just ends, and the next request lists again."""
        query = {"watch": "true", "timeoutSeconds": str(_WATCH_SECONDS), "allowWatchBookmarks": "true"}
        with suppress(TowlineError):
            while time.monotonic() - self._asked_at < _IDLE_SECONDS:
                params = query | {"resourceVersion": version}
                with self._api.stream("GET", f"{self._root}/dispatches", params=params) as response:
                    for event in map(json.loads, filter(bytes.strip, response)):
                        if event["type"] == "ERROR":
                            return
                        metadata = event["object"]["metadata"]
                        version = metadata["resourceVersion"]
                        if event["type"] == "DELETED":
                            self._entries.pop(metadata["uid"], None)
                        elif event["type"] != "BOOKMARK":
                            self._entries[metadata["uid"]] = _Entry.of(event["object"])
