"""`forEach: {zip: [...]}` and `{product: [...]}`: items that each take one element of several lists."""

import math
from collections.abc import Sequence
from typing import Any

KINDS = ("zip", "product")


def kind_of(tree: Any) -> str | None:
    """Which of the two a `forEach`, or the parsed value of its items, is."""
    if isinstance(tree, dict) and len(tree) == 1 and (kind := next(iter(tree))) in KINDS:
        return str(kind)
    return None


def count(kind: str, lengths: Sequence[int]) -> int:
    return min(lengths) if kind == "zip" else math.prod(lengths)


def positions(kind: str, lengths: Sequence[int], index: int) -> list[int]:
    """Which element of each list an item takes. In a product, the last list varies fastest."""
    if kind == "zip":
        return [index] * len(lengths)
    found = []
    for length in reversed(lengths):
        index, position = divmod(index, length)
        found.append(position)
    return found[::-1]
