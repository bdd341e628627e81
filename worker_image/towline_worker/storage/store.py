"""Moves objects between this worker and the store: through the operator, a bucket, or a local directory."""

import asyncio
import hashlib
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from yarl import URL

from towline.protocol import limits, wire
from towline.store import files, s3_errors
from towline_worker import backoff
from towline_worker.settings import Settings

log = logging.getLogger(__name__)

OnStall = Callable[[str | None], None]

_AVOID_SECONDS = 600.0  # for which a transfer port that could not be reached is not tried again
_CHUNK_BYTES = limits.MIB
_CONCURRENT_TRANSFERS = 8
_ERROR_BYTES = 1000
_FULL = "the store is full"
_IDLE_SECONDS = 120.0  # a transfer that makes no progress for this long is restarted
_RETRYABLE_STATUSES = (401, 403, 408, 409, 429)  # 401 and 403 may mean an expired token or signature


class TransferRejected(Exception):
    """A transfer failed in a way that retrying cannot fix."""


class StoreUnavailable(Exception):
    """The store is full or cannot be reached, for now."""


_RETRY = retry_if_exception_type((StoreUnavailable, aiohttp.ClientError, OSError))
_BACKOFF = backoff.jittered(2.0)


async def retry_transfer(transfer: Callable[[], Awaitable[None]], on_stall: OnStall) -> None:
    """Retry until it succeeds or is rejected. `on_stall` is given each new reason to wait, then None."""
    reason = None

    def failed(state: RetryCallState) -> None:
        nonlocal reason
        if (latest := _explain(state.outcome.exception() if state.outcome else None)) != reason:
            on_stall(reason := latest)

    try:
        async for attempt in AsyncRetrying(retry=_RETRY, wait=_BACKOFF, before_sleep=failed):
            with attempt:
                await transfer()
    finally:
        if reason:
            on_stall(None)


async def transfer_concurrently(transfer: Callable[[str], Awaitable[None]], digests: list[str]) -> None:
    """Transfer each object, a few at a time. The first error ends them all."""
    remaining = iter(digests)

    async def transfer_remaining() -> None:
        for digest in remaining:
            await transfer(digest)

    tasks = [asyncio.create_task(transfer_remaining()) for _ in digests[:_CONCURRENT_TRANSFERS]]
    try:
        await asyncio.gather(*tasks)
    finally:
        for each in tasks:
            each.cancel()


def _explain(error: BaseException | None) -> str:
    if isinstance(error, StoreUnavailable):
        return limits.head(str(error))
    if isinstance(error, aiohttp.ClientError | ConnectionError | TimeoutError):
        # The error's text is left out, because it may contain a signed URL.
        return f"the store cannot be reached ({type(error).__name__})"
    return f"an object cannot be copied: {getattr(error, 'strerror', None) or type(error).__name__}"


class _Place(NamedTuple):
    url: str  # a route of the gateway, a signed URL or a `file:`
    headers: dict[str, str]
    is_transfer_port: bool = False  # the URL is the operator's own, and not a bucket's


class StoreClient:
    """A client of the store. Each method tries once; `retry_transfer` repeats it."""

    def __init__(
        self, settings: Settings, session: aiohttp.ClientSession, bucket_session: aiohttp.ClientSession
    ) -> None:
        self._settings = settings
        self._session, self._bucket_session = session, bucket_session
        self._avoid_transfer_port_until = 0.0

    async def put(self, dispatch: str, name: str, content: Path | bytes) -> None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        place = await self._locate(dispatch, name, "PUT", size)
        if place.url.startswith("file:"):
            if isinstance(content, bytes):
                await asyncio.to_thread(files.write, _path_of(place.url), content)
            else:
                await asyncio.to_thread(files.link_or_copy, content, _path_of(place.url))
            return
        async with asyncio.timeout(_IDLE_SECONDS) as idle_timeout:
            body = content if isinstance(content, bytes) else _read_chunks(content, idle_timeout)
            async with self._request("PUT", place, body, {"Content-Length": str(size)}):
                pass

    async def get(self, dispatch: str, name: str, target: Path) -> str | None:
        """Put the object at `target`. Returns the digest of a download; a local file is not read."""
        place = await self._locate(dispatch, name, "GET", 0)
        if place.url.startswith("file:"):
            await asyncio.to_thread(_take_file, _path_of(place.url), target)
            return None
        digest = hashlib.sha256()

        def write(file: IO[bytes], chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        async with asyncio.timeout(_IDLE_SECONDS) as idle_timeout, self._request("GET", place) as response:
            with target.open("wb") as file:
                async for chunk in response.content.iter_any():
                    await asyncio.to_thread(write, file, chunk)
                    _extend(idle_timeout)
        return digest.hexdigest()

    async def _locate(self, dispatch: str, name: str, method: str, size: int) -> _Place:
        """Ask the operator where an object is. Stating a `size` invites the URL of its transfer process."""
        url = URL(wire.LOCATE_ROUTE).with_query(dispatch=dispatch, name=name, method=method)
        if time.monotonic() >= self._avoid_transfer_port_until:
            url = url.update_query(size=size)
        async with asyncio.timeout(_IDLE_SECONDS), self._request("GET", _Place(str(url), {})) as response:
            answer = await response.json(content_type=None)
        if transfer := answer.get("transfer"):
            return _Place(transfer, {}, is_transfer_port=True)
        return _Place(answer["url"], answer.get("headers", {}) if method == "PUT" else {})

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        place: _Place,
        body: bytes | AsyncIterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url, headers = place.url, place.headers | (headers or {})
        if url.startswith("/"):
            url, headers = self._settings.url + url, self._settings.authorization() | headers
        at_operator = place.is_transfer_port or place.url.startswith("/")
        try:
            async with (self._session if at_operator else self._bucket_session).request(
                method,
                URL(url, encoded=True),  # re-encoding a signed URL would invalidate it
                data=body,
                headers=headers,
                ssl=self._settings.tls() if at_operator else True,
                server_hostname=URL(self._settings.url).host if place.is_transfer_port else None,
                allow_redirects=False,
                read_bufsize=_CHUNK_BYTES,
            ) as response:
                if response.status < 300:
                    yield response
                    return
                text = (await response.content.read(_ERROR_BYTES)).decode(errors="replace").strip()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            if place.is_transfer_port:  # a NetworkPolicy may allow only the gateway's port
                log.warning(
                    "Using the gateway for large values, since %s failed: %r", URL(url).origin(), error
                )
                self._avoid_transfer_port_until = time.monotonic() + _AVOID_SECONDS
            raise
        raise (
            _operator_error(response.status, text)
            if at_operator
            else _bucket_error(method, response.status, text)
        )


def _operator_error(status: int, text: str) -> Exception:
    if status == 507:
        return StoreUnavailable(text if text.startswith(_FULL) else f"{_FULL}: {text}")
    kind = StoreUnavailable if status >= 500 or status in _RETRYABLE_STATUSES else TransferRejected
    return kind(f"the store answers with status {status}: {text}")


def _bucket_error(method: str, status: int, text: str) -> Exception:
    refusal = s3_errors.parse(text)
    if status == 507 or (refusal and refusal.is_full):
        return StoreUnavailable(s3_errors.BUCKET_FULL)
    is_transient = (refusal and refusal.is_transient) or (method, status) == ("PUT", 404)
    kind = (
        StoreUnavailable
        if is_transient or status >= 500 or status in _RETRYABLE_STATUSES
        else TransferRejected
    )
    return kind(f"the store's bucket answers with status {status}: {refusal or 'see its logs'}")


def _extend(idle_timeout: asyncio.Timeout) -> None:
    idle_timeout.reschedule(asyncio.get_running_loop().time() + _IDLE_SECONDS)


async def _read_chunks(path: Path, idle_timeout: asyncio.Timeout) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            _extend(idle_timeout)
            yield chunk


def _path_of(url: str) -> Path:
    return Path(unquote(urlsplit(url).path, errors="surrogateescape"))


def _take_file(source: Path, target: Path) -> None:
    """Link or copy a file out of a local store."""
    if not source.exists():
        raise TransferRejected("the store has no such object")
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
