"""Reads the XML in which an S3-compatible server says why it refuses a request."""

import html
import re
from typing import NamedTuple

BUCKET_FULL = "the store is full; delete finished Dispatches, or give its bucket more room"


class Refusal(NamedTuple):
    code: str
    message: str

    @property
    def is_full(self) -> bool:
        """S3 has no code for this. Servers make up their own, and send them with a status of 400 or more."""
        return self.code.endswith(("QuotaExceeded", "StorageFull", "InsufficientCapacity"))

    @property
    def may_pass(self) -> bool:
        """These come with a status that would otherwise mean that trying again is useless."""
        return self.code in ("NoSuchBucket", "RequestTimeout", "ExpiredToken", "IncompleteBody")

    def __str__(self) -> str:
        return f"{self.message} ({self.code})".lstrip()


def refusal_in(text: str) -> Refusal | None:
    """The rest of the XML is left out, since it may repeat a signed request."""
    code, message = (re.search(f"<{tag}>([^<]{{1,300}})", text) for tag in ("Code", "Message"))
    return Refusal(code[1], html.unescape(message[1]) if message else "") if code else None
