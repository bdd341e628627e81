"""Moves objects between this worker and the store: through the operator, a bucket, or a local directory."""

import asyncio
import hashlib
import os
import random
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import unquote, urlsplit

import aiohttp
from yarl import URL

from towline import limits, wire
from towline.store import files, refusals
from towline_worker.settings import Settings

T = TypeVar("T")

OnStall = Callable[[str | None], None]

_CHUNK_BYTES = limits.MIB
_LANES = 8
_ERROR_BYTES = 1000
_FULL = "the store is full"
_SILENCE_SECONDS = 120.0  # a transfer that moves nothing for this long is begun again
_MAX_BACKOFF_SECONDS = 2.0
_WORTH_REPEATING = (401, 403, 408, 409, 429)  # the first two: a token or a signature may have expired


class Refused(Exception):
    """Trying again would not help."""


class Unavailable(Exception):
    """The store is full or cannot be reached, for now."""


async def persist(transfer: Callable[[], Awaitable[T]], on_stall: OnStall) -> T:
    """Repeat a transfer until it succeeds or is refused. `on_stall` hears why it waits, and then None."""
    backoff, reason = 0.05, None
    try:
        while True:
            try:
                return await transfer()
            except (Unavailable, aiohttp.ClientError, OSError) as error:
                if (latest := _explain(error)) != reason:
                    on_stall(reason := latest)
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
    finally:
        if reason:
            on_stall(None)


async def side_by_side(transfer: Callable[[str], Awaitable[None]], digests: list[str]) -> None:
    """Transfer each object, a few at a time. The first error ends them all."""
    remaining = iter(digests)

    async def lane() -> None:
        for digest in remaining:
            await transfer(digest)

    lanes = [asyncio.create_task(lane()) for _ in digests[:_LANES]]
    try:
        await asyncio.gather(*lanes)
    finally:
        for each in lanes:
            each.cancel()


def _explain(error: Exception) -> str:
    if isinstance(error, Unavailable):
        return limits.head(str(error))
    if isinstance(error, aiohttp.ClientError | ConnectionError | TimeoutError):
        # Not the error's text, which may hold a signed URL.
        return f"the store cannot be reached ({type(error).__name__})"
    return f"an object cannot be copied: {getattr(error, 'strerror', None) or type(error).__name__}"


class Store:
    """Each method tries once."""

    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings = settings
        self._session = session

    async def put(self, dispatch: str, name: str, content: Path | bytes) -> None:
        url = await self._locate(dispatch, name, "PUT")
        if url.startswith("file:"):
            if isinstance(content, bytes):
                await asyncio.to_thread(files.write, _path_of(url), content)
            else:
                await asyncio.to_thread(files.link_or_copy, content, _path_of(url))
            return
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        async with asyncio.timeout(_SILENCE_SECONDS) as silence:
            body = content if isinstance(content, bytes) else _read_chunks(content, silence)
            async with self._request("PUT", url, body, {"Content-Length": str(size)}):
                pass

    async def get(self, dispatch: str, name: str, target: Path) -> str:
        """Write the object to `target`, and return the digest of what was written."""
        url = await self._locate(dispatch, name, "GET")
        if url.startswith("file:"):
            return await asyncio.to_thread(_take_file, _path_of(url), target)
        digest = hashlib.sha256()

        def write(file: IO[bytes], chunk: bytes) -> None:
            digest.update(chunk)
            file.write(chunk)

        async with asyncio.timeout(_SILENCE_SECONDS) as silence, self._request("GET", url) as response:
            with target.open("wb") as file:
                async for chunk in response.content.iter_any():
                    await asyncio.to_thread(write, file, chunk)
                    _extend(silence)
        return digest.hexdigest()

    async def _locate(self, dispatch: str, name: str, method: str) -> str:
        url = URL(wire.LOCATE_ROUTE).with_query(dispatch=dispatch, name=name, method=method)
        async with asyncio.timeout(_SILENCE_SECONDS), self._request("GET", str(url)) as response:
            return str((await response.json(content_type=None))["url"])

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        url: str,
        body: bytes | AsyncIterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if at_operator := url.startswith("/"):
            url, headers = self._settings.url + url, self._settings.authorization() | (headers or {})
        async with self._session.request(
            method,
            URL(url, encoded=True),  # a signature covers the exact spelling
            data=body,
            headers=headers,
            ssl=self._settings.tls() if at_operator else True,
            allow_redirects=False,
            read_bufsize=_CHUNK_BYTES,
        ) as response:
            if response.status < 300:
                yield response
                return
            text = (await response.content.read(_ERROR_BYTES)).decode(errors="replace").strip()
        raise (
            _operator_error(response.status, text)
            if at_operator
            else _bucket_error(method, response.status, text)
        )


def _operator_error(status: int, text: str) -> Exception:
    if status == 507:
        return Unavailable(text if text.startswith(_FULL) else f"{_FULL}: {text}")
    kind = Unavailable if status >= 500 or status in _WORTH_REPEATING else Refused
    return kind(f"the store answers with status {status}: {text}")


def _bucket_error(method: str, status: int, text: str) -> Exception:
    refusal = refusals.refusal_in(text)
    if status == 507 or (refusal and refusal.is_full):
        return Unavailable(refusals.BUCKET_FULL)
    may_pass = (refusal and refusal.may_pass) or (method, status) == ("PUT", 404)
    kind = Unavailable if may_pass or status >= 500 or status in _WORTH_REPEATING else Refused
    return kind(f"the store's bucket answers with status {status}: {refusal or 'see its logs'}")


def _extend(silence: asyncio.Timeout) -> None:
    silence.reschedule(asyncio.get_running_loop().time() + _SILENCE_SECONDS)


async def _read_chunks(path: Path, silence: asyncio.Timeout) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            _extend(silence)
            yield chunk


def _path_of(url: str) -> Path:
    return Path(unquote(urlsplit(url).path, errors="surrogateescape"))


def _take_file(source: Path, target: Path) -> str:
    if not source.exists():
        raise Refused("the store has no such object")
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
    with target.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
