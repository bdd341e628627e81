"""Tells whether an object's file has changed since it was hashed, without reading it.

A *seal* is a modification time whose nanoseconds are a checksum of the digest, the size and a key. Hard links
share it, and any write or truncation replaces it. A file system with coarser times keeps no seal, and its
files are then hashed each time that they are linked.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

Stamp = tuple[int, int]  # a file's size and modification time

_NANOSECONDS = 10**9
_BACKDATED_SECONDS = 4  # so that a write changes the time even where it is counted in steps of two seconds


def stamp_of(path: Path) -> Stamp | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns


def has_digest(path: Path, digest: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest


class Seals:
    def __init__(self, key: str) -> None:
        """Only a seal that was made with the same `key` counts."""
        self._key = key

    def seal(self, path: Path, digest: str) -> None:
        """Mark a file that is known to have this digest."""
        now = time.time_ns()
        seconds = now // _NANOSECONDS - _BACKDATED_SECONDS
        with suppress(PermissionError):  # it is another user's
            os.utime(path, ns=(now, seconds * _NANOSECONDS + self._checksum(digest, path.stat().st_size)))

    def verify(self, path: Path, digest: str) -> bool:
        """Whether a file has this digest. One without a seal is hashed, and then sealed."""
        if (stamp := stamp_of(path)) is None:
            return False
        if stamp[1] % _NANOSECONDS == self._checksum(digest, stamp[0]):
            return True
        if not has_digest(path, digest):
            return False
        if stamp_of(path) == stamp:
            self.seal(path, digest)
        return True

    def _checksum(self, digest: str, size: int) -> int:
        summed = hashlib.blake2s(f"{self._key} {digest} {size}".encode(), digest_size=8)
        return int.from_bytes(summed.digest()) % _NANOSECONDS
