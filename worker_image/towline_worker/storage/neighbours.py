"""The other workers of this host that have the same scratch volume, and so can share one copy of an object.

Each keeps its own cache, with its own bound. They share a file by a hard link, so it is freed with the last.
"""

import asyncio
import fcntl
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path

from towline_worker.runner.directories import remove_directory
from towline_worker.settings import Settings

_POLL_SECONDS = 0.005
_LONGEST_WAIT_SECONDS = 120.0  # for a neighbour's download; after that, this worker makes its own


def boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def volume_of(settings: Settings) -> str:
    """What the workers that can link to each other's objects have in common. Locally, that is the store."""
    if settings.watch_stdin:
        return "local"
    found = settings.scratch.stat()
    return f"{settings.host} {found.st_dev} {found.st_ino} {os.geteuid()}"


class Neighbours:
    def __init__(self, directory: Path, host: str | None) -> None:
        """`directory` is this agent's own, in the scratch volume."""
        self._directory, self._scratch = directory, directory.parent
        self._mark = f"{host or socket.gethostname()}.lock"  # which is locked for as long as its agent lives
        self._held = os.open(draft := directory / "lock", os.O_CREAT | os.O_WRONLY, 0o600)
        with suppress(OSError):  # on a file system without locks, this worker stays alone
            fcntl.flock(self._held, fcntl.LOCK_EX)
            draft.rename(directory / self._mark)

    def remove_dead(self) -> None:
        """Delete what killed workers have left, since a volume of the host outlives its pods."""
        for other in self._others():
            with suppress(OSError), (other / self._mark).open("r+b") as mark:
                fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_directory(other)

    def link(self, source: Path, target: Path) -> bool:
        """Make `target` a link to a neighbour's file, which has the place of `source` in its directory."""
        for other in self._others():
            with suppress(OSError):
                target.hardlink_to(other / source.relative_to(self._directory))
                return True
        return False

    @asynccontextmanager
    async def taking_turns(self, digest: str) -> AsyncIterator[None]:
        """Wait while a neighbour downloads this object, and keep the neighbours waiting in turn."""
        byte, is_locked = int(digest[:7], 16), False
        with suppress(OSError):  # which includes the timeout
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                while not is_locked and self._others():
                    try:
                        fcntl.lockf(self._downloads, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                        is_locked = True
                    except BlockingIOError:
                        await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            if is_locked:
                fcntl.lockf(self._downloads, fcntl.LOCK_UN, 1, byte)

    @cached_property
    def _downloads(self) -> int:
        """A file of which each byte is the lock of some digests."""
        return os.open(self._scratch / "towline-downloads", os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600)

    def _others(self) -> list[Path]:
        """Only those of the same user, since the scratch volume may be /tmp."""
        found = []
        for other in self._scratch.glob("towline-*"):
            with suppress(OSError):
                is_trusted = other != self._directory and other.lstat().st_uid == os.geteuid()
                if is_trusted and (other / self._mark).exists():
                    found.append(other)
        return found
