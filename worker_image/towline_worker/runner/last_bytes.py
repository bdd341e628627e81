"""The last large `bytes` that this process has loaded or returned, in case the next task takes it.

Unlike an array it cannot be mapped, and unlike an array it cannot be changed, so tasks can share one object.
It is let go before any other task starts, and when the process is idle.
"""

from typing import Any

from towline.protocol import limits
from towline_worker.runner.protocol import Order

IDLE_SECONDS = 1.0

_MOST_BYTES = 256 * limits.MIB

kept: dict[str, bytes] = {}  # at most one, by the digest of its object


def keep(digest: str, value: Any) -> None:
    if type(value) is bytes and limits.MAPPED_BYTES <= len(value) <= _MOST_BYTES:
        kept.clear()
        kept[digest] = value


def drop_unless_needed(order: Order, line: bytes) -> None:
    """`line` is the order's text. Further items of one task name their shared inputs only the first time."""
    is_same_task = all(
        "task" not in each and "item" not in each.get("assign", {}) for each in order.get("batch", [order])
    )
    if not (is_same_task or any(digest.encode() in line for digest in kept)):
        kept.clear()
