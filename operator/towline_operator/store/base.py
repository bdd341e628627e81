"""What the operator needs from a store. Keys are laid out by `towline.store.layout`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import suppress
from typing import Literal, Protocol

from towline.errors import NewerFormat
from towline.store import layout

_COPIES_AT_ONCE = 8


class StoreError(Exception):
    """The store cannot be used now. The text is shown to users."""


class StoreFull(StoreError):
    pass


class NoSuchObject(Exception):
    pass


class Store(Protocol):
    put_headers: dict[str, str]  # that a PUT to a `direct_url` must have

    async def put(self, key: str, data: bytes | AsyncIterator[bytes]) -> None:
        """Returns once the object is durable. If `data` raises, nothing is stored."""

    async def size(self, key: str) -> int | None:
        """None if there is no such object."""

    def read(self, key: str) -> AsyncGenerator[bytes, None]:
        """An object's content, in chunks. Raises `NoSuchObject` when the first chunk is requested."""

    async def names(self, prefix: str) -> list[str]:
        """The keys below a prefix that ends in a slash, relative to it."""

    async def total_size(self, prefix: str) -> int:
        """The bytes of all objects below a prefix that ends in a slash."""

    async def folders(self, prefix: str) -> list[str]:
        """The components that come next after a prefix that ends in a slash."""

    async def copy(self, source: str, target: str) -> None:
        """The bytes do not pass through the operator. May raise `NoSuchObject`."""

    async def delete(self, prefix: str) -> None: ...

    async def remove(self, key: str) -> None:
        """Delete one object, if it exists."""

    async def direct_url(self, key: str, method: Literal["GET", "PUT"]) -> str | None:
        """A URL at which a worker can access an object without the operator, or None."""


async def read_whole(store: Store, key: str) -> bytes:
    return b"".join([piece async for piece in store.read(key)])


async def newer_layout(store: Store) -> str | None:
    """An error message if a later release has written the store in another layout, or None."""
    try:
        layout.check_roots(await store.folders(""))
    except NewerFormat as error:
        return str(error)
    return None


async def copy_all(store: Store, source: str, target: str, but: Iterable[str] = ()) -> None:
    """Copy the objects that `source` has and `target` lacks, except for the names in `but`."""
    missing = iter(sorted(set(await store.names(source)) - {*await store.names(target), *but}))

    async def copy_some() -> None:
        for name in missing:
            with suppress(NoSuchObject):  # the error is reported if a task needs the object
                await store.copy(source + name, target + name)

    await asyncio.gather(*(copy_some() for _ in range(_COPIES_AT_ONCE)))
