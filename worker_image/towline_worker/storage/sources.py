"""Copies of what is at users' URLs. Each version is downloaded once, and then stays in the worker's cache."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import aiohttp
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from towline.data import encoded
from towline.protocol import limits, urls
from towline_worker.runner.directories import remove_directory
from towline_worker.storage import https
from towline_worker.storage.cache import Cache
from towline_worker.storage.store import StoreUnavailable, TransferRejected

T = TypeVar("T")

_TRIES = 5


class Copy(NamedTuple):
    path: Path
    version: str


async def retry_briefly(transfer: Callable[[], Awaitable[T]]) -> T:
    """A user's URL may be wrong for good, so unlike the store it is not waited for.

    Raises `TransferRejected`.
    """
    try:
        return await AsyncRetrying(
            retry=retry_if_exception_type(StoreUnavailable),
            wait=wait_random_exponential(0.5, min=0.1),
            stop=stop_after_attempt(_TRIES),
            reraise=True,
        )(transfer)
    except StoreUnavailable as error:
        raise TransferRejected(str(error)) from None
    except OSError as error:
        raise TransferRejected(error.strerror or type(error).__name__) from None


def _name(url: str, version: str) -> str:
    return encoded.digest_of(f"{url}\n{version}".encode())


class Sources:
    """Its methods raise `TransferRejected`, with a message that leaves the URL out."""

    def __init__(self, directory: Path, cache: Cache, session: aiohttp.ClientSession) -> None:
        directory.mkdir()
        self._directory, self._cache, self._session = directory, cache, session
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._downloads: OrderedDict[str, tuple[https.Download, object]] = OrderedDict()  # with the reader

    async def version(self, url: str) -> str | None:
        """The present version, or None if it takes `fetch` to tell."""

        async def ask() -> str | None:
            if url.startswith(urls.HTTPS):
                return await https.version(self._session, url)
            from towline_worker.storage import buckets

            return (await buckets.find(url)).version

        return await retry_briefly(ask)

    async def fetch(self, url: str, reader: object, pins: set[str]) -> Copy:
        """A copy of the present version.

        If a server cannot say whether its object has changed, only calls with the same `reader` share a copy.
        """

        async def fetch_once() -> Copy:
            if url.startswith(urls.HTTPS):
                return await self._from_server(url, reader, pins)
            return await self._from_bucket(url, pins)

        return await retry_briefly(fetch_once)

    async def _from_bucket(self, url: str, pins: set[str]) -> Copy:
        from towline_worker.storage import buckets

        listing = await buckets.find(url)
        name = _name(url, version := listing.version)
        async with self._locks.setdefault(name, asyncio.Lock()):
            if not (path := self._cache.find(name, pins)):
                with self._draft() as draft:
                    await buckets.download(listing, draft)
                    path = self._cache.keep(name, draft, listing.size, pins)
        return Copy(path, version)

    async def _from_server(self, url: str, reader: object, pins: set[str]) -> Copy:
        async with self._locks.setdefault(url, asyncio.Lock()):
            held, last_reader = self._downloads.get(url, (None, None))
            path = held and self._cache.find(_name(url, held.version), pins)
            if held and path and not held.conditions and reader == last_reader:
                return Copy(path, held.version)
            with self._draft() as draft:
                found = await https.download(self._session, url, draft, held if path else None)
                name = _name(url, found.version)
                path = self._cache.find(name, pins) or self._cache.keep(
                    name, draft, draft.stat().st_size, pins
                )
            self._downloads[url] = found, reader
            self._downloads.move_to_end(url)
            if len(self._downloads) > limits.CACHED_OBJECTS:
                self._downloads.popitem(last=False)
            return Copy(path, found.version)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self._directory / os.urandom(16).hex()
        try:
            yield draft
        finally:
            asyncio.get_running_loop().run_in_executor(None, remove_directory, draft)
