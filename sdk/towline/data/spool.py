"""Writes an object to a file that is named by its digest, which is worked out on the way."""

import hashlib
import os
import threading
from pathlib import Path
from typing import IO, Any

from towline.data import writeback
from towline.protocol import limits

_LARGE_CHUNK = limits.MIB

# Set where these very files enter the store. The disk then works while they are hashed, and the fsync that
# follows has less to wait for.
eager_writeback = False


class LimitExceeded(Exception):
    """The object would be larger than `limits.OBJECT_BYTES`."""


class Spool:
    """Holds what is written in memory while it has at most `inline` bytes, and in a file after that."""

    def __init__(self, directory: Path, inline: int) -> None:
        self.start = b""
        self.size = 0
        self._directory, self._inline = directory, inline
        self._hash = hashlib.sha256()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            Path(self._file.name).unlink(missing_ok=True)
            self._file.close()

    def write(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if self.size > limits.OBJECT_BYTES:
            raise LimitExceeded
        if self.size <= self._inline:
            self._hash.update(data)
            self.start += data
            return
        if self._file is None:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._file = (self._directory / f"{os.urandom(16).hex()}.partial").open("wb")
            self._file.write(self.start)
        if len(data) < _LARGE_CHUNK:
            self._hash.update(data)
            self._file.write(data)
            return
        hashing = threading.Thread(target=self._hash.update, args=(data,))  # both sides release the GIL
        hashing.start()
        try:
            _write_large(self._file, memoryview(data))
        finally:
            hashing.join()

    def publish(self, objects: dict[str, Path]) -> dict[str, Any]:
        assert self._file
        self._file.close()
        digest = self._hash.hexdigest()
        objects[digest] = Path(self._file.name).replace(self._directory / digest)
        return {"digest": digest, "size": self.size}


def _write_large(file: IO[bytes], data: memoryview) -> None:
    for start in range(0, len(data), writeback.STEP_BYTES):
        file.write(data[start : start + writeback.STEP_BYTES])
        if eager_writeback:
            writeback.start(file)
