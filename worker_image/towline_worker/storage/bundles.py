"""Unpacks code bundles, once each."""

import asyncio
import io
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from towline.data import encoded
from towline.protocol import limits, wire
from towline_worker.runner.directories import remove_directory
from towline_worker.storage.cache import Cache
from towline_worker.storage.store import OnStall, TransferRejected

_FILES = 100_000


class BadBundle(Exception):
    pass


class Bundles:
    def __init__(self, directory: Path, cache: Cache) -> None:
        self._directory = directory
        self._cache = cache
        self._unpacked: dict[str, Path] = {}  # by the id of the code
        self._locks: dict[str, asyncio.Lock] = {}

    async def directory(self, dispatch: str, code: wire.Code, on_stall: OnStall) -> str | None:
        """The directory of the unpacked bundle, or None if the code has no bundle. Raises `BadBundle`."""
        if code.bundle is None and code.bundle_data is None:
            return None
        async with self._locks.setdefault(code.id, asyncio.Lock()):
            if code.id not in self._unpacked:
                self._unpacked[code.id] = await self._unpack(dispatch, code, on_stall)
        return str(self._unpacked[code.id])

    def find(self, code: wire.Code) -> Path | None:
        """As `directory`, if the bundle is unpacked already."""
        return self._unpacked.get(code.id)

    def keep_only(self, code_ids: Collection[str]) -> None:
        for code_id in [each for each in self._locks if each not in code_ids]:
            del self._locks[code_id]
            if path := self._unpacked.pop(code_id, None):
                asyncio.get_running_loop().run_in_executor(None, remove_directory, path)

    async def _unpack(self, dispatch: str, code: wire.Code, on_stall: OnStall) -> Path:
        target = self._directory / os.urandom(6).hex()
        pins: set[str] = set()
        try:
            archive: Path | io.BytesIO
            if code.bundle_data is None:
                archive = await self._cache.fetch(dispatch, code.bundle or "", pins, on_stall)
            elif code.bundle in (None, encoded.digest_of(code.bundle_data)):
                archive = io.BytesIO(code.bundle_data)
            else:
                raise ValueError("its content does not match its digest")
            await asyncio.to_thread(extract, archive, target)
        except (
            TransferRejected,
            OSError,
            ValueError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            await asyncio.to_thread(remove_directory, target)
            raise BadBundle(f"the code bundle cannot be unpacked: {error}") from error
        finally:
            self._cache.release(pins)
        return target


def extract(archive: Path | io.BytesIO, target: Path) -> None:
    target.mkdir(parents=True)
    with zipfile.ZipFile(archive) as bundle:
        members = bundle.infolist()
        # zipfile never reads more of a member than its stated size.
        if len(members) > _FILES or sum(member.file_size for member in members) > limits.UNPACKED_BYTES:
            raise ValueError(
                f"it holds more than the limit of {limits.UNPACKED_BYTES // limits.MIB} MiB "
                f"or {_FILES:,} files; leave data out of it"
            )
        for member in members:
            name = PurePosixPath(member.filename)
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{member.filename!r} would lie outside it")
            path = target / name
            (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            if not member.is_dir():
                with bundle.open(member) as source, path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                if member.external_attr >> 16 & stat.S_IXUSR:
                    path.chmod(0o755)
