"""Tells whether an object's file has changed since it was hashed, without reading it.

The nanoseconds of its modification time are set to a checksum of the digest, the size and a key. Hard links
share it, and any write or truncation replaces it. A file system with coarser times keeps none, and its
files are then hashed each time that they are linked.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

SizeAndMtime = tuple[int, int]  # a file's size and modification time

_NANOSECONDS = 10**9
_BACKDATED_SECONDS = 4  # so that a write changes the time even where it is counted in steps of two seconds


def size_and_mtime(path: Path) -> SizeAndMtime | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns


def has_digest(path: Path, digest: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest


class MtimeChecksums:
    def __init__(self, key: str) -> None:
        """Only a checksum that was made with the same `key` counts."""
        self._key = key

    def mark(self, path: Path, digest: str) -> None:
        """Mark a file that is known to have this digest."""
        now = time.time_ns()
        seconds = now // _NANOSECONDS - _BACKDATED_SECONDS
        with suppress(PermissionError):  # it is another user's
            os.utime(path, ns=(now, seconds * _NANOSECONDS + self._checksum(digest, path.stat().st_size)))

    def verify(self, path: Path, digest: str) -> bool:
        """Whether a file has this digest. One without a checksum is hashed, and then marked."""
        if (seen := size_and_mtime(path)) is None:
            return False
        if seen[1] % _NANOSECONDS == self._checksum(digest, seen[0]):
            return True
        if not has_digest(path, digest):
            return False
        if size_and_mtime(path) == seen:
            self.mark(path, digest)
        return True

    def _checksum(self, digest: str, size: int) -> int:
        summed = hashlib.blake2s(f"{self._key} {digest} {size}".encode(), digest_size=8)
        return int.from_bytes(summed.digest()) % _NANOSECONDS
