"""`spec.packedTasks`: a graph too large to stand in a manifest."""

import base64
import gzip
import json
import zlib
from typing import Any

from towline import encoded, limits
from towline.resources.dispatch import Payload
from towline.resources.problems import Invalid


def pack_tasks(tasks: list[dict[str, Any]]) -> bytes:
    return gzip.compress(encoded.dumps(tasks).encode(), compresslevel=6, mtime=0)


def unpack_tasks(packed: Payload, stored: bytes | None = None) -> list[Any]:
    """The tasks in `spec.packedTasks`; `stored` has its bytes if they are not inline."""
    try:
        data = stored if packed.data is None else base64.b64decode(packed.data, validate=True)
        if data is None:
            raise ValueError("it has no data, and its digest is not in spec.uploads")
        text = zlib.decompressobj(wbits=31).decompress(data, limits.UNPACKED_BYTES + 1)
        if len(text) > limits.UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {limits.UNPACKED_BYTES >> 20} MiB")
        tasks = json.loads(text)
        if not isinstance(tasks, list) or not 0 < len(tasks) <= limits.TASKS:
            raise ValueError(f"it must hold a list of 1 to {limits.TASKS:,} tasks, which is the limit")
    except (ValueError, RecursionError, zlib.error) as error:
        raise Invalid([(("spec", "packedTasks"), f"packedTasks cannot be read: {error}")]) from None
    return tasks
