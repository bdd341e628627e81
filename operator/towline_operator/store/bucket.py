"""A store in S3, Google Cloud Storage or Azure Blob Storage. Workers use signed URLs, and no credentials."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Literal

import obstore
from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from towline.protocol.limits import MIB
from towline.store import s3_errors
from towline_operator.store.base import NoSuchObject, StoreError, StoreFull

_KINDS: dict[str, type[S3Store | GCSStore | AzureStore]] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
_SIGNED_FOR = timedelta(minutes=15)  # a transfer need only begin within this
_PARTS_IN_FLIGHT = 2  # bounds the memory of an upload that passes through the operator


@contextmanager
def _translated(wanted: str | None = None) -> Iterator[None]:
    """`wanted` is the key of an object that may be absent."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        refusal, first_line = s3_errors.parse(str(error)), str(error).partition("\n")[0]
        if wanted and isinstance(error, FileNotFoundError) and not (refusal and refusal.is_transient):
            raise NoSuchObject(wanted) from None
        if refusal and refusal.is_full:
            raise StoreFull(s3_errors.BUCKET_FULL) from error
        if not refusal and "error sending request" in first_line:
            raise StoreError(
                "the store's bucket cannot be reached; check its endpoint and its server"
            ) from error
        raise StoreError(f"the store's bucket cannot be used: {refusal or first_line}") from error


class BucketStore:
    def __init__(self, url: str) -> None:
        """The endpoint, region and credentials come from the `AWS_*`, `GOOGLE_*` or `AZURE_*` variables."""
        kind = _KINDS[url.partition("://")[0]]
        self.put_headers = {"x-ms-blob-type": "BlockBlob"} if kind is AzureStore else {}
        self._bucket = kind.from_url(
            url,
            # Only an endpoint that the administrator wrote with http:// is reached without TLS.
            client_options={"allow_http": True, "timeout": timedelta(hours=1), "connect_timeout": "10s"},
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=30)},
        )

    async def put(self, key: str, data: bytes | AsyncIterator[bytes]) -> None:
        raised: list[Exception] = []

        async def pieces(source: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            try:
                async for piece in source:
                    yield piece
            except Exception as error:
                raised.append(error)  # obstore would wrap it
                raise

        body = data if isinstance(data, bytes) else pieces(data)
        try:
            with _translated():
                await self._bucket.put_async(key, body, max_concurrency=_PARTS_IN_FLIGHT)
        except Exception as error:
            raise raised[0] if raised else error from None

    async def size(self, key: str) -> int | None:
        with _translated(), suppress(FileNotFoundError):
            return (await self._bucket.head_async(key))["size"]
        return None

    async def read(self, key: str) -> AsyncGenerator[bytes, None]:
        with _translated(wanted=key):
            found = await self._bucket.get_async(key)
            async for piece in found.stream(min_chunk_size=MIB):
                yield bytes(piece)

    async def names(self, prefix: str) -> list[str]:
        with _translated():
            pages = self._bucket.list(prefix, chunk_size=1000)
            return sorted([each["path"].removeprefix(prefix) async for page in pages for each in page])

    async def total_size(self, prefix: str) -> int:
        with _translated():
            pages = self._bucket.list(prefix, chunk_size=1000)
            return sum([sum(each["size"] for each in page) async for page in pages])

    async def folders(self, prefix: str) -> list[str]:
        with _translated():
            found = await self._bucket.list_with_delimiter_async(prefix)
        return [folder.rstrip("/").rpartition("/")[2] for folder in found["common_prefixes"]]

    async def copy(self, source: str, target: str) -> None:
        with _translated(wanted=source):
            await self._bucket.copy_async(source, target)

    async def delete(self, prefix: str) -> None:
        if keys := [prefix + name for name in await self.names(prefix)]:
            with _translated():
                await self._bucket.delete_async(keys)

    async def remove(self, key: str) -> None:
        with _translated(), suppress(FileNotFoundError):
            await self._bucket.delete_async(key)

    async def direct_url(self, key: str, method: Literal["GET", "PUT"]) -> str | None:
        with _translated():
            return await obstore.sign_async(self._bucket, method, key, _SIGNED_FOR)
