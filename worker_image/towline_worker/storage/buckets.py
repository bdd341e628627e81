"""Reads and writes users' buckets, with the credentials in the worker's environment.

It is imported when a task first needs it, since most workers never do.
"""

import asyncio
import functools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from obstore.exceptions import BaseError, GenericError
from obstore.store import AzureStore, GCSStore, S3Store

from towline.data import encoded
from towline.protocol import limits, urls
from towline.store import s3_errors
from towline_worker.storage.store import StoreUnavailable, TransferRejected, transfer_concurrently

if TYPE_CHECKING:
    from obstore import ObjectMeta

_KINDS: dict[str, type[S3Store | GCSStore | AzureStore]] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_CHANGED = "it keeps changing while it is fetched"
_MOST_OBJECTS = 1_000_000
_PARTS_IN_FLIGHT = 2  # bounds the memory of an upload


@dataclass(frozen=True, slots=True)
class Listing:
    """What is at a URL."""

    url: str
    bucket: str
    prefix: str | None  # None for a single object
    objects: dict[str, tuple[int, str]]  # the size and version of each, by key

    @property
    def version(self) -> str:
        return encoded.digest_of(json.dumps(self.objects, sort_keys=True).encode())

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.objects.values())


@functools.lru_cache(maxsize=64)
def _open(bucket: str) -> S3Store | GCSStore | AzureStore:
    return _KINDS[bucket.partition("://")[0]].from_url(
        bucket,
        # Only an endpoint that the pool gives with http:// is reached without TLS.
        client_options={
            "allow_http": True,
            "connect_timeout": "10s",
            "read_timeout": "120s",
            "timeout": timedelta(days=1),
        },
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=30)},
    )


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (BaseError, ValueError) as error:
        text = str(error)
        # The message may quote a request, whose query may hold a token.
        why = str(s3_errors.parse(text) or re.sub(r"\?\S*", "", text.partition("\n")[0]))
        is_refusal = re.search(r"status code: 4(?!08|29)", text) or not isinstance(error, GenericError)
        raise (TransferRejected if is_refusal else StoreUnavailable)(why) from None


def _version(meta: "ObjectMeta") -> str:
    return meta["e_tag"] or meta["last_modified"].isoformat()


async def find(url: str) -> Listing:
    """The object at a URL, or else the objects below it."""
    bucket, key = urls.in_bucket(url)
    prefix, objects = key.removesuffix("/"), dict[str, tuple[int, str]]()
    with _translated(), suppress(FileNotFoundError):
        if key and key == prefix:
            with suppress(FileNotFoundError):
                meta = await _open(bucket).head_async(key)
                return Listing(url, bucket, None, {key: (meta["size"], _version(meta))})
        async for page in _open(bucket).list(prefix or None, chunk_size=1000):
            objects |= {each["path"]: (each["size"], _version(each)) for each in page}
            if len(objects) > _MOST_OBJECTS:
                raise TransferRejected(f"it holds over {_MOST_OBJECTS:,} objects, which is the limit")
    if not objects:
        raise TransferRejected("there is no such object, and none below it")
    # Some tools mark a folder with an empty object of its name.
    folders = {prefix, *(str(folder) for each in objects for folder in PurePosixPath(each).parents)}
    files = {name: each for name, each in objects.items() if each[0] or name not in folders}
    return Listing(url, bucket, prefix, files)


async def download(listing: Listing, target: Path) -> None:
    """Make `target` a file or a directory with exactly the versions that were listed."""

    async def download_one(key: str) -> None:
        path = target if listing.prefix is None else target / PurePosixPath(key).relative_to(listing.prefix)
        if ".." in PurePosixPath(key).parts or key.startswith("/"):
            raise TransferRejected(f"the key {key!r} cannot be the name of a file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            if not listing.objects[key][0]:
                return
            try:
                found = await _open(listing.bucket).get_async(key)
            except FileNotFoundError:
                raise StoreUnavailable(_CHANGED) from None
            async for piece in found.stream(min_chunk_size=limits.MIB):
                await asyncio.to_thread(file.write, piece)

    if listing.prefix is not None:
        target.mkdir()
    with _translated():
        await transfer_concurrently(download_one, list(listing.objects))
    if await find(listing.url) != listing:
        raise StoreUnavailable(_CHANGED)


async def upload(source: Path, bucket: str, key: str) -> None:
    """The object appears whole, or not at all."""
    with _translated():
        try:
            await _open(bucket).put_async(key, source, max_concurrency=_PARTS_IN_FLIGHT)
        except FileNotFoundError:
            raise TransferRejected("there is no such bucket") from None
