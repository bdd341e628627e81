"""Runs on a cluster. Everything, logs and values too, goes through the API server."""

import hashlib
import re
import secrets
import time
import uuid
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from urllib3 import BaseHTTPResponse

from towline.client import watching
from towline.client.api import Api, Conflict, Expired
from towline.client.backend import NAME_TAKEN, NO_OPERATOR, Json, Snapshot
from towline.client.cluster_resources import MERGE, NAME, OPERATOR_SECONDS, WRITE, ClusterResources
from towline.client.gateway import Gateway
from towline.data import encoded
from towline.errors import DamagedData, Forbidden, NotFound, TowlineError, Unreachable
from towline.manifest.submission import Submission
from towline.protocol import limits, names
from towline.store import layout
from towline.store.cache import Summary

OUTAGE_SECONDS = 600.0  # how long a watch keeps retrying an API server that does not answer

_VERIFIED_BYTES = 16 * limits.MIB
_PARENTS_PER_QUERY = 50
_REPEAT_SECONDS = 1.0
_WATCH_SECONDS = 60  # less than the timeout of a read
_SUBMISSION = f"{names.GROUP}/submission"
_PROXY_PATH = re.compile(r"/api/v1/namespaces/[-a-z0-9]+/(services|pods)/[-a-z0-9.:]+/proxy")


class _ArrivedDamaged(DamagedData, Unreachable):
    """The client cannot tell whether the store or the connection is at fault."""


class ClusterBackend:
    is_local = False

    def __init__(
        self, namespace: str | None = None, context: str | None = None, *, api: Api | None = None
    ) -> None:
        self._api = api or Api(context)
        self.namespace = namespace or self._api.credentials.namespace
        if not NAME.fullmatch(self.namespace):
            raise TowlineError(f"{self.namespace!r} cannot be the name of a namespace")
        self._root = f"/apis/{names.API_VERSION}/namespaces/{self.namespace}"
        self._dispatches = f"{self._root}/dispatches"
        self._nodes = f"{self._root}/dispatchnodes"
        self._gateways: dict[str, Gateway] = {}  # by the path of their proxy
        self.resources = ClusterResources(self._api, self.namespace, self._upload)

    @property
    def api(self) -> Api:
        return self._api

    def create(self, submission: Submission) -> Snapshot:
        if submission.must_be_new:  # before its pools and templates change anything
            with suppress(NotFound):
                raise TowlineError(NAME_TAKEN.format(self.find(submission.new_name()).name))
        for pool in submission.pools:
            self.resources.apply(pool | {"kind": "WorkerPool"}, {})
        for each in submission.templates:
            self.resources.apply(each.dispatch | {"spec": each.portable_spec()}, each.uploads)
        created = self._create_dispatch(submission)
        try:
            if submission.uploads:
                created = self._upload(created, submission.uploads)
            for task, fields in submission.nodes.items():
                self.add_node(created, task, fields)
        except BaseException:
            with suppress(TowlineError):
                self.delete(created)  # without its uploads and Nodes, it would never end
            raise
        return created

    def _create_dispatch(self, submission: Submission) -> Snapshot:
        # The client chooses the name, in place of generateName, so that a request sent twice starts one run.
        token = str(uuid.uuid4())
        metadata = submission.sendable_metadata()
        metadata["annotations"] = metadata.get("annotations", {}) | {_SUBMISSION: token}
        body: Json = {"apiVersion": names.API_VERSION, "kind": "Dispatch", "metadata": metadata}
        body["spec"] = submission.sendable_spec()
        while True:
            metadata["name"] = submission.new_name()
            try:
                with self.resources.explaining_not_found("Dispatch"):
                    return Snapshot.of(self._api.call("POST", self._dispatches, params=WRITE, json=body))
            except Conflict:
                found = self.find(metadata["name"])
                if found.metadata.get("annotations", {}).get(_SUBMISSION) == token:
                    return found
                if submission.must_be_new:
                    raise TowlineError(NAME_TAKEN.format(found.name)) from None
                if submission.keeps_name:
                    return found

    def _wait_for_operator(self, dispatch: Snapshot) -> Snapshot:
        deadline = time.monotonic() + OPERATOR_SECONDS
        with closing(self.watch(dispatch)) as snapshots:
            while not dispatch.status.access and not dispatch.status.phase.terminal:
                if time.monotonic() > deadline:
                    raise Unreachable(
                        f"{dispatch.name} was withdrawn after {OPERATOR_SECONDS:g} s: {NO_OPERATOR}"
                    )
                dispatch = next(snapshots)
        return dispatch

    def _upload(self, dispatch: Snapshot, uploads: Mapping[str, Path]) -> Snapshot:
        dispatch = self._wait_for_operator(dispatch)
        for digest, path in uploads.items() if not dispatch.status.phase.terminal else ():
            with self._data_request(
                dispatch, "PUT", f"/data/{layout.object_name(digest)}", file=path
            ) as response:
                response.read()  # reading it lets the connection be reused
        return dispatch

    def _get(self, name: str) -> Json:
        with suppress(NotFound):
            if NAME.fullmatch(name):
                return dict(self._api.call("GET", f"{self._dispatches}/{name}"))
        raise NotFound(f"there is no run named {name!r} in the namespace {self.namespace!r}")

    def find(self, name: str) -> Snapshot:
        return Snapshot.of(self._get(name))

    def dispatches(self, label_selector: str = "") -> list[Snapshot]:
        query = {"labelSelector": label_selector} if label_selector else {}
        with self.resources.explaining_not_found("Dispatch"):
            found = [Snapshot.of(each) for each in self._api.pages(self._dispatches, **query)]
        # Creation times are whole seconds, so the start time breaks ties.
        return sorted(
            found, key=lambda d: (d.metadata["creationTimestamp"], d.status.started_at or float("inf"))
        )

    def watch(self, dispatch: Snapshot) -> Generator[Snapshot, None, None]:
        last_contact, latest = None, dispatch
        while True:
            try:
                for latest in self._changes(dispatch):
                    last_contact = time.monotonic()
                    yield latest
            except Expired:
                time.sleep(0.1)
            except Unreachable as error:
                if last_contact is None or time.monotonic() - last_contact > OUTAGE_SECONDS:
                    raise
                stale = latest.status.model_copy(update={"message": f"{error}; trying again"})
                yield Snapshot(latest.metadata, stale)
                time.sleep(1)

    def _changes(self, dispatch: Snapshot) -> Iterator[Snapshot]:
        """List, then watch. The latest state is repeated each second, so that the caller gets control."""
        query = {"fieldSelector": f"metadata.name={dispatch.name}"}
        listed = self._api.call("GET", self._dispatches, params=query)
        if [each["metadata"]["uid"] for each in listed["items"]] != [dispatch.uid]:
            raise NotFound(f"{dispatch.name} was deleted")
        dispatch = Snapshot.of(listed["items"][0])
        query |= {"watch": "true", "timeoutSeconds": str(_WATCH_SECONDS), "allowWatchBookmarks": "true"}
        query["resourceVersion"] = listed["metadata"]["resourceVersion"]
        while True:
            yield dispatch
            request = self._api.stream("GET", self._dispatches, params=dict(query))
            with closing(watching.events(request, _REPEAT_SECONDS)) as events:
                for event in events:
                    if event is None:
                        yield dispatch
                        continue
                    if event["type"] in ("ERROR", "DELETED"):
                        raise Expired(event["type"])  # the caller lists again, which shows whether it exists
                    query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        yield (dispatch := Snapshot.of(event["object"]))

    def spec(self, dispatch: Snapshot) -> Json:
        found = self._get(dispatch.name)
        if found["metadata"]["uid"] != dispatch.uid:
            raise NotFound(f"{dispatch.name} was deleted")
        return dict(found["spec"])

    def children(self, parents: list[Snapshot]) -> list[Snapshot]:
        found: list[Snapshot] = []
        for start in range(0, len(parents), _PARENTS_PER_QUERY):
            uids = ",".join(each.uid for each in parents[start : start + _PARENTS_PER_QUERY])
            selector = f"{names.PARENT_UID_LABEL} in ({uids})"
            found += map(Snapshot.of, self._api.pages(self._dispatches, labelSelector=selector))
        return found

    def pools(self, dispatch: Snapshot) -> list[Json]:
        return []

    def worker_pools(self) -> list[Json]:
        return self.resources.all("WorkerPool")

    def nodes(self, dispatch: Snapshot, applied: bool) -> list[Json]:
        # Users' Nodes are listed first, so that one which the operator adopts between the requests is not
        # missed.
        unadopted = f"!{names.DISPATCH_UID_LABEL},{names.FINISHED_LABEL}!=true"
        found = [
            node
            for node in (self._api.pages(self._nodes, labelSelector=unadopted) if applied else ())
            if node["spec"]["dispatch"] == dispatch.name
        ]
        found += self._api.pages(self._nodes, labelSelector=f"{names.DISPATCH_UID_LABEL}={dispatch.uid}")
        return list({node["spec"]["task"]: node for node in found}.values())

    def patch(self, dispatch: Snapshot, fields: Json) -> None:
        patch = {"metadata": {"uid": dispatch.uid}, "spec": fields}
        self._api.call(
            "PATCH", f"{self._dispatches}/{dispatch.name}", params=WRITE, json=patch, headers=MERGE
        )

    def has_node(self, dispatch: Snapshot, task: str) -> bool:
        with suppress(NotFound):
            self._api.call("GET", f"{self._nodes}/{names.node_name(dispatch.name, dispatch.uid, task)}")
            return True
        return False

    def add_node(self, dispatch: Snapshot, task: str, fields: Json) -> None:
        try:
            self._create_node(dispatch, task, fields)
        except Conflict:  # this may be our own request, sent twice
            path = f"{self._nodes}/{names.node_name(dispatch.name, dispatch.uid, task)}"
            if self._api.call("GET", path)["spec"].get("definition") != fields["definition"]:
                raise Conflict(
                    f"{dispatch.name} has another task named {task!r}; choose a new name"
                ) from None

    def edit_node(self, dispatch: Snapshot, task: str, fields: Json, name: str | None) -> None:
        if name is None:
            with suppress(Conflict):  # the operator has written it meanwhile
                return self._create_node(dispatch, task, fields)
        path = f"{self._nodes}/{name or names.node_name(dispatch.name, dispatch.uid, task)}"
        self._api.call("PATCH", path, params=WRITE, json={"spec": fields}, headers=MERGE)

    def user(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        answer = self._api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", json=review)
        return str(answer["status"]["userInfo"]["username"])

    def decide(self, dispatch: Snapshot, node: Json, decision: Json) -> None:
        # A merge patch would drop the nulls inside a value.
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": node["metadata"]["uid"]},
            {"op": "add", "path": "/spec/decision", "value": decision},
        ]
        path, headers = (
            f"{self._nodes}/{node['metadata']['name']}",
            {"Content-Type": "application/json-patch+json"},
        )
        self._api.call("PATCH", path, params=WRITE, json=patch, headers=headers)

    def _create_node(self, dispatch: Snapshot, task: str, fields: Json) -> None:
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": "Dispatch",
            "name": dispatch.name,
            "uid": dispatch.uid,
        }
        metadata = {"name": names.node_name(dispatch.name, dispatch.uid, task), "ownerReferences": [owner]}
        spec = fields | {"dispatch": dispatch.name, "task": task}
        body = {"apiVersion": names.API_VERSION, "kind": "Node", "metadata": metadata, "spec": spec}
        self._api.call("POST", self._nodes, params=WRITE, json=body)

    def is_stopping(self, dispatch: Snapshot) -> bool:
        return bool(self.spec(dispatch).get("cancel"))

    def clean_up(self, dispatch: Snapshot) -> None:
        """Do nothing, because the operator cleans up after a run."""

    def delete(self, dispatch: Snapshot) -> None:
        options = {"preconditions": {"uid": dispatch.uid}, "propagationPolicy": "Background"}
        with suppress(NotFound, Conflict):
            self._api.call("DELETE", f"{self._dispatches}/{dispatch.name}", json=options)

    def release(self, dispatch: Snapshot) -> None:
        """Do nothing, because this process starts nothing for a run on a cluster."""

    def _data_request(
        self, dispatch: Snapshot, method: str, path: str, token: str | None = None, **options: Any
    ) -> AbstractContextManager[BaseHTTPResponse]:
        if (access := dispatch.status.access) is None:
            raise NotFound(f"{dispatch.name} has no data yet: {NO_OPERATOR}")
        # Our credentials go with the request, so a status must not be able to aim it at anything else.
        route = layout.route(self.namespace, dispatch.uid)
        proxy = access.url.removesuffix(route)
        if not (access.url.endswith(route) and _PROXY_PATH.fullmatch(proxy)):
            raise Forbidden(f"status.access.url of {dispatch.name} does not lead to its data: {access.url!r}")
        if proxy not in self._gateways:
            self._gateways[proxy] = Gateway(self._api, proxy)
        headers = {layout.KEY_HEADER: access.key} | ({layout.TOKEN_HEADER: token} if token else {})
        return self._gateways[proxy].stream(method, route + path, headers=headers, **options)

    def fetch(self, dispatch: Snapshot, digest: str, directory: Path) -> Path:
        if not layout.is_name(name := layout.object_name(digest)):
            raise NotFound(f"{digest!r} is not the digest of an object")
        if (target := directory / digest).exists():
            return target
        checksum, draft = hashlib.sha256(), directory / "draft"
        with self._data_request(dispatch, "GET", f"/data/{name}") as response, draft.open("wb") as file:
            for chunk in response.stream(limits.MIB):
                checksum.update(chunk)
                file.write(chunk)
        if checksum.hexdigest() != digest:
            raise _ArrivedDamaged(f"the object {digest} of {dispatch.name} arrived damaged; try again")
        return draft.replace(target)

    def upload(self, dispatch: Snapshot, uploads: Mapping[str, Path], token: str) -> None:
        for digest, path in uploads.items():
            route = f"/data/{layout.object_name(digest)}"
            with self._data_request(dispatch, "PUT", route, token, file=path) as response:
                response.read()

    def post(self, dispatch: Snapshot, route: str, body: bytes, token: str) -> bytes:
        with self._data_request(dispatch, "POST", route, token, body=body) as response:
            return response.read()

    def is_intact(self, dispatch: Snapshot, digest: str) -> bool:
        """A large object need only be there, since downloading it could take longer than the run."""
        try:
            with self._data_request(dispatch, "GET", f"/data/{layout.object_name(digest)}") as response:
                data = response.read(_VERIFIED_BYTES + 1)
        except NotFound:
            return False
        return len(data) > _VERIFIED_BYTES or hashlib.sha256(data).hexdigest() == digest

    def stored_bytes(self, dispatch: Snapshot) -> int:
        if dispatch.status.access is None:
            return 0
        with self._data_request(dispatch, "GET", "/size") as response:
            return int(response.json()["bytes"])

    def log_names(self, dispatch: Snapshot, prefix: str) -> list[str]:
        if dispatch.status.access is None:
            return []
        with self._data_request(dispatch, "GET", "/data", params={"prefix": prefix}) as response:
            return list(response.json())

    def log_lines(self, dispatch: Snapshot, names: list[str]) -> Iterator[bytes]:
        with self._data_request(dispatch, "POST", "/logs", json=names) as response:
            yield from _lines(response)

    @contextmanager
    def _temporary_dispatch(self) -> Iterator[tuple[Snapshot, str]]:
        """An empty Dispatch, and a secret that only its creator knows.

        The API server's proxy does not say who is calling, so this is how a client shows the operator that it
        may create Dispatches in the namespace. Whoever may do that can write to its cache in any case.
        """
        token = secrets.token_hex(32)
        spec: Json = {"open": True, "cacheToken": encoded.digest_of(token.encode())}
        spec |= {"timeout": "10m", "ttlAfterFinished": "0s"}  # in case this process is killed
        dispatch = self._create_dispatch(Submission({"metadata": {"name": "towline-cache"}, "spec": spec}))
        try:
            yield self._wait_for_operator(dispatch), token
        finally:
            self.delete(dispatch)

    def cache_entries(self) -> list[Summary]:
        def listed(dispatch: Snapshot) -> list[Summary]:
            with self._data_request(dispatch, "GET", "/cache") as response:
                return [Summary.model_validate(each) for each in response.json()]

        if readable := [each for each in self.dispatches() if each.status.access]:
            with suppress(NotFound):  # it was deleted just now
                return listed(readable[-1])
        with self._temporary_dispatch() as (dispatch, _):
            return listed(dispatch)

    def clear_cache(self, task: str | None) -> int:
        with (
            self._temporary_dispatch() as (dispatch, token),
            self._data_request(
                dispatch, "POST", "/cache/clear", json={"token": token, "task": task}
            ) as response,
        ):
            return int(response.json()["removed"])

    def explain(self, dispatch: Snapshot, task: str) -> Json:
        with self._data_request(dispatch, "GET", "/explain", params={"task": task}) as response:
            return dict(response.json())


def _lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    return filter(None, (line.rstrip(b"\r\n") for line in response))
