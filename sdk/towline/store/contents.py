"""What the store's objects hold. `layout` says where they lie."""

import re

import msgspec

from towline.protocol import formats

_PREVIOUS = re.compile(rb'"previous": ?"([0-9a-f]{64})"')
_HEAD_BYTES = 128


class LogEntry(msgspec.Struct, omit_defaults=True):
    """A piece of one attempt's standard output and error, as they were interleaved."""

    task: str
    attempt: int
    text: str
    index: int | None = None
    trace_id: str | None = None
    span_id: str | None = None  # of the attempt


class _Versioned(msgspec.Struct):
    version: int = 1


def check_version(data: bytes, kind: formats.Format) -> None:
    """Check the `version` of a JSON object. Raises `NewerFormat`, or `ValueError` if it is damaged."""
    try:
        kind.check(msgspec.json.decode(data, type=_Versioned).version)
    except msgspec.DecodeError as error:
        raise ValueError(f"{kind.name} is damaged: {error}") from None


def previous_segment(damaged: bytes) -> str | None:
    """A segment's link to the previous one is near its start, so it survives truncation."""
    found = _PREVIOUS.search(damaged[:_HEAD_BYTES])
    return found[1].decode() if found else None
