"""Reads the records of a task's items, which the store holds as a linked list of segments."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from towline.errors import DamagedData, NotFound
from towline.protocol import formats
from towline.resources.node import NodeStatus, Record, Segment
from towline.store.contents import check_version, previous_segment

OnDamage = Callable[[str], None]


def records(
    status: NodeStatus, fetch: Callable[[str], Path], on_damage: OnDamage
) -> Iterator[tuple[int | None, Record]]:
    """The record of a task or, with their indexes, the latest records of its items."""
    if status.items is None:
        yield None, status
        return
    seen: set[int] = set()
    for _, segment in segments(status.items.segment, fetch, on_damage):
        yield from ((index, record) for index, record in segment.records.items() if index not in seen)
        seen.update(segment.records)


def segments(
    digest: str | None, fetch: Callable[[str], Path], on_damage: OnDamage, known: str | None = None
) -> Iterator[tuple[str, Segment]]:
    """Each with its digest, newest first, back to the `known` one. A damaged one is reported and skipped."""
    seen = {known}
    while digest and digest not in seen:
        seen.add(digest)
        data = b""
        try:
            check_version(data := fetch(digest).read_bytes(), formats.SEGMENT)
            segment = Segment.model_validate_json(data)
        except (ValueError, NotFound, DamagedData):
            on_damage(f"the object {digest}, which holds records of items, is damaged or missing")
            digest = previous_segment(data)
        else:
            yield digest, segment
            digest = segment.previous


def warn(damage: str) -> None:
    logging.getLogger("towline").warning("%s, so some items are left out", damage)
