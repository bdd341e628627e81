"""The default store: a directory on a volume."""

import asyncio
import errno
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from towline.data import writeback
from towline.protocol.limits import MIB
from towline.store import files
from towline_operator.store.base import NoSuchObject, StoreError, StoreFull


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise  # this comes from the request that is being stored, not from the disk
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StoreFull("the store is full; delete finished Dispatches or enlarge its volume") from error
        raise StoreError(f"the store's directory cannot be used: {error.strerror}") from error


def _append(file: IO[bytes], piece: bytes) -> None:
    file.write(piece)
    if file.tell() % writeback.STEP_BYTES < len(piece):
        writeback.start(file)


class DirectoryStore:
    def __init__(self, root: Path, *, shared: bool = False) -> None:
        """With `shared`, workers see the same directory under the same path."""
        self._root, self._shared = root, shared
        self.put_headers: dict[str, str] = {}

    async def put(self, key: str, data: bytes | AsyncIterator[bytes]) -> None:
        target = self._root / key
        with _translated():
            if isinstance(data, bytes):
                await asyncio.to_thread(files.write, target, data)
                return
            draft = await asyncio.to_thread(files.draft_for, target)
            try:
                with draft.open("wb") as file:
                    async for piece in data:
                        await asyncio.to_thread(_append, file, piece)
                await asyncio.to_thread(files.publish, draft, target)
            finally:
                draft.unlink(missing_ok=True)

    async def size(self, key: str) -> int | None:
        with _translated(), suppress(FileNotFoundError):
            return (await asyncio.to_thread((self._root / key).stat)).st_size
        return None

    async def read(self, key: str) -> AsyncGenerator[bytes, None]:
        with _translated():
            try:
                file = await asyncio.to_thread((self._root / key).open, "rb")
            except FileNotFoundError:
                raise NoSuchObject(key) from None
            with file:
                while piece := await asyncio.to_thread(file.read, MIB):
                    yield piece

    async def names(self, prefix: str) -> list[str]:
        with _translated():
            return await asyncio.to_thread(files.names_under, self._root / prefix, "")

    async def total_size(self, prefix: str) -> int:
        with _translated():
            return await asyncio.to_thread(files.bytes_under, self._root / prefix)

    async def folders(self, prefix: str) -> list[str]:
        with _translated(), suppress(FileNotFoundError):
            return await asyncio.to_thread(
                lambda: [p.name for p in (self._root / prefix).iterdir() if p.is_dir()]
            )
        return []

    async def copy(self, source: str, target: str) -> None:
        with _translated():
            try:
                await asyncio.to_thread(files.link_or_copy, self._root / source, self._root / target)
            except FileNotFoundError:
                raise NoSuchObject(source) from None

    async def delete(self, prefix: str) -> None:
        with _translated(), suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._root / prefix)

    async def remove(self, key: str) -> None:
        with _translated():
            await asyncio.to_thread((self._root / key).unlink, missing_ok=True)

    async def direct_url(self, key: str, method: Literal["GET", "PUT"]) -> str | None:
        return (self._root / key).as_uri() if self._shared else None
