"""Packs and unpacks `spec.packedTasks`, which holds a graph that is too large for `spec.tasks`."""

import base64
import gzip
import json
import re
import zlib
from contextlib import suppress
from typing import Any

from towline.data import encoded
from towline.errors import NewerFormat
from towline.protocol import formats, limits
from towline.resources.dispatch import Payload
from towline.resources.problems import Invalid

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def pack_tasks(tasks: list[dict[str, Any]]) -> bytes:
    return gzip.compress(encoded.dumps(tasks).encode(), compresslevel=6, mtime=0)


def check_size(text: bytes, copies: int = 1) -> None:
    """Raise `ValueError` if JSON text is over the limits.

    It is not parsed, which could take twenty times its size in memory.
    """
    if len(text) * copies > limits.UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {limits.UNPACKED_BYTES >> 20} MiB")
    strings = text.count(b'"') - text.count(b'\\"')
    if _values_in(text) * copies > limits.VALUES and (
        strings > 4 * limits.VALUES or _values_in(_STRING.sub(b"", text)) * copies > limits.VALUES
    ):
        raise ValueError(f"it holds more than the limit of {limits.VALUES:,} values")


def _values_in(text: bytes) -> int:
    """An upper bound on the values in JSON text: each follows a comma or an opening bracket."""
    return sum(map(text.count, (b",", b"[", b"{")))


def stored_digest(spec: dict[str, Any]) -> str | None:
    """The object that holds a spec's packed tasks, if they are not inline."""
    packed = spec.get("packedTasks") or {}
    return None if packed.get("data") is not None else packed.get("digest")


def unpack_tasks(packed: Payload, stored: bytes | None = None) -> list[Any]:
    """The tasks in `spec.packedTasks`; `stored` has its bytes if they are not inline."""
    formats.PACKED_TASKS.check(packed.version)
    try:
        check_size(text := _decompress(packed, stored))
        tasks = json.loads(text.decode(), object_hook=_let_threads_switch)
        if not isinstance(tasks, list) or not 0 < len(tasks) <= limits.TASKS:
            raise ValueError(f"it must hold a list of 1 to {limits.TASKS:,} tasks, which is the limit")
    except (ValueError, RecursionError, zlib.error) as error:
        raise Invalid([(("spec", "packedTasks"), f"packedTasks cannot be read: {error}")]) from None
    return tasks


def _let_threads_switch(parsed: dict[str, Any]) -> dict[str, Any]:
    """Without a call into Python, the parser would hold the GIL for the whole of a large graph."""
    return parsed


def _decompress(packed: Payload, stored: bytes | None) -> bytes:
    data = stored if packed.data is None else base64.b64decode(packed.data, validate=True)
    if data is None:
        raise ValueError("it has no data, and its digest is not in spec.uploads")
    return zlib.decompressobj(wbits=31).decompress(data, limits.UNPACKED_BYTES + 1)


def tasks_mentioning(field: str, spec: dict[str, Any], stored: bytes | None) -> list[dict[str, Any]]:
    """The tasks of an unchecked spec that set a field. Packed ones are parsed only if the word occurs."""
    tasks = spec.get("tasks")
    with suppress(Invalid, NewerFormat, ValueError, zlib.error):
        packed = Payload.model_validate(spec["packedTasks"]) if spec.get("packedTasks") else None
        if packed and f'"{field}"'.encode() in _decompress(packed, stored):
            tasks = unpack_tasks(packed, stored)
    listed = tasks if isinstance(tasks, list) else []
    return [task for task in listed if isinstance(task, dict) and field in task]
