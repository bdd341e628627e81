"""Parses the XML error responses of an S3-compatible server."""

import html
import re
from typing import NamedTuple

BUCKET_FULL = "the store is full; delete finished Dispatches, or give its bucket more room"


class S3Error(NamedTuple):
    code: str
    message: str

    @property
    def is_full(self) -> bool:
        """Whether the bucket is full. S3 has no code for this, so each server has its own."""
        return self.code.endswith(("QuotaExceeded", "StorageFull", "InsufficientCapacity"))

    @property
    def is_transient(self) -> bool:
        """Whether a retry may succeed, although the HTTP status says that it will not."""
        return self.code in ("NoSuchBucket", "RequestTimeout", "ExpiredToken", "IncompleteBody")

    def __str__(self) -> str:
        return f"{self.message} ({self.code})".lstrip()


def parse(text: str) -> S3Error | None:
    """The code and message in a response. The rest is dropped, because it may repeat a signed request."""
    code, message = (re.search(f"<{tag}>([^<]{{1,300}})", text) for tag in ("Code", "Message"))
    return S3Error(code[1], html.unescape(message[1]) if message else "") if code else None
