"""How a client adds items to a task with `forEach: {open: true}`, and hears of their outcomes. All is JSON.

One client at a time numbers the items, from 0, so a request that is sent twice adds nothing twice.
"""

from typing import Annotated

import msgspec

from towline.protocol import formats

ADD_ROUTE, POLL_ROUTE = "/items/add", "/items/poll"
POLL_SECONDS = 5.0  # the longest that the operator holds a request

_Key = Annotated[str, msgspec.Meta(max_length=64)]


class Item(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    value: str  # encoded
    key: _Key = ""  # by which a later client knows it again
    identity: _Key = ""  # stands for the value in the cache's key


class Batch(msgspec.Struct, kw_only=True):
    """Items, in the store. The Node names the newest batch, and writing the Node commits it."""

    version: int = formats.BATCH.version
    previous: str | None
    segment: str | None  # no record of these items is in this segment, or in an earlier one
    start: int
    items: list[Item]


class Add(msgspec.Struct):
    """Answered once these items, and all that came earlier, are on record."""

    task: str
    start: Annotated[int, msgspec.Meta(ge=0)] = 0
    items: list[Item] = []


class Poll(msgspec.Struct):
    """Answered once there is a segment after `segment`, or an item runs that is not among `running`."""

    task: str
    segment: str | None = None
    running: list[int] = []
    cancel: list[int] = []  # to record as cancelled, unless they have started


class Progress(msgspec.Struct, omit_defaults=True):
    """The answer to both. With neither `recorded` nor `ended`, the client must ask again."""

    recorded: bool = False
    ended: bool = False  # the task takes no more items; the rest is in its Node
    total: int = 0
    batch: str | None = None
    segment: str | None = None
    segments: dict[str, msgspec.Raw] = {}  # the newest of those that the client lacks, by digest
    running: list[int] = []


class Outcome(msgspec.Struct, gc=False):
    """As much of an item's `Record` as a client needs at once."""

    phase: str
    result: str | None = None
    error: dict[str, object] | None = None


class Outcomes(msgspec.Struct):
    """A `Segment`, read quickly."""

    records: dict[int, Outcome]
    previous: str | None = None
    version: int = 1


ENDED = frozenset(("Succeeded", "Failed", "Cancelled"))

encode = msgspec.json.Encoder().encode
_decode_batch = msgspec.json.Decoder(Batch).decode
_decode_outcomes = msgspec.json.Decoder(Outcomes).decode


def read_batch(data: bytes) -> Batch:
    """Raises `NewerFormat`, or `ValueError` if it is damaged."""
    batch = _decode_batch(data)
    formats.BATCH.check(batch.version)
    return batch


def read_outcomes(data: bytes | msgspec.Raw) -> Outcomes:
    outcomes = _decode_outcomes(data)
    formats.SEGMENT.check(outcomes.version)
    return outcomes
