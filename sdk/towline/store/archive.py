"""The archive of a finished Dispatch's Nodes: gzipped lines of JSON, a header and then one for each Node."""

import gzip
import json
import zlib
from collections.abc import Iterable
from typing import Any

from towline.protocol import formats

Json = dict[str, Any]


def pack(nodes: Iterable[Json]) -> bytes:
    """Each Node has its `spec` and `status`, and its object name in `metadata`."""
    header = {"version": formats.ARCHIVE.version}
    lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in (header, *nodes))
    return gzip.compress("".join(lines).encode(), compresslevel=6, mtime=0)


def unpack(data: bytes) -> list[Json]:
    """Raises `NewerFormat`, and `ValueError` if it is damaged."""
    try:
        header, *nodes = gzip.decompress(data).splitlines()
        formats.ARCHIVE.check(json.loads(header)["version"])
    except (OSError, EOFError, zlib.error, LookupError, TypeError) as error:
        raise ValueError(f"the archive of Nodes is damaged: {error!r}") from None
    return [json.loads(node) for node in nodes]
