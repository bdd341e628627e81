"""Reads the records of a task's items, which the store holds as a linked list of segments."""

from collections.abc import Callable, Iterator
from pathlib import Path

from towline.errors import DamagedData
from towline.protocol import formats
from towline.resources.node import NodeStatus, Record, Segment
from towline.store.contents import check_version


def records(status: NodeStatus, fetch: Callable[[str], Path]) -> Iterator[tuple[int | None, Record]]:
    """The record of a task or, with their indexes, the latest records of its items."""
    if status.items is None:
        yield None, status
        return
    seen: set[int] = set()
    for segment in segments(status.items.segment, fetch):
        yield from ((index, record) for index, record in segment.records.items() if index not in seen)
        seen.update(segment.records)


def segments(digest: str | None, fetch: Callable[[str], Path], known: str | None = None) -> Iterator[Segment]:
    """Yield segments from the newest backwards, and stop before the one whose digest is `known`."""
    while digest and digest != known:
        try:
            check_version(data := fetch(digest).read_bytes(), formats.SEGMENT)
            segment = Segment.model_validate_json(data)
        except ValueError:
            raise DamagedData(f"the object {digest}, which holds records of items, is damaged") from None
        yield segment
        digest = segment.previous
