"""Copies a file or a directory to a user's bucket, or to a path of this machine."""

import asyncio
import os
import shutil
from functools import partial
from pathlib import Path

from towline.protocol import urls
from towline.store import files
from towline_worker.storage.sources import retry_briefly
from towline_worker.storage.store import TransferRejected, transfer_concurrently


async def publish(source: Path, url: str, *, executable: bool = False) -> None:
    """Each file appears whole, and no other is removed. Raises `TransferRejected` and `OSError`."""

    async def copy(name: str) -> None:
        file, target = source / name, f"{url.removesuffix('/')}/{name}" if name else url
        if url.startswith(urls.FILE):
            await _to_path(file, Path(urls.local_path(target)), executable)
        else:
            await retry_briefly(partial(_to_bucket, file, url, name))

    await transfer_concurrently(copy, await asyncio.to_thread(_files_in, source) if source.is_dir() else [""])


def _files_in(directory: Path) -> list[str]:
    found = []
    for folder, folders, names in os.walk(directory):
        for name in (*names, *(each for each in folders if Path(folder, each).is_symlink())):
            found.append(os.path.relpath(Path(folder, name), directory))
            if not Path(folder, name).is_file():
                raise TransferRejected(f"{found[-1]!r} in it is a link that does not lead to a file")
    return found


async def _to_bucket(file: Path, url: str, name: str) -> None:
    from towline_worker.storage import buckets

    bucket, key = urls.in_bucket(url)
    await buckets.upload(file, bucket, "/".join(filter(None, (key.removesuffix("/"), name))))


async def _to_path(file: Path, target: Path, executable: bool) -> None:
    def copy() -> None:
        with files.drafting(target) as draft:
            draft.touch(0o777 if executable or os.access(file, os.X_OK) else 0o666)
            shutil.copyfile(file, draft)

    await asyncio.to_thread(copy)
