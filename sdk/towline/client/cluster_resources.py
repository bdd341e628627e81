"""The templates, schedules and pools of a namespace on a cluster."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_exponential

from towline.client.api import Api
from towline.client.backend import NO_OPERATOR, Json, Snapshot
from towline.errors import NotFound, Unreachable
from towline.protocol import names

OPERATOR_SECONDS = 60.0  # how long an upload waits for the operator to see its Dispatch or template

WRITE = {"fieldValidation": "Strict", "fieldManager": "towline"}
MERGE = {"Content-Type": "application/merge-patch+json"}
NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_APPLY = {"Content-Type": "application/apply-patch+yaml"}

Upload = Callable[[Snapshot, Mapping[str, Path]], object]


class ClusterResources:
    """Implements `Resources`."""

    def __init__(self, api: Api, namespace: str, upload: Upload) -> None:
        self._api, self._namespace, self._upload = api, namespace, upload

    def _path(self, kind: str) -> str:
        return f"/apis/{names.API_VERSION}/namespaces/{self._namespace}/{kind.lower()}s"

    @contextmanager
    def explaining_not_found(self, kind: str) -> Iterator[None]:
        """For a request that names no existing object, so that the namespace or the CRD must be missing."""
        try:
            yield
        except NotFound as error:
            if "namespaces" in str(error):
                text = f"there is no namespace {self._namespace!r}; create it, or choose another"
            elif kind in ("Dispatch", "WorkerPool"):
                text = f"Towline is not installed on {self._api.server}; install its Helm chart"
            else:
                text = f"{self._api.server} does not know {kind}s; install or upgrade Towline's Helm chart"
            raise NotFound(text) from None

    def apply(self, manifest: Json, uploads: Mapping[str, Path]) -> Json:
        kind, given = manifest["kind"], manifest["metadata"]
        metadata = {key: given[key] for key in ("name", "labels", "annotations") if key in given}
        body = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata}
        # JSON is YAML, except for the surrogate pairs that escaping to ASCII would make.
        data = json.dumps(body | {"spec": manifest.get("spec", {})}, ensure_ascii=False).encode()
        path, params = f"{self._path(kind)}/{metadata['name']}", WRITE | {"force": "true"}
        with self.explaining_not_found(kind):
            applied: Json = self._api.call("PATCH", path, params=params, body=data, headers=_APPLY)
        if uploads:
            seen = self._wait_for_operator(applied)
            self._upload(Snapshot.of(seen | {"status": {"access": seen["status"]["access"]}}), uploads)
        return applied

    def _wait_for_operator(self, applied: Json) -> Json:
        """The operator takes only the uploads of a generation that it has seen."""
        kind, name, generation = (
            applied["kind"],
            applied["metadata"]["name"],
            applied["metadata"]["generation"],
        )
        is_seen = retry_if_not_result(
            lambda found: found.get("status", {}).get("observedGeneration", 0) >= generation
        )
        polling = Retrying(
            retry=is_seen, stop=stop_after_delay(OPERATOR_SECONDS), wait=wait_exponential(0.05, max=1)
        )
        try:
            return polling(self.get, kind, name)
        except RetryError:
            raise Unreachable(f"{name} lacks its code or files, so deploy it again: {NO_OPERATOR}") from None

    def get(self, kind: str, name: str) -> Json:
        with suppress(NotFound):
            if NAME.fullmatch(name):
                return dict(self._api.call("GET", f"{self._path(kind)}/{name}"))
        raise NotFound(f"there is no {kind} named {name!r} in the namespace {self._namespace!r}")

    def all(self, kind: str) -> list[Json]:
        with self.explaining_not_found(kind):
            return list(self._api.pages(self._path(kind)))

    def patch(self, kind: str, name: str, fields: Json, annotations: Json | None = None) -> Json:
        self.get(kind, name)
        path = f"{self._path(kind)}/{name}"
        patch = {"spec": fields} | ({"metadata": {"annotations": annotations}} if annotations else {})
        return dict(self._api.call("PATCH", path, params=WRITE, json=patch, headers=MERGE))

    def delete(self, kind: str, name: str) -> None:
        self.get(kind, name)
        with suppress(NotFound):
            self._api.call("DELETE", f"{self._path(kind)}/{name}")
