"""Sets the disk to work on a file that is still being written, so that its fsync has less to wait for."""

import functools
from typing import IO, Any

from towline.protocol import limits

STEP_BYTES = 8 * limits.MIB  # how much to write between two calls

_SYNC_FILE_RANGE_WRITE = 2


def start(file: IO[bytes]) -> None:
    """This is only a hint: it makes nothing durable, and does nothing outside Linux."""
    if sync_file_range := _sync_file_range():
        sync_file_range(file.fileno(), 0, 0, _SYNC_FILE_RANGE_WRITE)


@functools.cache
def _sync_file_range() -> Any:
    import ctypes

    if function := getattr(ctypes.CDLL(None), "sync_file_range", None):
        function.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return function
