"""The archive of a finished Dispatch's Nodes: gzipped lines of JSON, a header and then one for each Node."""

import gzip
import json
from collections.abc import Iterable
from typing import Any

VERSION = 1
Json = dict[str, Any]


def pack(nodes: Iterable[Json]) -> bytes:
    """Each Node has its `spec` and `status`, and its object name in `metadata`."""
    lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in ({"version": VERSION}, *nodes))
    return gzip.compress("".join(lines).encode(), compresslevel=6, mtime=0)


def unpack(data: bytes) -> list[Json]:
    header, *nodes = map(json.loads, gzip.decompress(data).splitlines())
    if header["version"] > VERSION:
        raise ValueError(f"the archive has format {header['version']}, and this Towline reads {VERSION}")
    return nodes
