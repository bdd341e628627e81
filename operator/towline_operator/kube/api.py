"""A small asynchronous client of the API server. docs/architecture.md says why it is not the official one."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import msgspec

from towline.protocol import names
from towline.version import VERSION
from towline_operator.engine.platform import Unavailable

Object = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60.0
_THROTTLED_TRIES = 5
_LONGEST_PAUSE = 30.0
_WATCH_SECONDS = 300


@dataclass(frozen=True)
class Resource:
    prefix: str
    plural: str
    page: int = 500

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.prefix}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


DISPATCHES = Resource(f"/apis/{names.API_VERSION}", "dispatches", page=50)  # each may be a megabyte
NODES = Resource(f"/apis/{names.API_VERSION}", "dispatchnodes")
POOLS = Resource(f"/apis/{names.API_VERSION}", "workerpools")
SCHEDULES = Resource(f"/apis/{names.API_VERSION}", "dispatchschedules", page=50)
TEMPLATES = Resource(f"/apis/{names.API_VERSION}", "dispatchtemplates", page=50)
PODS = Resource("/api/v1", "pods")
HOSTS = Resource("/api/v1", "nodes")
EVENTS = Resource("/api/v1", "events")
SECRETS = Resource("/api/v1", "secrets")
LEASES = Resource("/apis/coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = Resource("/apis/authentication.k8s.io/v1", "tokenreviews")


class ApiError(Unavailable):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress an `ApiError` with one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Cluster:
    """The API server's address and CA, and the operator's service account token."""

    def __init__(self, url: str, token_file: Path, ca_file: str | None = None) -> None:
        self.url = url
        self.tls = ssl.create_default_context(cafile=ca_file)
        # Python 3.13 would refuse the authority of an older cluster, which has no key identifiers.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._token_file = token_file
        self._token = ""
        self._stale_at = 0.0

    @classmethod
    def from_inside(cls) -> Self:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return cls(url, _ACCOUNT / "token", str(_ACCOUNT / "ca.crt"))

    def token(self) -> str:
        if time.monotonic() >= self._stale_at:  # the kubelet rotates it
            self._token = self._token_file.read_text().strip()
            self._stale_at = time.monotonic() + _TOKEN_SECONDS
        return self._token

    def forget_token(self) -> None:
        self._stale_at = 0.0


class ApiClient:
    """A client with its own connection pool, so that its requests never queue behind another client's.

    Each request first awaits `fence`, which blocks while this operator may have lost its Lease.
    """

    def __init__(
        self,
        cluster: Cluster,
        connections: int,
        timeout: float = 30.0,
        fence: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._cluster = cluster
        self._fence = fence
        self._connections = asyncio.Semaphore(connections)
        self._session = aiohttp.ClientSession(
            cluster.url,
            connector=aiohttp.TCPConnector(ssl=cluster.tls, limit=connections, keepalive_timeout=60),
            timeout=aiohttp.ClientTimeout(total=timeout),
            headers={"User-Agent": f"towline/{VERSION}"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, *, metadata_only: bool = False) -> Object | None:
        """The object, or None if it does not exist."""
        with ignoring(404):
            return await self._request("GET", path, {}, _METADATA if metadata_only else _JSON)
        return None

    async def list(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **query: str
    ) -> AsyncIterator[Object]:
        """Every object that matches, from one consistent snapshot."""
        async for page in self.pages(resource, namespace, metadata_only=metadata_only, **query):
            for item in page["items"] or ():
                yield item

    async def pages(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **query: str
    ) -> AsyncIterator[Object]:
        query["limit"] = str(resource.page)
        while True:
            page = await self._request(
                "GET", resource.path(namespace), query, _METADATA_LIST if metadata_only else _JSON
            )
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    async def watch(self, resource: Resource, version: str) -> AsyncIterator[bytes]:
        """The events after a resource version, undecoded, until the API server ends the watch."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        try:
            async with self._session.get(
                resource.path(),
                params=query,
                headers={"Authorization": f"Bearer {self._cluster.token()}"},
                timeout=aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, connect=10),
                read_bufsize=2**20,  # a line may be twice as long
            ) as response:
                if response.status != 200:
                    _decode(response.status, await response.read())
                async for line in response.content:
                    yield line
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(
                f"the watch of {resource.plural} broke: {str(error) or 'no answer in time'}"
            ) from error

    async def write(
        self, method: str, path: str, body: Any, *, content_type: str = _JSON, metadata_only: bool = False
    ) -> Object:
        # Without strict validation, the API server would silently drop a misspelt field in a pod template, or
        # one that an outdated CRD lacks.
        query = {"fieldValidation": "Strict"}
        return await self._request(
            method, path, query, _METADATA if metadata_only else _JSON, body, content_type
        )

    async def try_create(self, path: str, body: Object) -> None:
        """A dry run: the request goes through admission, and nothing is stored."""
        await self._request("POST", path, {"dryRun": "All"}, _METADATA, body)

    async def delete(self, path: str, **options: Any) -> None:
        await self._request("DELETE", path, {}, _JSON, options)

    async def delete_page(self, resource: Resource, namespace: str, selector: str) -> int:
        """Delete some of the objects that match, and say how many. Deleting all at once would time out."""
        query = {"labelSelector": selector, "limit": str(resource.page)}
        return len((await self._request("DELETE", resource.path(namespace), query, _JSON)).get("items") or ())

    async def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        accept: str,
        body: Any = None,
        content_type: str = _JSON,
    ) -> Object:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        # Held while waiting for Retry-After too, so that a throttled client slows down.
        async with self._connections:
            # Not tenacity, which would add a third to the CPU time of every Node write.
            for tries_left in reversed(range(_THROTTLED_TRIES)):
                if self._fence:
                    await self._fence()
                try:
                    headers["Authorization"] = f"Bearer {self._cluster.token()}"
                    async with self._session.request(
                        method, path, params=query, data=data, headers=headers
                    ) as response:
                        answer = await response.read()
                except (aiohttp.ClientError, OSError) as error:
                    cause = str(error) or "no answer in time"
                    raise Unavailable(f"the API server cannot be reached: {cause}") from error
                if response.status != 429 or not tries_left:
                    break
                await asyncio.sleep(_pause(response.headers.get("Retry-After", "")))
        if response.status == 401:
            self._cluster.forget_token()
        return _decode(response.status, answer)


def _pause(retry_after: str) -> float:
    return min(float(retry_after), _LONGEST_PAUSE) if retry_after.isdecimal() else 1.0


def _decode(status: int, answer: bytes) -> Object:
    try:
        decoded = msgspec.json.decode(answer, type=Object)
    except msgspec.DecodeError:
        text = answer[:200].decode(errors="replace")
        hint = " (are the CRDs installed?)" if status == 404 else ""
        raise ApiError(status, f"the API server answered {status}: {text.strip()}{hint}") from None
    if status >= 300:
        raise ApiError(status, decoded.get("message") or f"the API server answered {status}")
    return decoded


def owner_reference(kind: str, name: str, uid: str) -> Object:
    return {"apiVersion": names.API_VERSION, "kind": kind, "name": name, "uid": uid, "controller": True}
