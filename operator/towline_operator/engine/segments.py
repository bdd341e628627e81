"""Reads the records of a task's items, from the newest segment back to the first."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from towline.data import encoded
from towline.protocol import formats
from towline.resources.node import Record
from towline.store.contents import check_version, previous_segment
from towline_operator.core.model.events import StoredNode
from towline_operator.store.base import NoSuchObject

WHOLE_RECORDS = 50_000  # kept in full on resuming; a record takes twenty times the memory of a small result


class _Segment(msgspec.Struct):
    records: dict[int, msgspec.Raw]
    previous: str | None = None


class _Summary(msgspec.Struct, rename="camel"):
    phase: str
    result: str | None = None
    worker: str | None = None
    parts: object = None
    files: object = None
    reused_from: object = None
    arrival: object = None
    versions: object = None

    @property
    def is_only_a_result(self) -> bool:
        return self.phase == "Succeeded" and not (
            self.parts or self.files or self.reused_from or self.arrival or self.versions
        )


_segment, _summary = msgspec.json.Decoder(_Segment).decode, msgspec.json.Decoder(_Summary).decode


async def read_items(
    node: StoredNode, read: Callable[[str], Awaitable[bytes]], whole: float = math.inf
) -> None:
    """Read all of a node's item records. Beyond the `whole` newest, a simple success keeps only its result,
    in `node.results`.

    Raises `NewerFormat`, or `ValueError` if a segment is damaged.
    """
    digest, workers = node.status.items and node.status.items.segment, set[str | None]()
    while digest:
        digest = _add_records(node, await read(digest), whole, workers)


async def salvage_items(
    node: StoredNode, read: Callable[[str], Awaitable[bytes]], whole: float = math.inf
) -> bool:
    """Like `read_items`, but skips damaged or missing segments. Returns False if there were any."""
    digest, workers = node.status.items and node.status.items.segment, set[str | None]()
    seen, is_whole = set(), True
    while digest and digest not in seen:
        seen.add(digest)
        data = b""
        with suppress(NoSuchObject, ValueError):
            check_version(data := await read(digest), formats.SEGMENT)
            if encoded.digest_of(data) == digest:
                digest = _add_records(node, data, whole, workers)
                continue
        digest, is_whole = previous_segment(data), False
    return is_whole


def _add_records(node: StoredNode, data: bytes, whole: float, workers: set[str | None]) -> str | None:
    """Add a segment's records to the node, and return the digest of the previous segment."""
    try:
        check_version(data, formats.SEGMENT)
        segment = _segment(data)
        for index, raw in segment.records.items():
            if index in node.items or index in node.results:
                continue
            summary = _summary(raw)
            if len(node.items) >= whole and summary.is_only_a_result and summary.worker in workers:
                node.results[index] = summary.result or ""
            else:
                node.items[index] = Record.model_validate_json(bytes(raw))
                # Keep one full record for each worker, since placement rules use it.
                workers.add(summary.worker)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    return segment.previous
