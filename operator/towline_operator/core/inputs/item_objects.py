"""The stored objects that one item reads, by which it is placed."""

import re

from towline.data import encoded
from towline_operator.core.model.node import Node

# Of a megabyte or more. An item with less is not worth placing by itself, and stays on the quick path.
_LARGE_OBJECT = re.compile(r'\{"\$stored":\{"digest":"([0-9a-f]{64})","size":([0-9]{7,10})\b')


def with_item(node: Node, index: int) -> dict[str, int] | None:
    """The node's stored inputs with those of one item, or None if the item adds no large one."""
    items = node.progress.items
    if items is None:
        return None
    if items.open is not None:
        value: str | None = items.open.unfinished[index].value
    elif node.followed and node.followed.progress.items:
        value = node.followed.progress.items.results[index]
    else:
        value = items.values[index] if items.values else None
    if not value or encoded.STORED not in value:
        return None
    large = {digest: int(size) for digest, size in _LARGE_OBJECT.findall(value)}
    return (node.inputs.objects or {}) | large if large else None
