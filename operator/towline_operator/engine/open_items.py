"""The engine's part in an open forEach: it reads one back after a restart, and wakes waiting clients."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from towline.protocol import limits, open_items
from towline.resources.node import Record
from towline_operator.core.model.commands import ItemsRecorded, WrittenSegment
from towline_operator.core.model.events import StoredNode

_KEPT_SEGMENTS = 64
_KEPT_BYTES = 4 * limits.MIB


@dataclass(slots=True)
class Feed:
    """The latest segments of one task, which spare its client a request for each."""

    looked_at: float = 0.0  # when the core was last asked which items run
    _recent: deque[WrittenSegment] = field(default_factory=deque)  # newest first
    _written: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, command: ItemsRecorded) -> None:
        if command.segment:
            self._recent.appendleft(command.segment)
        while len(self._recent) > _KEPT_SEGMENTS or (
            len(self._recent) > 1 and sum(len(each.data) for each in self._recent) > _KEPT_BYTES
        ):
            self._recent.pop()
        self._written.set()
        self._written = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._written.wait()

    def after(self, known: str | None) -> dict[str, msgspec.Raw]:
        found = {}
        for each in self._recent:
            if each.digest == known:
                break
            found[each.digest] = msgspec.Raw(each.data)
        return found


class _Segment(msgspec.Struct):
    records: dict[int, msgspec.Raw]


async def read_unfinished(node: StoredNode, read: Callable[[str], Awaitable[bytes]]) -> None:
    """Read the unfinished items and their records. Nothing from before the oldest of them is read.

    Raises `NewerFormat`, or `ValueError` if an object is damaged.
    """
    items = node.status.items
    assert items
    oldest, ended = items.oldest or 0, bytearray(items.total - (items.oldest or 0))
    batches, digest, earlier = [], items.batch if ended else None, items.segment
    while digest:  # a first pass, so that the items that have ended are never all in memory
        batch = open_items.read_batch(await read(digest))
        batches.append(digest)
        digest, earlier = batch.previous if batch.start > oldest else None, batch.segment
    digest = items.segment
    while digest and digest != earlier:
        outcomes = open_items.read_outcomes(data := await read(digest))
        whole = None
        for index, outcome in outcomes.records.items():
            if not oldest <= index < items.total or ended[index - oldest] or index in node.items:
                continue
            if outcome.phase in open_items.ENDED:
                ended[index - oldest] = True
            else:
                whole = whole or msgspec.json.decode(data, type=_Segment)
                node.items[index] = Record.model_validate_json(bytes(whole.records[index]))
        digest = outcomes.previous
    for digest in reversed(batches):
        batch = open_items.read_batch(await read(digest))
        for index, item in enumerate(batch.items, batch.start):
            if oldest <= index < items.total and not ended[index - oldest]:
                node.unfinished[index] = item
